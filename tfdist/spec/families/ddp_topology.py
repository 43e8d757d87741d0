"""Declare PyTorch's DistributedDataParallel, which has a rank for each device."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from tfdist.spec.families.topology import LibraryBuild, Rendezvous, StrategyInfo, Topology
from tfdist.spec.layout import Layout
from tfdist.util.errors import InfeasibleError

if TYPE_CHECKING:
    from tfdist.spec.run_spec import RunSpec

DDP_STORE = "TFDIST_DDP_STORE"
"""Rank 0 serves PyTorch's rendezvous at this address. It is unset where torchrun serves it."""


class DdpTopology(Topology):
    name = "ddp"
    factory = "tfdist.distribute.ddp:Ddp"
    framework = "torch"
    library = "torch"
    joins = ("torchrun", "TF_CONFIG", "srun")

    def strategies(self) -> Sequence[StrategyInfo]:
        variant = partial(StrategyInfo, topology=self, options=("bucket_mb", "torch_compile"))
        return [
            variant(name="ddp", colour="#009E73", aliases=("DistributedDataParallel",)),
            variant(name="ddp:gloo", colour="#7FBC41"),
            variant(name="ddp:nccl", colour="#01565E", needs_nccl=True),
        ]

    def check(
        self, spec: "RunSpec", strategy: StrategyInfo, layout: Layout, build: LibraryBuild | None
    ) -> None:
        if layout.device_type == "gpu" and build and not build.nccl:
            raise InfeasibleError(
                f"PyTorch {build.version} was built without CUDA.",
                "Install a CUDA build with `tfdist setup torch --reinstall`, "
                "or pass --device-type cpu.",
            )

    def listeners(self, workers: int) -> int:
        return 1

    def rendezvous_variables(self, spec: "RunSpec", rendezvous: Rendezvous) -> dict[str, str]:
        if not rendezvous.addresses:
            return {}
        # Left to itself, Gloo binds to whatever the host's name resolves to.
        return {DDP_STORE: rendezvous.addresses[0], "GLOO_SOCKET_IFNAME": rendezvous.interface()}

    def explicit_name(self, strategy: str, device_type: str | None, transport: str | None) -> str:
        if strategy != self.name:
            return strategy
        return "ddp:nccl" if device_type == "gpu" else "ddp:gloo"
