"""Update the weights, which is the last stage of a step.

Keras's optimizers cannot serve: under a strategy they always sum the gradients themselves.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfdist.spec.run_spec import RunSpec

# These are Keras's defaults.
ADAM_BETA_2 = 0.999
ADAM_EPSILON = 1e-7


class Optimizer(ABC):
    """An Optimizer keeps its state by name in `variables`. Build it in the strategy's scope."""

    def __init__(self, weights: Sequence[tf.Variable], spec: RunSpec) -> None:
        self.variables: dict[str, tf.Variable] = {}
        self._weights = weights
        self._spec = spec

    def apply(
        self, gradients: Sequence[tf.Tensor], rate: Any, enabled: tf.Tensor | None = None
    ) -> list[tf.Operation]:
        """Update one replica from summed gradients, or change nothing if `enabled` is false."""
        directions = [
            _unless_skipped(enabled, direction(self._spec, weight, gradient), 0.0)
            for weight, gradient in zip(self._weights, gradients, strict=True)
        ]
        return self._update(directions, _unless_skipped(enabled, rate, 0.0), enabled)

    @abstractmethod
    def _update(
        self, directions: Sequence[tf.Tensor], rate: tf.Tensor, enabled: tf.Tensor | None
    ) -> list[tf.Operation]: ...

    def _slots(self, name: str) -> list[tf.Variable]:
        slots = [tf.Variable(tf.zeros(weight.shape), trainable=False) for weight in self._weights]
        self.variables |= {f"{name}/{index}": slot for index, slot in enumerate(slots)}
        return slots


class MomentumSGD(Optimizer):
    """SGD computes velocity = momentum * velocity + gradient, then weight -= rate * velocity.

    The rate stays outside the velocity, so a change of rate needs no momentum correction.
    """

    def __init__(self, weights: Sequence[tf.Variable], spec: RunSpec) -> None:
        super().__init__(weights, spec)
        self._velocities = self._slots("velocity")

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
            )
            for weight, velocity, direction in zip(
                self._weights, self._velocities, directions, strict=True
            )
        ]


class Adam(Optimizer):
    """This is Adam as Keras computes it. Weight decay joins the gradient, so it is not AdamW."""

    def __init__(self, weights: Sequence[tf.Variable], spec: RunSpec) -> None:
        super().__init__(weights, spec)
        self._means, self._squares = self._slots("mean"), self._slots("square")
        self._updates = self.variables["updates"] = tf.Variable(0.0, trainable=False)

    def _update(
        self, directions: Sequence[tf.Tensor], rate: tf.Tensor, enabled: tf.Tensor | None
    ) -> list[tf.Operation]:
        count = self._updates + 1
        shared = {"lr": rate, "epsilon": tf.constant(ADAM_EPSILON)}
        for name, beta in (("beta1", self._spec.momentum), ("beta2", ADAM_BETA_2)):
            shared[name] = _unless_skipped(enabled, beta, 1.0)
            shared[f"{name}_power"] = tf.pow(beta, count)
        self._updates.assign(_unless_skipped(enabled, count, count - 1))
        return [
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=mean.handle, v=square.handle, grad=direction, **shared
            )
            for weight, mean, square, direction in zip(
                self._weights, self._means, self._squares, directions, strict=True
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


def is_kernel(weight: tf.Variable | tf.Tensor) -> bool:
    return len(weight.shape) > 1


def _unless_skipped(enabled: tf.Tensor | None, value: Any, neutral: Any) -> tf.Tensor:
    """Return `value`, or `neutral` if the update is skipped.

    This avoids a branch, whose condition a GPU would have to send to the host.
    """
    return tf.convert_to_tensor(value) if enabled is None else tf.where(enabled, value, neutral)
