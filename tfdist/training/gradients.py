"""Compute one replica's gradients, which is the first stage of a step."""

from typing import Any

import keras
import tensorflow as tf

from tfdist.data.example_order import Shard
from tfdist.data.feed import Feed, Payload
from tfdist.distribute.weight_store import ON_REPLICAS, WeightStore
from tfdist.training.loss_scale import LossScale
from tfdist.training.objective import Objective, penalty
from tfdist.training.trained_weights import TrainedWeights

# These are a replica's share of each measure's mean, the loss first, and of each pack of gradients.
Shares = tuple[tf.Tensor, list[tf.Tensor]]


def training_batches(
    feed: Feed, shard: Shard, seed: int, first_step: int, micro_batches: int
) -> tf.data.Dataset:
    """Return the stream, with each replica's batch as a stack of micro-batches if it has several.

    A micro-batch is exactly what one device of a cluster that many times as large would get.
    """
    if micro_batches == 1:
        return feed.training(shard, seed, first_step)
    ids = shard.replica_ids
    finer = Shard(
        global_batch_size=shard.global_batch_size,
        replicas=shard.replicas * micro_batches,
        replica_ids=range(ids.start * micro_batches, ids.stop * micro_batches),
    )
    stacks = feed.training(finer, seed, first_step).batch(micro_batches, drop_remainder=True)
    return stacks.prefetch(len(ids))


class Gradients:
    """Calling a Gradients returns one replica's share of an update's measures and gradients.

    `examples` is the number in one update over all replicas, augmented copies included.
    """

    def __init__(
        self,
        model: keras.Model,
        weights: TrainedWeights,
        feed: Feed,
        objective: Objective,
        *,
        examples: int,
        micro_batches: int = 1,
        scored: bool = False,
        loss_scale: LossScale | None = None,
        store: WeightStore = ON_REPLICAS,
    ) -> None:
        self.model = model
        # A .keras file keeps its saved precision, whatever was asked for.
        half = keras.mixed_precision.global_policy().compute_dtype == "float16"
        self.loss_scale = loss_scale or (LossScale(store) if half else None)
        self.measures = ("loss", *(objective.score_names if scored else ()))
        self._feed = feed
        self._objective = objective
        self._examples = examples
        self._micro_batches = micro_batches
        self._weights = weights
        self._compiled = tf.function(self._packed, jit_compile=weights.compiled, autograph=False)

    def __call__(self, payload: Payload) -> Shares:
        if self._micro_batches == 1:
            return self._of_batch(payload)

        def add_one(index: tf.Tensor, sums: Shares) -> tuple[tf.Tensor, Shares]:
            shares = self._of_batch(tf.nest.map_structure(lambda stack: stack[index], payload))
            return index + 1, tf.nest.map_structure(tf.add, sums, shares)

        zeros = (tf.zeros(len(self.measures)), list(map(tf.zeros, self._weights.pack_shapes)))
        # Parallel iterations would hold the activations of several micro-batches at once.
        result: tuple[Any, Shares] = tf.while_loop(
            lambda index, _: index < self._micro_batches, add_one, (0, zeros), parallel_iterations=1
        )
        return result[1]

    def _of_batch(self, payload: Payload) -> Shares:
        shares: Shares = self._compiled(*self._feed.decode("train", payload))
        return shares

    def _packed(self, inputs: Any, labels: Any) -> Shares:
        with self._weights.lent():
            measures, gradients = self._differentiate(inputs, labels)
        return measures, self._weights.pack(gradients)

    def _differentiate(self, inputs: Any, labels: Any) -> Shares:
        weights = self._weights.of_model
        with tf.GradientTape() as tape:
            outputs = self.model(inputs, training=True)
            losses = self._objective.losses(labels, outputs, training=True)
            if tf.is_tensor(added := penalty(self.model)):
                losses += added
            # Dividing by the whole update makes the sum over replicas and micro-batches the mean.
            loss = tf.reduce_sum(losses) / self._examples
            scaled = loss * self.loss_scale.scale if self.loss_scale else loss
        scores = self._objective.scores(labels, outputs) if len(self.measures) > 1 else []
        means = [tf.reduce_sum(score) / self._examples for score in scores]
        # Every all-reduce takes dense tensors. An embedding's are slices, an unused weight's None.
        gradients = [
            tf.zeros(weight.shape) if gradient is None else tf.convert_to_tensor(gradient)
            for weight, gradient in zip(weights, tape.gradient(scaled, weights), strict=True)
        ]
        return tf.stack([loss, *means]), gradients
