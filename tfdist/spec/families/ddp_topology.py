"""Declare PyTorch's DistributedDataParallel, which has a rank for each device."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from tfdist.spec.families.topology import Rendezvous, StrategyInfo, Topology

if TYPE_CHECKING:
    from tfdist.spec.run_spec import RunSpec

DDP_STORE = "TFDIST_DDP_STORE"
"""Rank 0 serves PyTorch's rendezvous at this address. It is unset where torchrun serves it."""


class DdpTopology(Topology):
    name = "ddp"
    factory = "tfdist.distribute.ddp:Ddp"
    framework = "torch"
    library = "torch"
    joins = ("torchrun", "TF_CONFIG", "SM_HOSTS", "srun")

    def strategies(self) -> Sequence[StrategyInfo]:
        variant = partial(StrategyInfo, topology=self, options=("bucket_mb", "torch_compile"))
        return [
            variant(name="ddp", colour="#009E73", aliases=("DistributedDataParallel",)),
            variant(name="ddp:gloo", colour="#7FBC41"),
            variant(name="ddp:nccl", colour="#01565E", needs_nccl=True),
        ]

    def listeners(self, processes: int) -> int:
        return 1

    def rendezvous_variables(self, spec: "RunSpec", rendezvous: Rendezvous) -> dict[str, str]:
        # Left to itself, Gloo binds to whatever the host's name resolves to, which may be loopback.
        interface = {"GLOO_SOCKET_IFNAME": rendezvous.interface()}
        return interface | ({DDP_STORE: rendezvous.addresses[0]} if rendezvous.addresses else {})

    def explicit_name(self, strategy: str, device_type: str | None, transport: str | None) -> str:
        if strategy != self.name:
            return strategy
        return "ddp:nccl" if device_type == "gpu" else "ddp:gloo"
