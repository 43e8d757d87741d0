"""Declare the Horovod families, which have a rank for each device and meet through Gloo or MPI."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfdist.spec.cluster import Origin
from tfdist.spec.families.topology import LibraryBuild, Rendezvous, StrategyInfo, Topology
from tfdist.spec.layout import Layout
from tfdist.util.addresses import split_address
from tfdist.util.errors import InfeasibleError

if TYPE_CHECKING:
    from tfdist.spec.run_spec import RunSpec

SERVE_RENDEZVOUS = "TFDIST_GLOO_RENDEZVOUS"
"""This variable tells rank 0 to serve Gloo's rendezvous, and the others to wait for it."""


class HorovodTopology(Topology):
    name = "horovod"
    factory = "tfdist.distribute.horovod:Horovod"
    library = "horovod"
    nccl_by_default = True
    joins = ("horovodrun", "mpirun", "TF_CONFIG", "SM_HOSTS", "srun")
    recorded_variables = (
        "HOROVOD_AUTOTUNE",
        "HOROVOD_CPU_OPERATIONS",
        "HOROVOD_CYCLE_TIME",
        "HOROVOD_FUSION_THRESHOLD",
        "HOROVOD_HIERARCHICAL_ALLREDUCE",
    )
    more_options: tuple[str, ...] = ()
    colours = ("#CC79A7", "#999933", "#AA4499", "#333333")
    mpirun_variables = {"HOROVOD_CONTROLLER": "mpi"}

    def strategies(self) -> Sequence[StrategyInfo]:
        options = ("compression", "fusion_threshold_mb", "cycle_time_ms", "timeline")
        return [
            StrategyInfo(
                name=self.name + suffix,
                topology=self,
                colour=colour,
                options=options + self.more_options,
                needs_nccl=suffix == ":nccl",
            )
            for suffix, colour in zip(("", ":gloo", ":mpi", ":nccl"), self.colours, strict=True)
        ]

    def check(
        self, spec: "RunSpec", strategy: StrategyInfo, layout: Layout, build: LibraryBuild | None
    ) -> None:
        transport = {"gloo": "Gloo", "mpi": "MPI", "nccl": "NCCL"}.get(strategy.variant)
        if transport and not getattr(build, strategy.variant):
            raise InfeasibleError(
                f"the installed Horovod was built without {transport}.",
                f"Run `tfdist setup {self.name}` on a machine that has {transport}, "
                f"or use --strategy {self.name}.",
            )

    def check_origin(self, strategy: StrategyInfo, origin: Origin) -> None:
        controller = "mpi" if origin == "mpirun" else "gloo"
        # srun can start the ranks of either controller.
        if strategy.variant in {"gloo", "mpi"} - {controller} and origin != "srun":
            raise InfeasibleError(
                f"{strategy.name} was asked for, and this launcher runs Horovod over {controller}.",
                f"Use horovodrun --{strategy.variant}, or --strategy {self.name}:{controller}.",
            )

    def uses_mpirun(self, strategy: StrategyInfo, build: LibraryBuild | None) -> bool:
        """Use Gloo unless MPI was asked for, or is all that this build has."""
        return bool(build and build.mpi and (strategy.variant == "mpi" or not build.gloo))

    def listeners(self, processes: int) -> int:
        return 1

    def rendezvous_variables(self, spec: "RunSpec", rendezvous: Rendezvous) -> dict[str, str]:
        # Gloo's own 30 s would end a run whose peer is only slow to start.
        seconds = max(spec.startup_timeout, spec.collective_timeout)
        timeout = {"HOROVOD_GLOO_TIMEOUT_SECONDS": f"{min(seconds + 1, 2**20):.0f}"}
        return _gloo_variables(rendezvous) | timeout if rendezvous.addresses else timeout

    def explicit_name(self, strategy: str, device_type: str | None, transport: str | None) -> str:
        on_cpus = strategy == self.name and device_type == "cpu" and transport
        return f"{strategy}:{transport}" if on_cpus else strategy


class HorovodTorchTopology(HorovodTopology):
    name = "horovod-torch"
    factory = "tfdist.distribute.horovod_torch:HorovodTorch"
    framework = "torch"
    library = "horovod-torch"
    more_options = ("torch_compile",)
    colours = ("#B2182B", "#F4A582", "#67001F", "#8C6BB1")


def _gloo_variables(rendezvous: Rendezvous) -> dict[str, str]:
    """Return what horovodrun would set.

    It would also need ssh from the first node to the others, and would put the whole environment,
    tokens included, on their command lines. So rank 0 serves Horovod's rendezvous instead.
    """
    rank, hosts = rendezvous.rank, list(rendezvous.hosts)
    host, sizes = hosts[rank], Counter(hosts)
    local_rank = hosts[:rank].count(host)
    with_this_local_rank = [name for name, size in sizes.items() if size > local_rank]
    address, port = split_address(rendezvous.addresses[0])
    variables = {
        "RANK": rank,
        "SIZE": len(hosts),
        "LOCAL_RANK": local_rank,
        "LOCAL_SIZE": sizes[host],
        "CROSS_RANK": with_this_local_rank.index(host),
        "CROSS_SIZE": len(with_this_local_rank),
        "HOSTNAME": f"node{list(sizes).index(host)}",  # This only groups the ranks of a node.
        "CONTROLLER": "gloo",
        "CPU_OPERATIONS": "gloo",
        "GLOO_IFACE": rendezvous.interface(),
        "GLOO_RENDEZVOUS_ADDR": address,
        "GLOO_RENDEZVOUS_PORT": port,
    }
    named = {f"HOROVOD_{name}": str(value) for name, value in variables.items()}
    return named | {SERVE_RENDEZVOUS: "1"}
