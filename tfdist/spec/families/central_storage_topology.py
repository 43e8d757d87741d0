"""Declare CentralStorageStrategy, whose one process keeps the weights on the host."""

from collections.abc import Sequence

from tfdist.spec.families.mirrored_topology import OneProcessTopology
from tfdist.spec.families.topology import StrategyInfo


class CentralStorageTopology(OneProcessTopology):
    name = "central-storage"
    factory = "tfdist.distribute.central_storage:CentralStorage"

    def strategies(self) -> Sequence[StrategyInfo]:
        aliases = ("CentralStorageStrategy",)
        return [StrategyInfo(name=self.name, topology=self, colour="#882255", aliases=aliases)]

    def traffic(self, devices: int) -> float:
        # As for a ring, this counts one direction: the host takes in every device's gradients.
        return devices if devices > 1 else 0
