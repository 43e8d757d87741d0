"""Time TensorFlow's all-reduces, in place of training."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfdist.distribute.factory import start_tensorflow
from tfdist.distribute.strategy import HOST, PerReplica, Strategy
from tfdist.models.build import model_for
from tfdist.results.record import Closing, Effective
from tfdist.spec.job import Job
from tfdist.spec.loops.builtin_loop import settings_of
from tfdist.training import what_ran
from tfdist.training.trained_weights import pack_slices
from tfdist.worker.allreduce_task import PERIOD, AllReduceTask, Exchange, Shape, pattern
from tfdist.worker.events import EventWriter


class AllReduceBenchmark(AllReduceTask[Strategy]):
    join = staticmethod(start_tensorflow)

    def __init__(self, job: Job, strategy: Strategy, events: EventWriter) -> None:
        super().__init__(job, strategy, events)
        self._graph = tf.Graph()
        with events.phase("model"), events.patience("building the model"):
            # Only its shapes are needed. In the scope, its weights would cross the network.
            with tf.device(HOST):
                self._model = model_for(job, strategy.rank)
            with strategy.scope():
                self._pattern = tf.Variable(tf.zeros(PERIOD), trainable=False)
        for copy, replica in zip(strategy.local(self._pattern), strategy.replica_ids, strict=True):
            copy.assign(pattern(replica))

    def gradient_shapes(self) -> list[Shape]:
        return [tuple(weight.shape) for weight in self._model.trainable_variables]

    def effective(self) -> Effective:
        return what_ran.effective(self.job, self.peers, self._model, self._graph, rate=0.0)

    def peaks(self) -> Closing:
        return what_ran.peaks(self.peers)

    def prepare(self, shapes: Sequence[Shape]) -> Exchange:
        strategy, counts = self.peers, list(map(math.prod, shapes))
        if settings_of(self.job).xla:  # Then training's gradient stage has packed them already.
            shapes = [(sum(counts[pack]),) for pack in pack_slices(strategy, counts)]

        def reduce(tensors: Sequence[PerReplica]) -> list[tuple[tf.Tensor, ...]]:
            # An argument has no device, which tf.distribute needs to know. This copies nothing.
            placed = strategy.run(lambda parts: list(map(tf.identity, parts)), tensors)
            return [strategy.local(total) for total in strategy.all_reduce(placed)]

        tensors = self._fill(shapes)
        traced = tf.function(reduce, autograph=False).get_concrete_function(tensors)
        self._graph = traced.graph
        return Exchange(
            run=lambda: traced(tensors),
            fetch=lambda totals: (copy.numpy() for copies in totals for copy in copies),
            wait=self._wait,
        )

    def _wait(self, totals: Sequence[tuple[tf.Tensor, ...]]) -> None:
        if self.peers.setup.on_gpu:
            for copy, device in zip(totals[-1], self.peers.setup.devices, strict=True):
                with tf.device(device):
                    tf.reshape(copy, [-1])[:1].numpy()

    def _fill(self, shapes: Sequence[Shape]) -> list[PerReplica]:
        def tiled() -> list[tf.Tensor]:
            counts = list(map(math.prod, shapes))
            # Each is tiled from the variable, so that no two tensors share their memory.
            return [
                tf.reshape(tf.tile(self._pattern, [count // PERIOD + 1])[:count], shape)
                for count, shape in zip(counts, shapes, strict=True)
            ]

        return list(tf.function(lambda: self.peers.run(tiled), autograph=False)())
