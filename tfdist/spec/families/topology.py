"""A Topology describes a family of strategies to planning, launching and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfdist.spec.cluster import Origin
from tfdist.spec.layout import DeviceType, Layout
from tfdist.util.frameworks import Framework

if TYPE_CHECKING:  # RunSpec validates --strategy against the families.
    from tfdist.spec.run_spec import RunSpec


@dataclass(frozen=True)
class LibraryBuild:
    """A LibraryBuild is an installed communication library, with the transports that it has."""

    version: str
    gloo: bool
    mpi: bool
    nccl: bool


@dataclass(frozen=True, kw_only=True)
class StrategyInfo:
    """A StrategyInfo declares one value of --strategy."""

    name: str
    topology: "Topology"
    colour: str
    """Every figure draws the strategy in this colour."""
    options: tuple[str, ...] = ()
    """These are the options that it obeys and some other strategies do not."""
    aliases: tuple[str, ...] = ()
    needs_nccl: bool = False
    needs_even_devices: bool = False

    @property
    def variant(self) -> str:
        return self.name.partition(":")[2]


@dataclass(frozen=True, kw_only=True)
class Rendezvous:
    """A Rendezvous is what a launcher knows of one worker's peers."""

    rank: int
    hosts: Sequence[str]
    """This is the machine of each rank. It is empty under the user's mpirun or horovodrun."""
    addresses: Sequence[str]
    """These are the host:port of the ranks that `Topology.listeners` counts. There are none where
    mpirun or horovodrun has brought the workers together."""
    interface: Callable[[], str]
    """This finds the network interface that leads to the peers, which may take a DNS look-up."""
    servers: int = 0
    """This many of the ranks, the last ones, are servers."""


def ring_traffic(devices: int) -> float:
    return 2 * (devices - 1) / devices


class Topology(ABC):
    """A Topology says which processes a family needs, how they meet and what they send.

    Code outside a family's own files asks its Topology, and never compares its name. The defaults
    describe one worker for each device, which needs nothing installed and joins no other launcher.
    """

    name: str
    factory: str
    """This is the `module:Class` that implements the family's strategies inside a worker."""
    server: str | None = None
    """If the family has servers, this `module:function` starts one. It returns the server's `Hub`,
    and whatever must stay alive for it to serve."""
    asynchronous = False
    """This says whether each worker updates the weights alone, so that there is no all-reduce."""
    framework: Framework = "tensorflow"
    library: str | None = None
    """This names the entry of `install.libraries.LIBRARIES` that every node needs."""
    spans_nodes = True
    nccl_by_default = False
    joins: tuple[Origin, ...] = ()
    """Its workers can be started by these external launchers."""
    needs_rendezvous_alone = False
    """This says whether even a cluster of one needs `rendezvous_variables`."""
    recorded_variables: tuple[str, ...] = ()
    """These environment variables change its speed, so records keep them."""
    mpirun_variables: Mapping[str, str] = {}
    """Workers that tfdist starts through mpirun get these in place of `rendezvous_variables`."""

    @property
    def libraries(self) -> tuple[str, ...]:
        return (self.library,) if self.library else ()

    @abstractmethod
    def strategies(self) -> Sequence[StrategyInfo]:
        """Return the family's strategies. The first is named as the family is."""

    def one_device_per_worker(self, device_type: DeviceType) -> bool:
        return True

    def count_workers(
        self, spec: "RunSpec", device_type: DeviceType, devices: int, nodes: int
    ) -> int:
        """Return the number of processes that hold replicas, over all nodes."""
        return devices

    def count_servers(self, spec: "RunSpec") -> int:
        """Return the number of processes that hold none. Their ranks follow the workers'."""
        return 0

    def needs_equal_nodes(self, device_type: DeviceType) -> bool:
        """Say whether every node must get the same number of devices."""
        return False

    def check(  # noqa: B027
        self, spec: "RunSpec", strategy: StrategyInfo, layout: Layout, build: LibraryBuild | None
    ) -> None:
        """Raise InfeasibleError if the point cannot run. `build` is that of `library`."""

    def check_origin(self, strategy: StrategyInfo, origin: Origin) -> None:  # noqa: B027
        """Raise InfeasibleError if this variant cannot run under a launcher of `joins`."""

    def uses_mpirun(self, strategy: StrategyInfo, build: LibraryBuild | None) -> bool:
        """Say whether mpirun starts the workers, in place of tfdist."""
        return False

    def listeners(self, processes: int) -> int:
        """Return how many of the first ranks need a port, unless mpirun starts them."""
        return 0

    def rendezvous_variables(self, spec: "RunSpec", rendezvous: Rendezvous) -> dict[str, str]:
        """Return the environment variables with which one worker finds its peers."""
        return {}

    def traffic(self, devices: int) -> float:
        """Return the bytes that the busiest link carries for each byte of gradients."""
        return ring_traffic(devices)

    def uses_nccl(self, strategy: str) -> bool:
        """Say whether `strategy` sums through NCCL on GPUs, where the library has it."""
        name = self.explicit_name(strategy, "gpu", None)
        return name.endswith(":nccl") or (self.nccl_by_default and name == self.name)

    def explicit_name(self, strategy: str, device_type: str | None, transport: str | None) -> str:
        """Return the variant that `strategy` amounted to, so that like all-reduces are matched."""
        return strategy
