"""Give each local replica an input pipeline of its own, in the same way under every strategy.

One pipeline for all would prepare their batches on one core, and tf.distribute's iterator makes
each GPU copy a number to the host for every batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfdist.data.example_order import Shard
from tfdist.data.feed import Payload
from tfdist.distribute.strategy import Strategy


class ReplicaBatches:
    """This holds an iterator for each local replica."""

    def __init__(self, iterators: list[Any]) -> None:
        self._iterators = iterators
        self.handles: list[tf.Tensor] = tf.nest.flatten(iterators, expand_composites=True)
        """A tf.function takes these in less time than the iterators themselves."""

    def __next__(self) -> list[Payload]:
        """Return each local replica's next batch, as `Strategy.deal` takes them."""
        return [next(iterator) for iterator in self._iterators]

    def of(self, handles: Sequence[tf.Tensor]) -> "ReplicaBatches":
        """Return the batches behind `handles`, which must have the same form as these."""
        iterators = tf.nest.pack_sequence_as(self._iterators, handles, expand_composites=True)
        return ReplicaBatches(iterators)


def pipelines(shard: Shard, stream: Callable[[Shard], tf.data.Dataset]) -> list[tf.data.Dataset]:
    """Call `stream` with each replica's part of a worker's `shard`."""
    return [stream(replace(shard, replica_ids=range(one, one + 1))) for one in shard.replica_ids]


def open_batches(strategy: Strategy, datasets: Sequence[tf.data.Dataset]) -> ReplicaBatches:
    """Start reading an endless dataset for each local replica, ahead and onto its device."""
    pairs = zip(datasets, strategy.setup.devices, strict=True)
    return ReplicaBatches([iter(strategy.prefetched(*pair)) for pair in pairs])
