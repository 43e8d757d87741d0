"""Implement what the tf.distribute strategies have in common."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from tfdist.data.feed import PREFETCH_STEPS
from tfdist.data.tensorflow_internals import outside_strategies
from tfdist.distribute.strategy import (
    EXACT_SUMS,
    Collect,
    Meet,
    PerReplica,
    Strategy,
    StrategySetup,
    reductions_in,
    tensorflow_variables,
)
from tfdist.results.record import Collective
from tfdist.spec.anatomy import FLOAT_BYTES
from tfdist.util.errors import InputError

# A pack is sent once its last gradient exists, so one pack can overlap nothing. Four leave a
# quarter of the bytes exposed; below a megabyte the extra round trips cost more than that saves.
OVERLAP_PACKS = 4
MIN_PACK_BYTES = 2**20
_NESTED = (
    "the step needs the other replicas inside a tf.cond, a loop or a tf.function of its own, "
    "where the replicas of one process cannot meet.",
    "Apply the gradients and compute masked losses outside it, or give each device its own "
    "process, as horovod does.",
)


class _NestedError(InputError):
    ag_pass_through = True  # Otherwise AutoGraph would bury the cause in an error of its own.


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
        options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=PREFETCH_STEPS)
        return self.native.distribute_datasets_from_function(lambda _: dataset, options)

    def deal(self, values: Sequence[Any]) -> PerReplica:
        return self.native.experimental_distribute_values_from_function(
            lambda context: values[context.replica_id_in_sync_group % self.local_replicas]
        )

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

    def pack_lengths(self, sizes: Sequence[int]) -> list[int]:
        if not (limit := self.setup.spec.bytes_per_pack):
            return [len(sizes)]
        # TensorFlow starts from the last gradient, and closes a pack once it exceeds the limit.
        lengths, filled = [0], 0
        for size in reversed(sizes):
            if filled > limit:
                lengths, filled = [0, *lengths], 0
            lengths[0] += 1
            filled += FLOAT_BYTES * size
        return lengths

    def sum_exactly(self, values: Sequence[PerReplica]) -> list[PerReplica]:
        with tf.name_scope(EXACT_SUMS):
            return list(self.native.extended.batch_reduce_to("SUM", [(v, v) for v in values]))

    def each(self, function: Callable[[int, Meet], Any]) -> list[Any]:
        if self.local_replicas == 1:
            # TensorFlow batches a reduction only if its tensors have their device's full name.
            with tf.device(self.native.extended.worker_devices[0]):
                return super().each(function)
        results: list[Any] = [None] * self.local_replicas

        def on_replica(index: int) -> None:
            context = tf.distribute.get_replica_context()
            with outside_strategies() as back_inside:

                def meet(collective: Collect, values: Sequence[Any]) -> list[Any]:
                    if tf.compat.v1.get_default_graph() is not graph:
                        raise _NestedError(*_NESTED)
                    with back_inside():
                        return list(context.merge_call(lambda _, v: collective(v), args=(values,)))

                graph = tf.compat.v1.get_default_graph()
                results[index] = function(index, meet)

        self.run(on_replica, self.deal(range(self.local_replicas)))
        return results

    def broadcast(self, variables: Sequence[Any]) -> None:
        # Each goes singly through the hosts, so that no device needs room for a second copy.
        for variable in tensorflow_variables(variables) if self.replicas > 1 else ():
            copies = self.local(variable)
            value = self._from_chief(copies[0].numpy())
            for copy in copies:
                copy.assign(value)

    def describe(self, graph: tf.Graph) -> Collective:
        reductions = reductions_in(graph, "CollectiveReduceV2")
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

    def _choose_pack_bytes(self, gradients: Sequence[PerReplica]) -> int:
        if self.setup.spec.bytes_per_pack is not None:
            return self.setup.spec.bytes_per_pack
        if not self.setup.overlap:
            return 0
        parts = [self.local(gradient)[0] for gradient in gradients]
        dense = (part for part in parts if not isinstance(part, tf.IndexedSlices))
        total: int = sum((part.shape.num_elements() or 0) * part.dtype.size for part in dense)
        return max(total // OVERLAP_PACKS, MIN_PACK_BYTES)
