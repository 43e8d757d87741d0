"""How a run's workers find each other: the variables and the processes that each node starts."""

import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfdist.launch.mpi import MPICH_VARIABLES, OPEN_MPI_VARIABLES, MpiFamily, MpiHost, mpirun
from tfdist.launch.nodes.assignment import Process
from tfdist.launch.nodes.mpi_shim import PASSED_VARIABLE
from tfdist.spec import entry_points
from tfdist.spec.entry_points import python_arguments
from tfdist.spec.job import Job
from tfdist.util.gpus import NVML_ORDER
from tfdist.util.network import LOOPBACK, Place, join_address
from tfdist.worker.work_order import RANK_VARIABLE

SERVE_RENDEZVOUS = "TFDIST_GLOO_RENDEZVOUS"


@dataclass(frozen=True)
class Seat:
    """One node's workers in a run."""

    name: str
    place: Place
    ranks: range
    ports: Sequence[int] = ()
    command: Sequence[str] = ()

    @property
    def addresses(self) -> list[str]:
        return [join_address(self.place.address, port) for port in self.ports]


def rank_ranges(workers: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(workers)])]


def ports_needed(job: Job, ranks: range, *, mpi: bool) -> int:
    if job.family == "multiworker":
        return len(ranks)
    return int(job.family == "horovod" and not mpi and 0 in ranks)  # the rendezvous


def common_variables(job: Job, variables: Mapping[str, str]) -> dict[str, str]:
    fixed = {"KERAS_BACKEND": "tensorflow", "NO_GCE_CHECK": "true"}
    return {**variables, **job.tuning.environment, **fixed, **NVML_ORDER}


def worker_process(
    job: Job, seats: Sequence[Seat], seat: Seat, rank: int, variables: Mapping[str, str]
) -> Process:
    own = {RANK_VARIABLE: str(rank)}
    if job.family == "multiworker":
        own |= tf_config_variables([address for s in seats for address in s.addresses], rank)
    elif job.family == "horovod":
        hosts = [other.name for other in seats for _ in other.ranks]
        rendezvous = (seats[0].place.address, seats[0].ports[0])
        own |= gloo_variables(job, hosts, rank, rendezvous, seat.place.interface)
    environment = common_variables(job, variables) | own
    return Process(command=list(seat.command), environment=environment, rank=rank)


def mpirun_process(
    job: Job,
    seats: Sequence[Seat],
    family: MpiFamily,
    variables: Mapping[str, str],
    names: Sequence[str] = (),
) -> Process:
    """`names` are what mpirun knows the nodes by, if not their addresses."""
    environment = common_variables(job, variables) | {"HOROVOD_CONTROLLER": "mpi"}
    far = bool(names) or len(seats) > 1
    names = names or ["localhost" if s.place == LOOPBACK else s.place.address for s in seats]
    environment[PASSED_VARIABLE] = ",".join(environment)
    hosts = [
        MpiHost(name, len(seat.ranks), _on_far_node(seat.command) if far else seat.command)
        for name, seat in zip(names, seats, strict=True)
    ]
    interfaces = [seat.place.interface for seat in seats if len(seats) > 1]
    command = mpirun(family, hosts, environment, interfaces)
    environment |= OPEN_MPI_VARIABLES if family == "openmpi" else MPICH_VARIABLES
    return Process(command=command, environment=environment)


def _on_far_node(command: Sequence[str]) -> list[str]:
    return [command[0], *python_arguments(entry_points.MPI_SHIM), *command]


def tf_config_variables(addresses: Sequence[str], rank: int) -> dict[str, str]:
    """TF_CONFIG, and an exemption from any proxy: gRPC obeys one, and then waits for good."""
    config = {"cluster": {"worker": list(addresses)}, "task": {"type": "worker", "index": rank}}
    hosts = dict.fromkeys(address.rpartition(":")[0].strip("[]") for address in addresses)
    return {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": ",".join(hosts)}


def gloo_variables(
    job: Job, hosts: Sequence[str], rank: int, rendezvous: tuple[str, int], interface: str
) -> dict[str, str]:
    """What horovodrun would set, given the host of each rank.

    It would also need ssh from the first node to the others, and would put the whole environment,
    tokens included, on their command lines. So rank 0 serves Horovod's rendezvous instead.
    """
    own, sizes = hosts[rank], Counter(hosts)
    local_rank = hosts[:rank].count(own)
    alike = [host for host, size in sizes.items() if size > local_rank]
    variables = {
        "RANK": rank,
        "SIZE": len(hosts),
        "LOCAL_RANK": local_rank,
        "LOCAL_SIZE": sizes[own],
        "CROSS_RANK": alike.index(own),
        "CROSS_SIZE": len(alike),
        "HOSTNAME": f"node{list(sizes).index(own)}",  # only groups the ranks of a node
        "CONTROLLER": "gloo",
        "CPU_OPERATIONS": "gloo",
        "GLOO_IFACE": interface,
        "GLOO_RENDEZVOUS_ADDR": rendezvous[0],
        "GLOO_RENDEZVOUS_PORT": rendezvous[1],
    }
    named = {f"HOROVOD_{name}": str(value) for name, value in variables.items()}
    return named | gloo_patience(job) | {SERVE_RENDEZVOUS: "1"}


def gloo_patience(job: Job) -> dict[str, str]:
    """Gloo's own 30 s would end a run whose peer is only slow to start."""
    seconds = max(job.spec.startup_timeout, job.spec.collective_timeout)
    return {"HOROVOD_GLOO_TIMEOUT_SECONDS": f"{min(seconds + 1, 2**20):.0f}"}
