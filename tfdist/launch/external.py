"""Take part in a cluster that something else started, such as a managed service or srun.

This process supervises one worker, which inherits its place in the cluster. So logs, time-outs
and crashes are handled just as for workers that tfdist starts.
"""

import os
from typing import Self

from tfdist.launch.cluster_environment import detect_member
from tfdist.launch.launcher import Launch, Launcher, Say, named_variables
from tfdist.launch.machine import Machine
from tfdist.launch.nodes.node import LocalNode
from tfdist.launch.nodes.process_group import Process
from tfdist.launch.nodes.service import Assignment
from tfdist.launch.rendezvous import Seat, common_variables
from tfdist.launch.supervision.attempt import port_in_use
from tfdist.launch.supervision.supervisor import Supervisor
from tfdist.launch.supervision.watch import Watch
from tfdist.spec.cluster import Member
from tfdist.spec.families.topology import Rendezvous, StrategyInfo, Topology
from tfdist.spec.job import Job
from tfdist.spec.layout import Layout
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import FAMILIES, STRATEGIES
from tfdist.util import network
from tfdist.util.addresses import machines, split_address
from tfdist.util.cores import allowed_cpus
from tfdist.util.errors import InfeasibleError
from tfdist.worker.events import Failure
from tfdist.worker.work_order import RANK_VARIABLE


