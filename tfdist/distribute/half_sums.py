"""Sum gradients in fp16 without losing small ones or overflowing on large ones.

A replica's share of a gradient shrinks as devices are added, and fp16 has no number under 6e-8. A
fixed factor would only trade that for overflow. So the replicas agree on a factor for each tensor
and step, which brings its sum near the top of fp16's range.
"""

import math
from collections.abc import Callable

import tensorflow as tf

# A sum under 2 to this power leaves room for rounding below fp16's largest number, 65,504.
_TOP_EXPONENT = 14.0
# The factor and its inverse must be normal numbers in fp32.
_MOST_EXPONENT = 100.0
# Machines round a logarithm differently, and must still choose the same factor.
_MARGIN = 1e-9


def largest_size(share: tf.Tensor) -> tf.Tensor:
    """Return the largest absolute value. Its sum over the replicas bounds every partial sum."""
    return tf.cast(tf.reduce_max(tf.abs(share)), tf.float32)


def sum_in_fp16(
    share: tf.Tensor, bound: tf.Tensor, add_up: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """Sum `share` through `add_up`. `bound` is the sum of every replica's `largest_size`."""
    exponent = _TOP_EXPONENT - tf.math.log(tf.cast(bound, tf.float64)) / math.log(2)
    exponent = tf.clip_by_value(tf.floor(exponent + _MARGIN), -_MOST_EXPONENT, _MOST_EXPONENT)
    # A power of two changes no digit. An infinite gradient stays so, for loss scaling to see.
    factor = tf.cast(tf.exp(exponent * math.log(2)), tf.float32)
    total = add_up(tf.cast(tf.cast(share, tf.float32) * factor, tf.float16))
    return tf.cast(tf.cast(total, tf.float32) / factor, share.dtype)
