"""Train through MirroredStrategy, with every replica in one process."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.distribute.native import NativeStrategy
from tfdist.distribute.strategy import PerReplica, StrategySetup
from tfdist.results.record import Collective

_REDUCTIONS: dict[str, Callable[[int], Any]] = {
    "": lambda _: None,  # TensorFlow's default is CollectiveAllReduce.
    "nccl": tf.distribute.NcclAllReduce,
    "hierarchical": tf.distribute.HierarchicalCopyAllReduce,
    "one-device": lambda _: tf.distribute.ReductionToOneDevice(),
}


class OneProcess(NativeStrategy):
    rank = 0
    workers = 1

    def __init__(self, setup: StrategySetup, reduction: tf.distribute.CrossDeviceOps) -> None:
        super().__init__(setup, tf.distribute.MirroredStrategy(list(setup.devices), reduction))

    def gather(self, values: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
        return np.array([values], np.float64)

    def sum_exactly(self, values: Sequence[PerReplica]) -> list[PerReplica]:
        # The chosen reduction would cut these few numbers into packs, and cannot make empty ones.
        with tf.device(self.setup.devices[0]):
            return [tf.add_n(self.local(value)) for value in values]


class Mirrored(OneProcess):
    def __init__(self, setup: StrategySetup) -> None:
        # Packs are cut from all the gradients joined together, so only single ones can overlap.
        default = 0 if setup.overlap else 1
        self._num_packs = default if setup.spec.num_packs is None else setup.spec.num_packs
        super().__init__(setup, _REDUCTIONS[setup.variant](self._num_packs))

    def pack_lengths(self, sizes: Sequence[int]) -> list[int]:
        if not self.setup.variant:
            return super().pack_lengths(sizes)
        # TensorFlow cuts any other number of packs from all the gradients joined together.
        return [len(sizes)] if self._num_packs else [1] * len(sizes)

    def describe(self, graph: tf.Graph) -> Collective:
        collective = super().describe(graph)
        if self.replicas == 1 or collective.name != "none":
            return collective
        packs: dict[str, float | int | str] = {"num_packs": self._num_packs}
        if any(op.type == "NcclAllReduce" for op in graph.get_operations()):
            return Collective(name="nccl", settings=packs)
        # The other two are plain copies and additions, with no special op to look for.
        if self.setup.variant == "hierarchical":
            return Collective(name="hierarchical-copy", settings=packs)
        return Collective(name="one-device")
