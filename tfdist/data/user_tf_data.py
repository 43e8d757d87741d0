"""Read a user's tf.data dataset once, into arrays that any replica can index."""

from typing import Any

import numpy as np
import psutil
import tensorflow as tf

from tfdist.data.tensorflow_internals import ends_in_batches
from tfdist.util.errors import InputError

_BATCH = 256
# Joining the batches takes a second copy, and every worker holds one more.
SHARE_OF_MEMORY = 0.25
_PAD = "Use --trainer fit, or tokenise text and pad every example to one shape."


def drain(name: str, dataset: tf.data.Dataset) -> Any:
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string for spec in specs):
        raise InputError(f"{name} gives text, or ragged or sparse tensors.", _PAD)
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        fix = "Use --trainer fit, or leave out repeat(), or add take()."
        raise InputError(f"{name} gives an endless dataset.", fix)
    options = tf.data.Options()
    options.deterministic = True
    batched = dataset if is_batched(dataset) else dataset.batch(_BATCH)
    limit, size, batches = SHARE_OF_MEMORY * psutil.virtual_memory().total, 0, []
    for batch in batched.with_options(options):
        batches.append([tensor.numpy() for tensor in tf.nest.flatten(batch)])
        if (size := size + sum(array.nbytes for array in batches[-1])) > limit:
            raise InputError(
                f"{name} gives more than {limit / 2**30:.1f} GiB, a quarter of this machine's "
                "memory, and it has to be held whole.",
                "Use --trainer fit, which streams it, or take() for a part of it.",
            )
    if not batches:
        raise InputError(f"{name} gives an empty dataset.", "Check its filters and --data-dir.")
    columns = list(zip(*batches, strict=True))
    if any(len({array.shape[1:] for array in column}) > 1 for column in columns):
        raise InputError(f"{name} gives examples of different shapes.", _PAD)
    return tf.nest.pack_sequence_as(dataset.element_spec, list(map(np.concatenate, columns)))


def is_batched(dataset: tf.data.Dataset) -> bool:
    """Tell from its stages and shapes whether each element is a batch."""
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    if any(shape.rank == 0 for shape in shapes):
        return False
    # With drop_remainder, shapes alone cannot tell a batch from an example.
    if (batched := ends_in_batches(dataset)) is not None:
        return batched
    return all(shape.rank and shape[0] is None for shape in shapes)
