"""Seat a run's workers on their nodes, and give each what it needs to find the others."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfdist.launch.mpi import MPICH_VARIABLES, OPEN_MPI_VARIABLES, MpiFlavour, MpiHost, mpirun
from tfdist.launch.nodes.mpi_shim import PASSED_VARIABLE
from tfdist.launch.nodes.process_group import Process
from tfdist.spec import entry_points
from tfdist.spec.entry_points import python_arguments
from tfdist.spec.families.topology import Rendezvous
from tfdist.spec.job import Job
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.util.addresses import join_address
from tfdist.util.gpus import NVML_ORDER
from tfdist.util.network import LOOPBACK, Place
from tfdist.worker.work_order import RANK_VARIABLE


@dataclass(frozen=True)
class Seat:
    """A Seat holds the ranks, ports and command of one node's processes in a run."""

    name: str
    place: Place
    ranks: Sequence[int]
    ports: Sequence[int] = ()
    command: Sequence[str] = ()

    @property
    def addresses(self) -> list[str]:
        return [join_address(self.place.address, port) for port in self.ports]


def rank_ranges(workers: Sequence[int], first: int = 0) -> list[range]:
    ends = itertools.accumulate(workers, initial=first)
    return list(itertools.starmap(range, itertools.pairwise(ends)))


def addresses_by_rank(seats: Sequence[Seat]) -> list[str]:
    pairs = (pair for seat in seats for pair in zip(seat.ranks, seat.addresses, strict=False))
    return [address for _, address in sorted(pairs)]


def ports_needed(job: Job, ranks: Sequence[int]) -> int:
    """Count the ports that these ranks listen on, unless mpirun starts them."""
    listeners = job.topology.listeners(job.layout.processes)
    return sum(rank < listeners for rank in ranks)


def common_variables(job: Job, variables: Mapping[str, str]) -> dict[str, str]:
    return {**variables, **job.tuning.environment, **LOOPS[job.loop].variables, **NVML_ORDER}


def rendezvous_variables(job: Job, seats: Sequence[Seat], seat: Seat, rank: int) -> dict[str, str]:
    rendezvous = Rendezvous(
        rank=rank,
        hosts=[name for _, name in sorted((r, one.name) for one in seats for r in one.ranks)],
        addresses=addresses_by_rank(seats),
        interface=lambda: seat.place.interface,
        servers=job.layout.servers,
    )
    return job.topology.rendezvous_variables(job.spec, rendezvous)


def worker_process(
    job: Job, seats: Sequence[Seat], seat: Seat, rank: int, variables: Mapping[str, str]
) -> Process:
    environment = common_variables(job, variables) | {RANK_VARIABLE: str(rank)}
    environment |= rendezvous_variables(job, seats, seat, rank)
    return Process(command=list(seat.command), environment=environment, rank=rank)


def mpirun_process(
    job: Job,
    seats: Sequence[Seat],
    flavour: MpiFlavour,
    variables: Mapping[str, str],
    names: Sequence[str] = (),
) -> Process:
    """Return the mpirun process. It knows the nodes by `names`, or else by their addresses."""
    environment = {**common_variables(job, variables), **job.topology.mpirun_variables}
    remote = bool(names) or len(seats) > 1
    names = names or ["localhost" if s.place == LOOPBACK else s.place.address for s in seats]
    environment[PASSED_VARIABLE] = ",".join(environment)
    hosts = [
        MpiHost(name, len(seat.ranks), _through_shim(seat.command) if remote else seat.command)
        for name, seat in zip(names, seats, strict=True)
    ]
    interfaces = [seat.place.interface for seat in seats if len(seats) > 1]
    command = mpirun(flavour, hosts, environment, interfaces)
    environment |= MPICH_VARIABLES if flavour == "mpich" else OPEN_MPI_VARIABLES
    return Process(command=command, environment=environment)


def _through_shim(command: Sequence[str]) -> list[str]:
    return [command[0], *python_arguments(entry_points.MPI_SHIM), *command]
