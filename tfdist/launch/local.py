"""Start every worker on this machine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from tfdist.launch.launcher import Launch, Launcher, Say, named_variables
from tfdist.launch.machine import Machine
from tfdist.launch.mpi import NO_MPIRUN, MpiFlavour, find_mpi
from tfdist.launch.nodes.node import LocalNode
from tfdist.launch.nodes.process_group import Process, full_environment
from tfdist.launch.rendezvous import Seat, mpirun_process, ports_needed, worker_process
from tfdist.launch.supervision.attempt import Mpirun, NodeShare, run_attempt
from tfdist.spec.families.topology import StrategyInfo, Topology
from tfdist.spec.job import Job
from tfdist.spec.layout import Layout
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import STRATEGIES
from tfdist.util.cuda_environment import cuda_environment
from tfdist.util.errors import InfeasibleError
from tfdist.util.network import LOOPBACK, free_ports
from tfdist.worker.events import Failure


def local_seat(job: Job, command: Sequence[str] = ()) -> Seat:
    """Seat all of a job's workers on this machine, at free ports."""
    ranks = range(job.layout.processes)
    return Seat("localhost", LOOPBACK, ranks, free_ports(ports_needed(job, ranks)), command)


class LocalLauncher(Launcher):
    def __init__(self, machine: Machine, first_port: int | None = None) -> None:
        super().__init__(machine)
        self._first_port = first_port

    @classmethod
    def open(cls, site: Site, topology: Topology | None, say: Say) -> Self:
        return cls(Machine.with_variables(named_variables(site)), site.port)

    def check(self, spec: RunSpec, strategy: StrategyInfo, layout: Layout) -> None:
        gpus = self.machine.gpu_count
        if layout.device_type == "gpu" and 0 < gpus < layout.devices:
            raise InfeasibleError(
                f"{layout.devices} devices were asked for, and this machine has {gpus} GPUs.",
                f"Use --devices {gpus} or fewer, or more nodes with --hosts or --launcher slurm.",
            )
        if layout.nodes > 1:
            raise InfeasibleError(
                f"{layout.nodes} nodes were asked for, and this is one machine.",
                "Name the nodes with --hosts, or use --launcher slurm.",
            )
        if layout.server_nodes:
            raise InfeasibleError(
                "--separate-servers needs more machines, and this is one.",
                "Name them last in --hosts, use --launcher slurm, or leave it out.",
            )
        self._mpi(strategy)

    def launch(self, launch: Launch) -> Failure | None:
        job, node = launch.job, LocalNode(self.machine)
        flavour = self._mpi(STRATEGIES[job.strategy])
        return run_attempt(
            launch,
            [NodeShare(node, LOOPBACK, job.layout.workers, job.prepared, job.layout.servers)],
            variables=self.machine.variables,
            first_port=self._first_port,
            mpi=flavour and Mpirun(flavour, node),
        )

    def processes(self, job: Job, command: list[str]) -> list[Process]:
        """Return the processes that run `command` once for each of the job's workers."""
        seat, variables = local_seat(job, command), self.machine.variables
        if flavour := self._mpi(STRATEGIES[job.strategy]):
            processes = [mpirun_process(job, [seat], flavour, variables)]
        else:
            processes = [worker_process(job, [seat], seat, rank, variables) for rank in seat.ranks]
        set_up = cuda_environment if job.layout.device_type == "gpu" else dict
        return [replace(p, environment=set_up(full_environment(p))) for p in processes]

    def _mpi(self, strategy: StrategyInfo) -> MpiFlavour | None:
        if not self.machine.uses_mpirun(strategy):
            return None
        if flavour := find_mpi():
            return flavour
        raise InfeasibleError(f"{strategy.name} needs mpirun, which is not on PATH.", NO_MPIRUN)
