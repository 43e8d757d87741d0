"""Define the layers that Keras lacks.

Each one's `in_stock_parts` writes it out in stock layers, for `plain_model`.
"""

from typing import Any

import keras
import tensorflow as tf

from tfdist.models.keras_internals import next_dropout_seed


class LocalResponseNorm(keras.layers.Layer):
    """This is Krizhevsky et al.'s x / (k + alpha * sum of squares over five channels) ** 0.75."""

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
    """Return what to add to a seed so that this replica draws other numbers than the rest.

    The second number is 0, since that part of a seed counts the calls. Outside a tf.distribute
    strategy, the worker's `rank` is the replica's number.
    """
    replica = rank
    if tf.distribute.has_strategy() and (context := tf.distribute.get_replica_context()):
        replica = context.replica_id_in_sync_group
    return tf.cast(tf.stack([replica, 0]), dtype)


class ReplicaDropout(keras.layers.Dropout):
    """This dropout layer draws a different mask on every replica.

    Replicas share the stock layer's random state, so they would all drop the same units.
    """

    rank = 0
    """This is the worker's rank, which `build_model` sets."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return inputs
        seed = next_dropout_seed(self)
        seed += replica_offset(self.rank, seed.dtype)
        return tf.nn.experimental.stateless_dropout(inputs, self.rate, seed)

    def in_stock_parts(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return keras.layers.Dropout(self.rate, name=self.name)(x)


class PaddedShortcut(keras.layers.Layer):
    """This is He et al.'s shortcut A. It keeps every second pixel, and adds channels of zeros."""

    strides = (2, 2)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return _double_channels(x[:, ::2, ::2])

    def in_stock_parts(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return _double_channels(keras.layers.MaxPooling2D(1, self.strides, name=self.name)(x))


def _double_channels(x: tf.Tensor) -> tf.Tensor:
    half = x.shape[-1] // 2
    return keras.ops.pad(x, [(0, 0), (0, 0), (0, 0), (half, half)])
