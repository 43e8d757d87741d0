"""Say where a step updates the weights: on every replica, or once, on a device that serves them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import tensorflow as tf

from tfdist.data.tensorflow_internals import outside_strategies


@dataclass(frozen=True)
class WeightStore:
    """A WeightStore holds the variables that an update changes.

    With no `device`, those are the replicas' own. With one, they are single copies there, which the
    replicas fetch after each update. So all else sees a copy on each replica under any strategy.
    """

    device: str | None = None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Place the block's variables and ops in the store."""
        if self.device is None:
            yield
            return
        with outside_strategies(), tf.device(self.device):
            yield

    def keep(self, variable: tf.Variable) -> tf.Variable:
        """Return what an update is to change in place of a variable that the replicas read."""
        if self.device is None:
            return variable
        value = variable.numpy()
        with self.scope():
            return tf.Variable(value, trainable=variable.trainable)


ON_REPLICAS = WeightStore()
