"""Train with one copy of the weights, placed and summed into by CentralStorageStrategy.

The replicas run as under MirroredStrategy. CentralStorageStrategy's own scope would also give batch
norm's statistics, metrics and random states one copy, and XLA cannot read another device's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfdist.distribute.mirrored import OneProcess
from tfdist.distribute.strategy import PerReplica, StrategySetup
from tfdist.distribute.weight_store import WeightStore
from tfdist.results.record import Collective


class CentralStorage(OneProcess):
    def __init__(self, setup: StrategySetup) -> None:
        self._central = tf.distribute.experimental.CentralStorageStrategy(list(setup.devices))
        # TensorFlow chooses the host, unless there is only one replica.
        (device,) = self._central.extended.parameter_devices
        super().__init__(setup, tf.distribute.ReductionToOneDevice(device))
        if self.replicas > 1:
            self.store = WeightStore(device)

    def sum_in_store(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        if not self.store.device:
            return list(gradients)
        pairs = [(gradient, self.store.device) for gradient in gradients]
        with self.store.scope():
            sums = self._central.extended.batch_reduce_to("SUM", pairs)
        return [self.local(total)[0] for total in sums]

    def unsent(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        def zeros(parts: Sequence[Any]) -> Any:
            # TensorFlow would not compute a gradient that nothing depends on.
            with tf.control_dependencies(tf.nest.flatten(parts, expand_composites=True)):
                if isinstance(first := parts[0], tf.IndexedSlices):
                    rows = tf.zeros([0, *first.values.shape[1:]], first.dtype)
                    return tf.IndexedSlices(rows, first.indices[:0], first.dense_shape)
                return tf.zeros_like(first)

        with self.store.scope():
            return [zeros(self.local(gradient)) for gradient in gradients]

    def run_in_store(self, function: Callable[..., None], *arguments: PerReplica) -> None:
        if not self.store.device:
            return super().run_in_store(function, *arguments)

        def whole(value: Any) -> Any:
            parts = self.local(value)
            return tf.add_n(parts) if len(parts) > 1 else value

        with self.store.scope():
            return function(*tf.nest.map_structure(whole, arguments))

    def describe(self, graph: tf.Graph) -> Collective:
        return Collective(name="central" if self.store.device else "none")