class ExternalLauncher(Launcher):
    member: Member

    def __init__(self, machine: Machine, member: Member, interface: str | None = None) -> None:
        super().__init__(machine)
        self.member = member
        self._interface = interface
        # A narrowed mask may already be this worker's own share, so it is not divided again.
        # torchrun binds nothing, so under it the mask is the whole job's.
        narrowed = len(allowed_cpus()) < (os.cpu_count() or 1)
        self._bound = narrowed and member.origin != "torchrun"

    @classmethod
    def applies(cls, site: Site, topology: Topology | None) -> bool:
        member = detect_member(os.environ, topology)
        if member is None:
            return False
        # A cluster of one needs no rendezvous, but a lone rank is already under its launcher.
        return member.processes > 1 or bool(
            topology and member.origin in topology.joins and not member.addresses
        )

    @classmethod
    def open(cls, site: Site, topology: Topology | None, say: Say) -> Self:
        member = detect_member(os.environ, topology, site.port)
        assert member  # as `applies` found
        return cls(Machine.with_variables(named_variables(site)), member, site.interface)

    def default_threads(self, local_workers: int) -> int:
        return super().default_threads(1 if self._bound else self.member.local_processes)

    def check(self, spec: RunSpec, strategy: StrategyInfo, layout: Layout) -> None:
        member = self.member
        self._check_servers(spec, strategy)
        self._check_strategy(strategy)
        one_each = strategy.topology.one_device_per_worker(layout.device_type)
        if one_each and layout.devices != member.workers:
            raise InfeasibleError(
                f"--devices is {layout.devices}, and {member.origin} has {member.workers} workers "
                "of one device each.",
                f"Use --devices {member.workers}, or leave it out.",
            )
        if spec.nodes and spec.nodes != member.nodes:
            raise InfeasibleError(
                f"--nodes is {spec.nodes}, and {member.origin} spans {member.nodes}.",
                "Leave --nodes out.",
            )
        needed = layout.devices // member.workers * member.local_workers
        gpus = self.machine.gpu_count
        if layout.device_type == "gpu" and 0 < gpus < needed and not self.isolates_gpus(layout):
            raise InfeasibleError(
                f"this node's workers need {needed} GPUs, and it has {gpus}.",
                "Start fewer workers here, or use fewer --devices.",
            )

    def hosts(self, job: Job) -> list[str]:
        return list(dict.fromkeys(machines(self.member.addresses))) or super().hosts(job)

    def launch(self, launch: Launch) -> Failure | None:
        job, member, node = launch.job, self.member, LocalNode(self.machine)
        peers = self._listeners(job)
        for address in peers[member.rank : member.rank + 1]:
            if network.is_taken(port := split_address(address)[1]):
                fix = "change TF_CONFIG" if member.origin == "TF_CONFIG" else "give --port another"
                return port_in_use(port, node.name, fix)
        assignment = Assignment(
            job=job,
            local_ranks={member.rank: member.local_rank},
            local_workers=member.local_processes,
            folder=launch.folder.path,
            earlier_seconds=launch.earlier_seconds,
            pin=bool(member.local_workers) and not self._bound,
            gpus_isolated=self.isolates_gpus(job.layout),
        )
        try:
            variables = common_variables(job, self.machine.variables)
            variables |= self.rendezvous_variables(job)
            process = Process(node.service.open_run(assignment), variables, member.rank)
            node.service.start([process], inherit_files=True)
            seat = Seat(node.name, network.LOOPBACK, range(member.rank, member.rank + 1))
            watch = Watch(job, launch.folder, [(node, seat)])
            return Supervisor(watch, peers, launch.on_event, launch.should_stop).run()
        finally:
            node.close()

    def rendezvous_variables(self, job: Job) -> dict[str, str]:
        """Return what this worker's environment lacks for it to find its peers."""
        member = self.member
        rendezvous = Rendezvous(
            rank=member.rank,
            hosts=machines(member.addresses),
            addresses=self._listeners(job),
            interface=self._find_interface,
            servers=member.servers,
        )
        variables = job.topology.rendezvous_variables(job.spec, rendezvous)
        return {RANK_VARIABLE: str(member.rank)} | variables

    def _listeners(self, job: Job) -> tuple[str, ...]:
        """Return the addresses at which workers listen, by rank."""
        if self.machine.uses_mpirun(STRATEGIES[job.strategy]):
            return ()
        return self.member.addresses[: job.topology.listeners(self.member.processes)]

    def _find_interface(self) -> str:
        return self._interface or self._interface_to_peers() or network.locate().interface

    def _interface_to_peers(self) -> str | None:
        if hosts := machines(self.member.addresses):
            other = next((host for host in hosts if host != hosts[self.member.rank]), "localhost")
            return network.interface_towards(other)
        # torchrun names no host but the master, whose own name leads to no other node.
        if named := os.environ.get("GLOO_SOCKET_IFNAME"):
            return named
        if self.member.nodes == 1:
            return network.interface_towards("localhost")
        found = network.interface_towards(os.environ.get("MASTER_ADDR", ""))
        return None if found == network.LOOPBACK.interface else found

    def _check_servers(self, spec: RunSpec, strategy: StrategyInfo) -> None:
        member, topology = self.member, strategy.topology
        if member.servers and not topology.server:
            able = " or ".join(family.name for family in FAMILIES if family.server)
            raise InfeasibleError(
                f"{member.origin} has a ps task, and {strategy.name} uses no parameter servers.",
                f"Use --strategy {able}, or remove the ps tasks from the job.",
            )
        if not (topology.server and member.origin in topology.joins):
            return
        if not member.servers:
            raise InfeasibleError(
                f"{strategy.name} needs a server, and {member.origin} has no ps task.",
                'Add one to its cluster, as "ps": ["host:12345"], and run the same command there.',
            )
        if spec.parameter_servers not in (None, member.servers):
            raise InfeasibleError(
                f"--parameter-servers is {spec.parameter_servers}, and {member.origin} has "
                f"{member.servers}.",
                "Leave --parameter-servers out.",
            )

    def _check_strategy(self, strategy: StrategyInfo) -> None:
        origin = self.member.origin
        if origin not in strategy.topology.joins:
            able = " or ".join(f.name for f in FAMILIES if origin in f.joins and not f.server)
            raise InfeasibleError(
                f"{origin} makes this process one of {self.member.workers} workers, "
                f"which {strategy.name} cannot join.",
                f"Use --strategy {able}, or run tfdist without {origin}.",
            )
        strategy.topology.check_origin(strategy, origin)

    def isolates_gpus(self, layout: Layout) -> bool:
        """Say whether each worker sees only its own GPUs, as under Slurm. The run verifies it."""
        each = layout.devices // self.member.workers
        return "CUDA_VISIBLE_DEVICES" in os.environ and self.machine.gpu_count == each
