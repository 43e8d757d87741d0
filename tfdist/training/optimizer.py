"""Update the weights, which is the last stage of a step.

Keras's optimizers cannot serve: under a strategy they always sum the gradients themselves.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import tensorflow as tf

from tfdist.distribute.weight_store import ON_REPLICAS, WeightStore
from tfdist.spec.options.recipe import ADAM_BETA_2, ADAM_EPSILON
from tfdist.spec.run_spec import RunSpec
from tfdist.training.trained_weights import SeparateWeights, TrainedWeights


class Optimizer(ABC):
    """An Optimizer keeps its state in `slots` and `counters`. Build it in the strategy's scope."""

    def __init__(
        self, weights: TrainedWeights, spec: RunSpec, store: WeightStore = ON_REPLICAS
    ) -> None:
        self.weights = weights
        self.variables = list(map(store.keep, weights.variables))
        """It updates these."""
        self.slots: dict[str, list[tf.Variable]] = {}
        """Each slot has a variable for each of `variables`."""
        self.counters: dict[str, tf.Variable] = {}
        self._spec = spec
        with store.scope():
            self._build()

    @abstractmethod
    def _build(self) -> None: ...

    def apply(
        self, gradients: Sequence[tf.Tensor], rate: Any, enabled: tf.Tensor | None = None
    ) -> list[tf.Operation]:
        """Update one replica from summed gradients, or change nothing if `enabled` is false."""
        return self.update(self.directions(gradients, enabled), rate, enabled)

    def directions(
        self, gradients: Sequence[tf.Tensor], enabled: tf.Tensor | None
    ) -> list[tf.Tensor]:
        """Do the part of `apply` that must tell the model's weights apart."""
        rule = partial(direction, self._spec)
        if _tells_weights_apart(self._spec):
            directions = self.weights.by_tensor(rule, self.variables, gradients)
        else:
            directions = list(map(rule, self.variables, gradients))
        return [_unless_skipped(enabled, one, 0.0) for one in directions]

    def update(
        self, directions: Sequence[tf.Tensor], rate: Any, enabled: tf.Tensor | None
    ) -> list[tf.Operation]:
        """Do the rest of `apply`, which treats every element alike."""
        return self._update(directions, _unless_skipped(enabled, rate, 0.0), enabled)

    def for_shard(self, shard: tf.Variable) -> Self:
        """Return an optimizer whose `update` serves one part of the weights, where that part is."""
        with tf.device(shard.device):
            return type(self)(SeparateWeights([shard]), self._spec)

    @abstractmethod
    def _update(
        self, directions: Sequence[tf.Tensor], rate: tf.Tensor, enabled: tf.Tensor | None
    ) -> list[tf.Operation]: ...

    def _add_slot(self, name: str) -> list[tf.Variable]:
        shapes = (variable.shape for variable in self.variables)
        self.slots[name] = [tf.Variable(tf.zeros(shape), trainable=False) for shape in shapes]
        return self.slots[name]


class MomentumSGD(Optimizer):
    """SGD computes velocity = momentum * velocity + gradient, then weight -= rate * velocity.

    The rate stays outside the velocity, so a change of rate needs no momentum correction.
    """

    def _build(self) -> None:
        self._velocities = self._add_slot("velocity")

    def _update(
        self, directions: Sequence[tf.Tensor], rate: tf.Tensor, enabled: tf.Tensor | None
    ) -> list[tf.Operation]:
        momentum = _unless_skipped(enabled, self._spec.momentum, 1.0)
        return [
            tf.raw_ops.ResourceApplyMomentum(
                var=weight.handle,
                accum=velocity.handle,
                lr=rate,
                grad=direction,
                momentum=momentum,
                use_nesterov=self._spec.nesterov,
                use_locking=self._spec.asynchronous,
            )
            for weight, velocity, direction in zip(
                self.variables, self._velocities, directions, strict=True
            )
        ]


class Adam(Optimizer):
    """This is Adam as Keras computes it. Weight decay joins the gradient, so it is not AdamW."""

    def _build(self) -> None:
        self._means, self._squares = self._add_slot("mean"), self._add_slot("square")
        self._updates = self.counters["updates"] = tf.Variable(0.0, trainable=False)

    def _update(
        self, directions: Sequence[tf.Tensor], rate: tf.Tensor, enabled: tf.Tensor | None
    ) -> list[tf.Operation]:
        count = self._updates + 1
        shared = {"lr": rate, "epsilon": tf.constant(ADAM_EPSILON)}
        shared["use_locking"] = self._spec.asynchronous
        for name, beta in (("beta1", self._spec.momentum), ("beta2", ADAM_BETA_2)):
            shared[name] = _unless_skipped(enabled, beta, 1.0)
            shared[f"{name}_power"] = tf.pow(beta, count)
        self._updates.assign(_unless_skipped(enabled, count, count - 1))
        return [
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=mean.handle, v=square.handle, grad=direction, **shared
            )
            for weight, mean, square, direction in zip(
                self.variables, self._means, self._squares, directions, strict=True
            )
        ]


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": MomentumSGD, "lars": MomentumSGD, "adam": Adam}


def direction(spec: RunSpec, weight: tf.Variable | tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    """Return the gradient with its weight decay, scaled as LARS does if that is the optimizer.

    LARS (You, Gitman and Ginsburg, 2017) scales each kernel's gradient to the kernel's norm.
    Biases and batch norm take plain SGD steps, since they start at or near zero.
    """
    decays = spec.weight_decay and (spec.weight_decay_on == "all" or is_kernel(weight))
    decayed = gradient + spec.weight_decay * weight if decays else gradient
    if spec.optimizer != "lars" or not is_kernel(weight):
        return decayed
    size, slope = (tf.sqrt(2 * tf.nn.l2_loss(part)) for part in (weight, gradient))
    slope += spec.weight_decay * size
    return decayed * tf.where((size > 0) & (slope > 0), spec.lars_trust * size / slope, 1.0)


def _tells_weights_apart(spec: RunSpec) -> bool:
    """Say whether `direction` needs the model's weights one by one, and not joined together."""
    return spec.optimizer == "lars" or bool(spec.weight_decay and spec.weight_decay_on != "all")


def is_kernel(weight: tf.Variable | tf.Tensor) -> bool:
    return len(weight.shape) > 1


def _unless_skipped(enabled: tf.Tensor | None, value: Any, neutral: Any) -> tf.Tensor:
    """Return `value`, or `neutral` if the update is skipped.

    This avoids a branch, whose condition a GPU would have to send to the host.
    """
    return tf.convert_to_tensor(value) if enabled is None else tf.where(enabled, value, neutral)
