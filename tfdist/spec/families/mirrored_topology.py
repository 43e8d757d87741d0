"""Declare the MirroredStrategy family, which holds every replica in one process."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfdist.spec.families.topology import StrategyInfo, Topology
from tfdist.spec.layout import DeviceType

if TYPE_CHECKING:
    from tfdist.spec.run_spec import RunSpec


class OneProcessTopology(Topology):
    spans_nodes = False

    def one_device_per_worker(self, device_type: DeviceType) -> bool:
        return False

    def count_workers(
        self, spec: "RunSpec", device_type: DeviceType, devices: int, nodes: int
    ) -> int:
        return 1


class MirroredTopology(OneProcessTopology):
    name = "mirrored"
    nccl_by_default = True
    factory = "tfdist.distribute.mirrored:Mirrored"

    def strategies(self) -> Sequence[StrategyInfo]:
        def variant(
            name: str, alias: str, colour: str, *options: str, **needs: Any
        ) -> StrategyInfo:
            aliases = (alias, f"mirrored:{alias}")
            return StrategyInfo(
                name=name, topology=self, colour=colour, options=options, aliases=aliases, **needs
            )

        return [
            variant("mirrored", "MirroredStrategy", "#0072B2", "bytes_per_pack"),
            variant("mirrored:nccl", "NcclAllReduce", "#56B4E9", "num_packs", needs_nccl=True),
            variant(
                "mirrored:hierarchical",
                "HierarchicalCopyAllReduce",
                "#332288",
                "num_packs",
                needs_even_devices=True,
            ),
            variant("mirrored:one-device", "ReductionToOneDevice", "#44AA99"),
        ]
