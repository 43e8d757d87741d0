"""Turn a feed into the datasets that Keras's `fit` takes."""

from typing import Any

import tensorflow as tf

from tfdist.data.example_order import Shard
from tfdist.data.feed import PREFETCH_STEPS, Feed, Payload


def fit_arguments(feed: Feed, batch_size: int, seed: int) -> dict[str, Any]:
    """Return the built-in trainer's own stream, decoded on the host, as arguments of `fit`."""
    shard = Shard(global_batch_size=batch_size, replicas=1, replica_ids=range(1))

    def without_padding(payload: Payload, weights: tf.Tensor) -> Any:
        count = tf.math.count_nonzero(weights)
        return _paired(tf.nest.map_structure(lambda t: t[:count], feed.decode("test", payload)))

    training = feed.training(shard, seed).map(lambda *parts: _paired(feed.decode("train", parts)))
    arguments = {
        "x": training.prefetch(PREFETCH_STEPS),
        "steps_per_epoch": shard.steps_to_cover(feed.summary.train_size),
        "shuffle": False,
    }
    if feed.spec.epochs:
        steps = shard.steps_to_cover(feed.summary.test_size)
        arguments["validation_data"] = feed.evaluation(shard).take(steps).map(without_padding)
    return arguments


def _paired(batch: tuple[Any, Any]) -> tuple[Any, ...]:
    """Replace lists with tuples, since tf.data would stack a list into one tensor."""
    return tuple(tuple(part) if isinstance(part, list) else part for part in batch)
