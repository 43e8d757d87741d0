"""Validate exactly, so that every test example counts once however the batch divides."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdist.data.example_order import Shard
from tfdist.data.feed import Feed, Payload
from tfdist.distribute.strategy import Strategy
from tfdist.training.objective import Objective, UserObjective, penalty
from tfdist.training.replica_batches import open_batches, pipelines
from tfdist.training.replicas import average_statistics
from tfdist.training.step import TrainStep
from tfdist.worker.events import EventWriter
from tfdist.worker.validation import PacedSums


class Evaluator:
    """An Evaluator scores the model on the test split. It is the built-in loop's `Validator`."""

    def __init__(
        self,
        strategy: Strategy,
        model: keras.Model,
        feed: Feed,
        objective: Objective,
        shard: Shard,
        events: EventWriter,
        *,
        step: TrainStep,
    ) -> None:
        # A batch that was split to fit in memory must be split here too.
        shard = replace(shard, global_batch_size=shard.global_batch_size // feed.spec.accumulate)
        self.measures = ("loss", *objective.score_names)
        self._strategy = strategy
        self._objective = objective
        self._model = model
        self._publish = step.state.publish
        self._feed = feed
        self._steps = shard.steps_to_cover(feed.summary.test_size)
        self._events = events
        self._datasets = pipelines(shard, feed.evaluation)
        self._batches: Any = None
        self._sum_over = PacedSums(strategy, self._local_sums)
        xla = step.weights.compiled
        self._score = tf.function(self._score_batch, jit_compile=xla, autograph=False)
        if isinstance(objective, UserObjective):
            self._score = tf.function(self._score_without_padding, autograph=False)
        self._step = tf.function(self._score_replicas, autograph=False)

    def __call__(self, look: Callable[[], None]) -> tuple[dict[str, float], int]:
        self._publish()
        average_statistics(self._strategy, self._model)
        totals: Any = 0.0
        left = self._steps
        if self._batches is None:
            with self._events.patience("compiling the validation step"):
                self._batches = open_batches(self._strategy, self._datasets)
                totals, left = self._sum_over(1, look), left - 1
        totals = totals + self._sum_over(left, look)
        if not self._strategy.computes:
            return dict.fromkeys(self.measures, 0.0), self._feed.summary.test_size
        *sums, examples = totals.tolist()
        return dict(zip(self.measures, sums, strict=True)), round(examples)

    def _local_sums(self, steps: int) -> Any:
        scored = []
        for _ in range(steps):
            scored.append(self._step())
            self._events.tick()
        return sum(map(_total, zip(*scored, strict=True), self._strategy.setup.devices))

    def _score_replicas(self) -> tuple[tf.Tensor, ...]:
        def score(batch: tuple[Payload, tf.Tensor]) -> tf.Tensor:
            payload, weights = batch
            return self._score(*self._feed.decode("test", payload), weights)

        strategy = self._strategy
        return strategy.local(strategy.run(score, strategy.deal(next(self._batches))))

    def _score_batch(self, inputs: Any, labels: Any, weights: tf.Tensor) -> tf.Tensor:
        outputs = self._model(inputs, training=False)
        losses = self._objective.losses(labels, outputs, training=False)
        columns = tf.stack(
            [losses, *self._objective.scores(labels, outputs), tf.ones_like(weights)]
        )
        return tf.reduce_sum(columns * weights, axis=1)

    def _score_without_padding(self, inputs: Any, labels: Any, weights: tf.Tensor) -> tf.Tensor:
        """Cut the padding off first, since the user's losses are means over a whole batch."""
        count = tf.maximum(tf.math.count_nonzero(weights), 1)
        inputs, labels, weights = tf.nest.map_structure(
            lambda tensor: tensor[:count], (inputs, labels, weights)
        )
        sums = self._score_batch(inputs, labels, weights)
        return sums + tf.one_hot(0, sums.shape[0]) * penalty(self._model) * sums[-1]


def _total(parts: Sequence[tf.Tensor], device: str) -> Any:
    """Add up one replica's sums, which come to the host in one copy."""
    with tf.device(device):
        return tf.stack(parts).numpy().sum(axis=0, dtype=np.float64)
