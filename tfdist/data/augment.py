"""Augment whole batches, driven by the random draws that the stream supplies."""

import math

import numpy as np
import tensorflow as tf

from tfdist.data.draws import (
    AREA,
    AREAS,
    ASPECT,
    ATTEMPTS,
    CENTRAL_SHARE,
    CUTOUT,
    FLIP,
    MAX_ASPECT,
    PADDING,
    POSITION,
)


def flipped(draws: tf.Tensor) -> tf.Tensor:
    return draws[:, FLIP] >= 0.5


def crop_and_flip(images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Pad the images with black, crop them back to size and mirror half of them."""
    _, height, width, _ = images.shape
    # TensorFlow would compute int32 on the host, even for images on a GPU.
    offsets = tf.cast(draws[:, POSITION] * (2 * PADDING + 1), tf.int64)
    rows = offsets[:, :1] + tf.range(height, dtype=tf.int64)
    forward = tf.range(width, dtype=tf.int64)
    columns = offsets[:, 1:] + tf.where(flipped(draws)[:, None], width - 1 - forward, forward)
    padded = tf.pad(images, [[0, 0], [PADDING, PADDING], [PADDING, PADDING], [0, 0]])
    cropped = tf.gather(padded, rows, axis=1, batch_dims=1)
    return tf.ensure_shape(tf.gather(cropped, columns, axis=2, batch_dims=1), images.shape)


def cut_out(images: tf.Tensor, draws: tf.Tensor, side: int) -> tf.Tensor:
    """Zero a square around a pixel chosen uniformly. What falls outside the image is lost."""
    _, height, width, _ = images.shape
    corners = tf.floor(draws[:, CUTOUT] * [height, width]) - side // 2

    def inside(axis: int, size: int) -> tf.Tensor:
        distances = tf.range(size, dtype=tf.float32) - corners[:, axis, None]
        return (distances >= 0) & (distances < side)

    square = inside(0, height)[:, :, None, None] & inside(1, width)[:, None, :, None]
    return tf.where(square, 0.0, images)


def random_boxes(sizes: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Return a (top, left, height, width) box per image, of the first random shape that fits."""
    sizes = tf.cast(sizes, tf.float32)
    share = AREAS[0] + draws[:, AREA] * (AREAS[1] - AREAS[0])
    area = share * tf.reduce_prod(sizes, axis=1, keepdims=True)
    aspect = tf.exp((2 * draws[:, ASPECT] - 1) * math.log(MAX_ASPECT))
    attempts = tf.maximum(tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect], 2))), 1)
    # A very long image may fit none of them, and then gives the largest shape that is allowed.
    largest = tf.minimum(sizes, tf.round(sizes[:, ::-1] * MAX_ASPECT))
    attempts = tf.concat([attempts, largest[:, None]], 1)
    fits = tf.cast(tf.reduce_all(attempts <= sizes[:, None], axis=2), tf.float32)
    first = tf.argmax(fits * tf.range(ATTEMPTS + 1, 0, -1, dtype=tf.float32), axis=1)
    shapes = tf.gather(attempts, first, batch_dims=1)
    corners = tf.floor(draws[:, POSITION] * (sizes - shapes + 1))
    return tf.concat([corners, shapes], 1)


def central_boxes(sizes: tf.Tensor, target: tuple[int, int], share: float) -> tf.Tensor:
    """Return the largest central boxes with the proportions of `target`, shrunk to `share`."""
    sizes = tf.cast(sizes, tf.float32)
    scale = share * tf.reduce_min(sizes / target, axis=1, keepdims=True)
    shapes = tf.maximum(tf.round(scale * target), 1)
    return tf.concat([(sizes - shapes) // 2, shapes], 1)


def resized_crop(images: tf.Tensor, draws: tf.Tensor | None, target: tuple[int, int]) -> tf.Tensor:
    """Resize a random box of each image, mirrored or not, or without `draws` the central box.

    The images must all have one size.
    """
    batch, height, width, _ = images.shape
    sizes = tf.tile([[float(height), float(width)]], [batch, 1])
    if draws is None:
        boxes = central_boxes(sizes, target, CENTRAL_SHARE)
    else:
        boxes = random_boxes(sizes, draws)
    ends = tf.concat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:] - 1], 1)
    # A sample that rounding puts just outside the image would come out as zero.
    ends = tf.clip_by_value(ends / ([max(height - 1, 1), max(width - 1, 1)] * 2), 1e-6, 1 - 1e-6)
    if draws is not None:
        mirrored = tf.gather(ends, np.array([0, 3, 2, 1], np.int64), axis=1)
        ends = tf.where(flipped(draws)[:, None], mirrored, ends)
    # On a GPU, crop_and_resize waits for a bounds check to reach the host. On a CPU it is faster.
    if tf.DeviceSpec.from_string(ends.device).device_type == "GPU":
        return warp_boxes(images, ends, target)
    return tf.image.crop_and_resize(images, ends, tf.range(batch), target)


def warp_boxes(images: tf.Tensor, ends: tf.Tensor, target: tuple[int, int]) -> tf.Tensor:
    """Compute `tf.image.crop_and_resize` of one box inside each image, as an affine warp."""
    # The warp's eight coefficients are linear in a box's ends.
    coefficients = np.zeros((4, 8), np.float32)
    for axis, (stride, offset) in enumerate([(4, 5), (0, 2)]):
        last, gaps = images.shape[axis + 1] - 1, target[axis] - 1
        if gaps:
            coefficients[axis::2, stride] = -last / gaps, last / gaps
            coefficients[axis, offset] = last
        else:  # A single sample lies in the middle.
            coefficients[axis::2, offset] = last / 2
    # The later version of this op copies its fill value to the host.
    warped = tf.raw_ops.ImageProjectiveTransformV2(
        images=images,
        # A matrix product would be rounded to TF32.
        transforms=tf.reduce_sum(ends[:, :, None] * coefficients, axis=1),
        output_shape=target,
        interpolation="BILINEAR",
        fill_mode="NEAREST",
    )
    return tf.ensure_shape(warped, (images.shape[0], *target, images.shape[3]))
