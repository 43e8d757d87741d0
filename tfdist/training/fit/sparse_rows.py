"""Merge the rows of a sparse gradient as one device would have them.

Keras's optimizers square and clip each row by itself, even where two have the same index. A lookup
for each example has its own rows, so the replicas' rows are simply joined. A lookup for the whole
batch, such as a position embedding, is made once by each replica, and those rows must be added up.
"""

import tensorflow as tf

from tfdist.training.fit.lineage import ancestors

_SHAPE_OPS = ("Shape", "ShapeN", "Size")


def is_for_whole_batch(gradient: tf.IndexedSlices, examples: int | None) -> bool:
    """Tell from a trace on `examples` whether the rows were looked up once for all of them."""
    if not tf.is_symbolic_tensor(gradient.indices):
        return False
    last = gradient.indices.op
    looked_up = last.inputs[0].shape if last.type == "Reshape" else tf.TensorShape(())
    if (looked_up.rank or 0) > 1 and looked_up[0] in (examples, None) and examples != 1:
        return False
    behind = ancestors([gradient.indices], lambda operation: operation.type in _SHAPE_OPS)
    return all(operation.type != "Placeholder" for operation in behind)


def with_places(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """Put each row's place in the lookup into its index, so that `merged` can pair the rows."""
    rows, places = _count_rows(gradient), tf.range(tf.size(gradient.indices, tf.int64))
    indices = places * rows + tf.cast(gradient.indices, tf.int64)
    return tf.IndexedSlices(gradient.values, indices, gradient.dense_shape)


def merged(joined: tf.IndexedSlices) -> tf.IndexedSlices:
    indices, groups = tf.unique(joined.indices)
    values = tf.math.unsorted_segment_sum(joined.values, groups, tf.size(indices))
    return tf.IndexedSlices(values, indices % _count_rows(joined), joined.dense_shape)


def _count_rows(gradient: tf.IndexedSlices) -> tf.Tensor:
    return tf.cast(gradient.dense_shape[0], tf.int64)
