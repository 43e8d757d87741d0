"""Layers that Keras lacks. `in_stock_parts` writes each one out for `export.plain_model`."""

from typing import Any

import keras
import tensorflow as tf

from tfdist.models.keras_internals import next_dropout_seed


class LocalResponseNorm(keras.layers.Layer):
    """Krizhevsky et al.'s x / (k + alpha * sum of squares over five channels) ** 0.75."""

    RADIUS = 2
    BETA = 0.75

    def __init__(self, k: float, alpha: float, **options: Any) -> None:
        super().__init__(**options)
        self.k = k
        self.alpha = alpha

    def call(self, x: tf.Tensor) -> tf.Tensor:
        y = tf.nn.local_response_normalization(
            tf.cast(x, tf.float32), self.RADIUS, self.k, self.alpha, self.BETA
        )
        return tf.cast(y, x.dtype)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def in_stock_parts(self, x: keras.KerasTensor) -> keras.KerasTensor:
        margins = [(0, 0), (0, 0), (0, 0), (self.RADIUS, self.RADIUS)]
        squares = keras.ops.pad(keras.ops.square(x), margins)
        shifted = [squares[:, :, :, i : i + x.shape[-1]] for i in range(2 * self.RADIUS + 1)]
        total = keras.layers.Add(name=f"{self.name}_sum")(shifted)
        scale = keras.layers.Rescaling(self.alpha, self.k, name=f"{self.name}_scale")(total)
        return x * keras.ops.power(scale, -self.BETA)


def replica_offset(rank: int, dtype: tf.DType) -> tf.Tensor:
    """What to add to a seed to make it this replica's own. Its second number counts the calls.

    The worker's `rank` is the replica's number where tf.distribute does not know it: under Horovod.
    """
    replica = rank
    if tf.distribute.has_strategy() and (context := tf.distribute.get_replica_context()):
        replica = context.replica_id_in_sync_group
    return tf.cast(tf.stack([replica, 0]), dtype)


class ReplicaDropout(keras.layers.Dropout):
    """Dropout with a mask of its own on every replica.

    Replicas share the stock layer's random state, so they would all drop the same units.
    """

    rank = 0
    """The worker's."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return inputs
        seed = next_dropout_seed(self)
        seed += replica_offset(self.rank, seed.dtype)
        return tf.nn.experimental.stateless_dropout(inputs, self.rate, seed)

    def in_stock_parts(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return keras.layers.Dropout(self.rate, name=self.name)(x)
