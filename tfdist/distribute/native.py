"""Implement what the two tf.distribute strategies have in common."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from tfdist.distribute.strategy import PerReplica, Strategy, StrategySetup
from tfdist.results.record import Collective

# A pack is sent once its last gradient exists, so one pack can overlap nothing. Four leave a
# quarter of the bytes exposed; below a megabyte the extra round trips cost more than that saves.
OVERLAP_PACKS = 4
MIN_PACK_BYTES = 2**20


class NativeStrategy(Strategy):
    def __init__(self, setup: StrategySetup, native: tf.distribute.Strategy) -> None:
        super().__init__(setup)
        self.native = native
        self._bytes_per_pack = 0

    def scope(self) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = self.native.scope()
        return scope

    def distribute(self, dataset: tf.data.Dataset) -> Any:
        # Unlike experimental_distribute_dataset, this neither shards nor rebatches.
        return self.native.distribute_datasets_from_function(lambda _: dataset)

    def run(self, function: Callable[..., Any], *arguments: PerReplica) -> PerReplica:
        return self.native.run(tf.autograph.experimental.do_not_convert(function), args=arguments)

    def local(self, value: PerReplica) -> tuple[Any, ...]:
        return tuple(self.native.experimental_local_results(value))

    def all_reduce(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        if self.replicas == 1:
            return list(gradients)
        self._bytes_per_pack = self._choose_pack_bytes(gradients)
        options = tf.distribute.experimental.CommunicationOptions(
            bytes_per_pack=self._bytes_per_pack
        )
        # A destination equal to its source selects the batched all-reduce.
        pairs = [(gradient, gradient) for gradient in gradients]
        return list(self.native.extended.batch_reduce_to("SUM", pairs, options))

    def broadcast(self, variables: Sequence[tf.Variable]) -> None:
        # Each goes singly through the hosts, so that no device needs room for a second copy.
        for variable in variables if self.replicas > 1 else ():
            copies = self.local(variable)
            value = self._from_chief(copies[0].numpy())
            for copy in copies:
                copy.assign(value)

    def describe(self, graph: tf.Graph) -> Collective:
        operations = graph.get_operations()
        reductions = [op for op in operations if op.type == "CollectiveReduceV2"]
        if not reductions:
            return Collective(name="none")
        # TensorFlow (AssignCollectiveType) uses NCCL only if hinted and on GPUs, else a ring.
        hinted = reductions[0].get_attr("communication_hint").lower() == b"nccl"
        nccl = hinted and self.setup.on_gpu and tf.test.is_built_with_cuda()
        return Collective(
            name="nccl" if nccl else "ring",
            settings={
                "bytes_per_pack": self._bytes_per_pack,
                "packs": len(reductions) // len(self.setup.devices),
            },
        )

    def _from_chief(self, value: NDArray[Any]) -> NDArray[Any]:
        """Return the chief's `value`, which has the same shape and type as this worker's."""
        return value

    def _choose_pack_bytes(self, gradients: Sequence[PerReplica]) -> int:
        if self.setup.spec.bytes_per_pack is not None:
            return self.setup.spec.bytes_per_pack
        if not self.setup.overlap:
            return 0
        parts = [self.local(gradient)[0] for gradient in gradients]
        total: int = sum(part.shape.num_elements() * part.dtype.size for part in parts)
        return max(total // OVERLAP_PACKS, MIN_PACK_BYTES)
