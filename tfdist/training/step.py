"""Take a training step in its three stages: gradients, all-reduce and update."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from tfdist.data.tensorflow_internals import run_independently
from tfdist.distribute.strategy import HOST, PerReplica, Strategy
from tfdist.training.gradients import Gradients
from tfdist.training.optimizer import Optimizer
from tfdist.training.replica_batches import ReplicaBatches
from tfdist.training.step_state import StepState


class TrainStep:
    """A TrainStep takes one synchronous step on every replica. Build it in the strategy's scope.

    XLA compiles the gradients and the update apart, and never the all-reduce between them: there
    MirroredStrategy would ignore the chosen one, and Horovod's ops fail. Unless `rate_varies`, the
    rate is a constant of the graph. `assigns_weights` says that a layer changes its own.
    """

    _state_type: Callable[..., StepState] = StepState

    def __init__(
        self,
        strategy: Strategy,
        gradients: Gradients,
        optimizer: Optimizer,
        *,
        rate: float,
        rate_varies: bool = False,
        assigns_weights: bool = False,
    ) -> None:
        self.loss_scale = gradients.loss_scale
        self.weights = optimizer.weights
        self.state = self._state_type(strategy, gradients.model, optimizer, self.loss_scale)
        self._strategy = strategy
        self._gradients = gradients
        self._optimizer = optimizer
        self._rate = rate
        self._rate_tensor: Any = None
        self._rate_varies = rate_varies
        self._assigns_weights = assigns_weights
        # The loss and the scores stay on their device until a window closes.
        with strategy.store.scope():
            self._totals = tf.Variable(np.zeros(len(gradients.measures)), trainable=False)
        self._no, self._yes = on_host(0, np.int32), on_host(1, np.int32)
        self._step: Any = None
        self._update = self._update_stage
        if self.weights.compiled:
            self._update = tf.function(self._update_stage, jit_compile=True, autograph=False)

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Take steps that leave no trace. Local replicas must hold the same values beforehand."""
        variables = (*self.state.variables, *self.weights.variables, self._totals)
        copies = list(map(self._strategy.local, {id(v): v for v in variables}.values()))
        saved = [parts[0].numpy() for parts in copies]
        yield
        self.finish()
        for parts, value in zip(copies, saved, strict=True):
            for part in parts:
                part.assign(value)
        self.state.fill_store()

    def trace(self, batches: ReplicaBatches) -> tf.Graph:
        self._rate_tensor = on_host(self._rate, np.float32)
        self._step = _traced(self._three_stages, batches, self._rate_tensor, self._no)
        return self._step.graph

    def without_all_reduce(self, batches: ReplicaBatches) -> Callable[[Any], None]:
        """Return the step with no gradients or weights sent, so that the replicas diverge."""
        strategy = self._strategy
        if strategy.replicas == 1:
            return self

        def two_stages(batches: ReplicaBatches, rate: tf.Tensor) -> None:
            measures, gradients = self._gradient_stage(batches)
            self._update_store(measures, strategy.unsent(gradients), rate)

        traced = _traced(two_stages, batches, self._rate_tensor)
        return lambda batches: traced(batches.handles, self._rate_tensor)

    def set_rate(self, rate: float) -> None:
        if rate != self._rate:
            self._rate, self._rate_tensor = rate, on_host(rate, np.float32)

    def compile(self, batches: ReplicaBatches) -> None:
        """Take a first step, within `undone`."""
        self(batches)

    def __call__(self, batches: ReplicaBatches) -> None:
        """Start a step. On GPUs it may still be running on return; `finish` waits for it."""
        self._step(batches.handles, self._rate_tensor, self._no)

    def probe(self, batches: ReplicaBatches) -> float:
        """Take a step, and return how long before the last gradient the first sum arrived.

        It needs several replicas, and a strategy that was set up to overlap.
        """
        return float(self._step(batches.handles, self._rate_tensor, self._yes))

    def finish(self) -> list[float]:
        """Wait for every local replica's update; return their share of each measure so far."""
        parts = [part.numpy() for part in self._strategy.local(self._totals)]
        return list(np.sum(parts, axis=0))

    def _three_stages(
        self, batches: ReplicaBatches, rate: tf.Tensor, probing: tf.Tensor
    ) -> tf.Tensor | None:
        strategy = self._strategy
        measures, gradients = self._gradient_stage(batches)
        summed = strategy.sum_in_store(gradients)
        if self._assigns_weights:
            self.state.fill_store()
        self._update_store(measures, summed, rate)
        self.state.fetch()
        if strategy.replicas == 1 or not strategy.setup.overlap:
            return None
        # The backward pass reaches the first layer last, and the last layer first.
        return self._time_of(gradients[0], probing) - self._time_of(summed[-1], probing)

    def _gradient_stage(self, batches: ReplicaBatches) -> PerReplica:
        return self._strategy.run(self._gradients.__call__, self._strategy.deal(next(batches)))

    def _update_store(self, measures: PerReplica, packs: PerReplica, rate: tf.Tensor) -> None:
        rate = rate if self._rate_varies else self._rate
        self._strategy.run_in_store(self._update, measures, packs, rate)

    def _update_stage(self, measures: tf.Tensor, packs: Sequence[tf.Tensor], rate: Any) -> None:
        summed, finite = self.weights.unpack(packs), None
        if self.loss_scale:
            summed, finite = self.loss_scale.unscale(summed)
        with tf.control_dependencies(self._optimizer.apply(summed, rate, finite)):
            self._totals.assign_add(tf.cast(measures, tf.float64))

    def _time_of(self, value: PerReplica, probing: tf.Tensor) -> tf.Tensor:
        """Read the clock when `value` exists on the first local replica, but only in a probe."""
        tensor = self._strategy.local(value)[0]

        def timestamp() -> tf.Tensor:
            # The copy to the host makes the clock wait for a GPU's kernel, not for its launch.
            with tf.device(HOST), tf.control_dependencies([tf.identity(tensor)]):
                return tf.timestamp()

        with tf.device(HOST):
            moment = tf.cond(probing > 0, timestamp, lambda: tf.zeros((), tf.float64))
        # tf.function would make the clock wait for every stateful op that was traced before it.
        branch = moment.op if moment.op.type == "If" else moment.op.inputs[0].op
        run_independently(branch)
        return moment


def _traced(stages: Callable[..., Any], batches: ReplicaBatches, *numbers: tf.Tensor) -> Any:
    """Trace `stages` as a function that takes the handles of any such batches in their place."""

    def step(handles: Sequence[tf.Tensor], *numbers: tf.Tensor) -> Any:
        return stages(batches.of(handles), *numbers)

    return tf.function(step, autograph=False).get_concrete_function(batches.handles, *numbers)


def on_host(number: float, dtype: type[np.generic]) -> tf.Tensor:
    """Make a constant on the host. On a GPU, making it would wait for the step before."""
    with tf.device(HOST):
        # An array is used, since TensorFlow keeps every tensor that it makes of a Python number.
        return tf.constant(np.array(number, dtype))
