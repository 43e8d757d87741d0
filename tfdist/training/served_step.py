"""Take training steps asynchronously, against weights that are kept on servers.

A step is one update from each of as many batches as there are workers, by whichever are free. Each
update has its batch's mean gradient and that share of the rate, so a step moves the weights as far
as a synchronous one would.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.distribute.parameter_server import ParameterServer
from tfdist.distribute.strategy import HOST
from tfdist.training.gradients import Gradients
from tfdist.training.loss_scale import LossScale
from tfdist.training.optimizer import Optimizer
from tfdist.training.replica_batches import ReplicaBatches
from tfdist.training.step import TrainStep, on_host
from tfdist.training.step_state import StepState
from tfdist.worker.pausing import Arrays

MOST_STEPS_STALE = 64
"""A gradient that is staler than this many steps is counted as that stale."""


class Servers:
    """On the chief, this holds what the servers do: the weights in shards, and their optimizers."""

    def __init__(self, strategy: ParameterServer, optimizer: Optimizer, bins: int) -> None:
        self.shards = strategy.new_shards(sum(_sizes(optimizer.variables)))
        self.optimizers = list(map(optimizer.for_shard, self.shards))
        with tf.device(self.shards[0].device):
            self.updates = tf.Variable(0, dtype=tf.int64)
            self.staleness = tf.Variable(tf.zeros(bins, tf.int64))
        self._strategy = strategy

    def step(self, rate: Any, *, may_skip: bool) -> None:
        """Read the weights, have the worker differentiate, and update them."""
        seen = self.updates.read_value()
        with tf.control_dependencies([seen]):
            weights = [shard.read_value() for shard in self.shards]
        usable, direction = self._strategy.on_worker(tf.concat(weights, 0))
        directions = tf.split(direction, _sizes(self.shards))
        done = []
        for shard, optimizer, one in zip(self.shards, self.optimizers, directions, strict=True):
            with tf.device(shard.device):
                done += optimizer.update([one], rate, usable > 0 if may_skip else None)
        with tf.device(self.updates.device), tf.control_dependencies(done):
            # This op reads and adds at once, so no two updates get the same number.
            count = tf.raw_ops.ResourceCountUpTo
            missed = count(resource=self.updates.handle, limit=tf.int64.max, T=tf.int64) - seen
            (bins,) = self.staleness.shape
            self.staleness.assign_add(
                tf.one_hot(tf.minimum(missed, bins - 1), bins, dtype=tf.int64)
            )


class ServedState(StepState):
    """The chief's variables stand for the servers' between steps, so checkpoints are as usual."""

    def __init__(
        self,
        strategy: ParameterServer,
        model: keras.Model,
        optimizer: Optimizer,
        loss_scale: LossScale | None,
    ) -> None:
        super().__init__(strategy, model, optimizer, loss_scale)
        bins = MOST_STEPS_STALE * strategy.workers
        with tf.device(HOST):
            self._staleness = tf.Variable(tf.zeros(bins, tf.int64), trainable=False)
        self._whole = {**self._whole, "staleness": self._staleness}
        self._optimizer = optimizer
        self.servers = None if strategy.rank else Servers(strategy, optimizer, bins)

    def staleness(self) -> list[int]:
        """On the chief, count the updates by how many others came between their read and them."""
        counts = self.servers.staleness.numpy() if self.servers else np.zeros(1, int)
        return list(map(int, np.trim_zeros(counts, "b")))

    def publish(self) -> None:
        if self.servers:
            _copy(self.servers.shards, self._optimizer.variables)
        self._strategy.broadcast(self._optimizer.variables)
        super().publish()

    def snapshot(self) -> Arrays:
        if servers := self.servers:
            for name, variables in self._optimizer.slots.items():
                _copy([one.slots[name][0] for one in servers.optimizers], variables)
            for name, counter in self._optimizer.counters.items():
                _copy([servers.optimizers[0].counters[name]], [counter])
            _copy([servers.staleness], [self._staleness])
        return super().snapshot()

    def fill_store(self) -> None:
        if not (servers := self.servers):
            return
        _copy(self._optimizer.variables, servers.shards)
        for name, variables in self._optimizer.slots.items():
            _copy(variables, [one.slots[name][0] for one in servers.optimizers])
        for name, counter in self._optimizer.counters.items():
            for optimizer in servers.optimizers:
                _copy([counter], [optimizer.counters[name]])
        _copy([self._staleness], [servers.staleness])


class ServedStep(TrainStep):
    """Every worker calls a ServedStep as it would a TrainStep, and the chief's calls queue work."""

    state: ServedState
    _strategy: ParameterServer
    _state_type = ServedState

    def __init__(
        self, strategy: ParameterServer, gradients: Gradients, optimizer: Optimizer, **options: Any
    ) -> None:
        super().__init__(strategy, gradients, optimizer, **options)
        self._batches: ReplicaBatches | None = None
        self._error: Exception | None = None
        self._stage: Any = None
        self._directions = tf.function(
            self._directions_of, jit_compile=self.weights.compiled, autograph=False
        )
        strategy.stage = self._serve

    def trace(self, batches: ReplicaBatches) -> tf.Graph:
        variables = self.weights.variables

        def stage(handles: Sequence[tf.Tensor], weights: tf.Tensor) -> tuple[tf.Tensor, ...]:
            with self._strategy.scope():
                parts = tf.split(weights, _sizes(variables))
                for variable, part in zip(variables, parts, strict=True):
                    value = tf.reshape(part, variable.shape)
                    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)
                usable, flat = self._directions(*self._gradient_stage(batches.of(handles)))
            with tf.device(HOST):
                return tf.identity(usable), tf.identity(flat)

        function = tf.function(stage, autograph=False)
        self._stage = function.get_concrete_function(
            batches.handles, tf.TensorSpec([sum(_sizes(variables))])
        )
        self._rate_tensor = on_host(self._rate, np.float32)
        if servers := self.state.servers:
            self._step = self._traced_on(servers)
        return self._stage.graph

    def compile(self, batches: ReplicaBatches) -> None:
        # The coordinator might give a worker none of the first steps.
        self.without_all_reduce(batches)(batches)
        self(batches)

    def __call__(self, batches: ReplicaBatches) -> None:
        strategy = self._strategy
        if batches is not self._batches:
            strategy.drain()
            self._batches = batches
            strategy.barrier()
        rate = (self._rate_tensor,) if self._rate_varies else ()
        for _ in range(0 if strategy.rank else strategy.workers):
            strategy.schedule(self._step, *rate)

    def without_all_reduce(self, batches: ReplicaBatches) -> Callable[[Any], None]:
        """Return the step with nothing read from the servers or sent to them."""
        with tf.device(HOST):
            weights = tf.constant(_flat(self.weights.variables))
        return lambda batches: self._stage(batches.handles, weights)

    def finish(self) -> list[float]:
        strategy = self._strategy
        strategy.drain()
        if self._error:
            raise self._error
        if scale := self.loss_scale:  # The chief keeps the count, since it alone is saved.
            skipped = int(strategy.gather([scale.skipped.numpy()]).sum())
            scale.skipped.assign(0 if strategy.rank else skipped)
        return super().finish()

    def _traced_on(self, servers: Servers) -> Any:
        def step(rate: Any = self._rate) -> None:
            servers.step(rate / self._strategy.workers, may_skip=bool(self.loss_scale))

        rate = (tf.TensorSpec(()),) if self._rate_varies else ()
        return tf.function(step, autograph=False).get_concrete_function(*rate)

    def _directions_of(
        self, measures: tf.Tensor, packs: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return whether the gradients are usable, and what the servers' optimizer is to follow."""
        gradients, finite = self.weights.unpack(packs), None
        if self.loss_scale:
            gradients, finite = self.loss_scale.unscale(gradients)
        # They were divided by the global batch.
        means = [gradient * self._strategy.workers for gradient in gradients]
        self._totals.assign_add(tf.cast(measures, tf.float64))
        directions = self._optimizer.directions(means, finite)
        flat = tf.concat([tf.reshape(one, [-1]) for one in directions], 0)
        return tf.constant(1.0) if finite is None else tf.cast(finite, tf.float32), flat

    def _serve(self, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Run the gradient stage for the coordinator, in a thread of this worker's gRPC server."""
        assert self._batches
        if not self._error:
            try:
                usable, direction = self._stage(self._batches.handles, weights)
                return usable, direction
            except Exception as error:
                # `finish` raises it in this worker, whose log and failure then name the cause.
                self._error = error
        with tf.device(HOST):
            return tf.zeros(()), tf.zeros_like(weights)


def _sizes(variables: Sequence[tf.Variable]) -> list[int]:
    return [math.prod(variable.shape) for variable in variables]


def _flat(variables: Sequence[tf.Variable]) -> NDArray[Any]:
    return np.concatenate([variable.numpy() for variable in variables], axis=None)


def _copy(sources: Sequence[tf.Variable], targets: Sequence[tf.Variable]) -> None:
    """Copy one vector between two ways of cutting it up."""
    parts = np.split(_flat(sources), np.cumsum(_sizes(targets))[:-1])
    for target, part in zip(targets, parts, strict=True):
        target.assign(part.reshape(target.shape))
