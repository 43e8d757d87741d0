"""Compute convolution, subsampling and batch norm faster on CPUs than Keras's layers do."""

from collections.abc import Callable
from itertools import product

import numpy as np
import tensorflow as tf
from keras import layers


def convolve(x: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int], padding: str) -> tf.Tensor:
    """Compute `tf.nn.conv2d`, as a matrix product wherever that is faster.

    The maps are NHWC and of a static size. `padding` is "same" or "valid".
    """
    batch, height, width, channels = x.shape
    if kernel.shape[:2] == (1, 1):
        if strides != (1, 1):
            x = subsample(x, strides)
        filters = kernel.shape[-1]
        y = tf.matmul(tf.reshape(x, (-1, channels)), tf.reshape(kernel, (channels, filters)))
        return tf.reshape(y, (-1, x.shape[1], x.shape[2], filters))
    if height < kernel.shape[0] or width < kernel.shape[1]:
        # Most taps fall on padding here, and oneDNN resorts to a kernel a hundred times slower.
        return _convolve_densely(x, kernel, strides, padding)
    if batch == 1:
        # TensorFlow gives a lone image to that slow kernel too, so two cost far less than one.
        return tf.nn.conv2d(tf.concat([x, x], 0), kernel, strides, padding.upper())[:1]
    return tf.nn.conv2d(x, kernel, strides, padding.upper())


def _convolve_densely(
    x: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int], padding: str
) -> tf.Tensor:
    """Multiply each flattened map by the taps that reach it, so that padding costs nothing."""
    _, height, width, channels = x.shape
    kernel_height, kernel_width, _, filters = kernel.shape
    rows = _taps(height, kernel_height, strides[0], padding)
    columns = _taps(width, kernel_width, strides[1], padding)
    positions = product(range(kernel_height), range(kernel_width))
    taps = dict(
        zip(positions, tf.unstack(tf.reshape(kernel, (-1, channels, filters))), strict=True)
    )
    unreached = tf.zeros((channels, filters), kernel.dtype)
    flat = tf.reshape(x, (-1, height * width * channels))
    pixels = [
        tf.matmul(flat, tf.concat([taps.get(tap, unreached) for tap in product(row, column)], 0))
        for row, column in product(rows, columns)
    ]
    return tf.reshape(tf.concat(pixels, 1), (-1, len(rows), len(columns), filters))


def _taps(size: int, kernel_size: int, stride: int, padding: str) -> list[range]:
    """Return, for each output position on one axis, the tap that falls on each input position."""
    outputs = (size - (1 if padding == "same" else kernel_size)) // stride + 1
    before = max((outputs - 1) * stride + kernel_size - size, 0) // 2
    return [range(before - i * stride, before - i * stride + size) for i in range(outputs)]


def padded_shortcut(x: tf.Tensor) -> tf.Tensor:
    """Compute what the `PaddedShortcut` layer does."""
    x = subsample(x, (2, 2))
    zeros = tf.zeros_like(x[..., : x.shape[-1] // 2])
    return tf.concat([zeros, x, zeros], -1)


def subsample(x: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    """Return `x[:, ::strides[0], ::strides[1]]`.

    A strided slice and its gradient move one number at a time. Gathers copy whole pixels.
    """
    _, height, width, channels = x.shape
    kept = np.arange(height * width).reshape(height, width)[:: strides[0], :: strides[1]]
    # This says where each input pixel finds its gradient. Dropped ones point at an appended zero.
    sources = np.full(height * width, kept.size)
    sources[kept.ravel()] = range(kept.size)

    @tf.custom_gradient
    def gather(pixels: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        def gradient(dy: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.concat([dy, tf.zeros_like(dy[:, :1])], 1), sources, axis=1)

        return tf.gather(pixels, kept.ravel(), axis=1), gradient

    y = gather(tf.reshape(x, (-1, height * width, channels)))
    return tf.reshape(y, (-1, *kept.shape, channels))


def normalize(norm: layers.BatchNormalization, x: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    """Compute `norm(x + bias, training=True)` with the fused op, and update the moving statistics.

    Subtracting the batch's mean cancels the bias, so it is added to that mean and not to the map.
    """
    beta = norm.beta.value
    if bias is not None:
        beta = beta + 0 * bias  # This makes the bias's gradient zero, and not None.
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        # oneDNN reads bf16 as it is and sums in fp32, but has no gradient for fp16.
        x=x if x.dtype == tf.bfloat16 else tf.cast(x, tf.float32),
        scale=norm.gamma.value if norm.scale else tf.ones(x.shape[-1:]),
        offset=beta,
        mean=[],
        variance=[],
        epsilon=norm.epsilon,
    )
    if bias is not None:
        mean += bias
    # The op returns the unbiased variance, and Keras averages the biased one.
    count = (x.shape.num_elements() or tf.size(x, tf.int64)) // x.shape[-1]
    variance *= tf.cast(1 - 1 / count, tf.float32)
    for moving, value in ((norm.moving_mean, mean), (norm.moving_variance, variance)):
        moving.value.assign_sub((moving.value - value) * (1 - norm.momentum))
    return tf.cast(y, norm.compute_dtype)
