"""Count, cut, join, compare and send batches, which are nests of tensors of any kind."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfdist.util.errors import InputError

Batch = Any


def _has_examples(leaf: Any) -> bool:
    return leaf is not None and leaf.shape.rank != 0


def _length(leaf: Any) -> Any:
    if isinstance(leaf, tf.RaggedTensor):
        return leaf.nrows(tf.int64)
    return tf.shape(leaf, tf.int64)[0]


def traced_size(batch: Batch) -> tf.Tensor:
    return _length(next(filter(_has_examples, tf.nest.flatten(batch))))


def static_size(batch: Batch) -> int | None:
    return next((leaf.shape[0] for leaf in filter(_has_examples, tf.nest.flatten(batch))), None)


def sizes(batch: Batch) -> set[int]:
    """Return the first dimension of each part. In a proper batch they are all the same."""
    leaves = filter(_has_examples, tf.nest.flatten(batch))
    return {leaf.shape[0] or int(_length(leaf)) for leaf in leaves}


def size(batch: Batch) -> int:
    found = sizes(batch)
    if len(found) != 1:
        raise InputError(
            "a batch cannot be split across replicas, as its parts do not share a first dimension"
            f": their shapes are {[tuple(x.shape) for x in _tensors(batch)]}.",
            "Batch the input, so that every part has one row for each example.",
        )
    return found.pop()


def cut(batch: Batch, start: Any, stop: Any) -> Batch:
    def cut_leaf(leaf: Any) -> Any:
        if not _has_examples(leaf):
            return leaf
        if not isinstance(leaf, tf.SparseTensor):
            return leaf[start:stop]
        first = tf.one_hot(0, leaf.shape.rank, dtype=tf.int64)
        extent = leaf.dense_shape * (1 - first) + first * tf.cast(stop - start, tf.int64)
        return tf.sparse.slice(leaf, first * tf.cast(start, tf.int64), extent)

    return tf.nest.map_structure(cut_leaf, batch)


def _join(batches: Sequence[Batch]) -> Batch:
    def join_leaves(*leaves: Any) -> Any:
        if not _has_examples(leaves[0]):
            return leaves[0]
        if isinstance(leaves[0], tf.SparseTensor):
            return tf.sparse.concat(0, list(leaves), expand_nonconcat_dims=True)
        if isinstance(leaves[0], tf.Tensor) and len({tuple(x.shape[1:]) for x in leaves}) > 1:
            raise InputError(
                "the input's batches cannot be joined into larger ones, as their shapes differ"
                f": {', '.join(str(tuple(leaf.shape)) for leaf in leaves[:4])}.",
                "Leave out the batch flag, and set the batch in the program itself.",
            )
        return tf.concat(leaves, 0)

    return batches[0] if len(batches) == 1 else tf.nest.map_structure(join_leaves, *batches)


def rescaled(batches: Iterator[Batch], ratio: float) -> Iterator[Batch]:
    """Yield the same examples in batches that are `ratio` times as large as the first."""
    held: list[Batch] = []
    count = wanted = 0
    for batch in batches:
        wanted = wanted or max(1, round(size(batch) * ratio))
        held.append(batch)
        count += size(batch)
        while count >= wanted:
            count -= wanted
            last = held.pop()
            needed = size(last) - count
            yield _join([*held, cut(last, 0, needed) if count else last])
            held = [cut(last, needed, needed + count)] if count else []
    if held:
        yield _join(held)


def without_optionals(nest: Any) -> Any:
    """Put None back where Keras has stood an empty Optional in for it, in a batch or its spec."""
    absent = (tf.experimental.Optional, tf.OptionalSpec, type(tf.type_spec_from_value(None)))
    return tf.nest.map_structure(lambda leaf: None if isinstance(leaf, absent) else leaf, nest)


def _tensors(nest: Any) -> list[Any]:
    return [leaf for leaf in tf.nest.flatten(nest, expand_composites=True) if leaf is not None]


def fingerprint(nest: Any) -> int:
    """Return a hash of the values that a float64 holds exactly, so that it can be gathered."""
    hashed = hashlib.sha256()
    for tensor in filter(lambda tensor: tensor.shape.num_elements(), _tensors(nest)):
        hashed.update(tf.fingerprint(tf.reshape(tensor, (1, -1))).numpy().tobytes())
    return int.from_bytes(hashed.digest()[:6])


def encode(batches: Sequence[Batch]) -> bytes:
    parts = [tf.io.serialize_tensor(tensor) for tensor in _tensors(batches)]
    return bytes(tf.io.serialize_tensor(tf.stack(parts)).numpy()) if parts else b""


def decode(message: bytes, spec: Any) -> list[Batch]:
    """Return the batches that `encode` was given. Each is like `spec`."""
    if not message:
        return []
    parts, leaves = iter(tf.io.parse_tensor(message, tf.string)), _tensors(spec)
    batches = []
    while tensors := [
        tf.io.parse_tensor(part, leaf.dtype) for leaf, part in zip(leaves, parts, strict=False)
    ]:
        found = iter(tensors)
        slots = tf.nest.flatten(spec, expand_composites=True)
        flat = [None if slot is None else next(found) for slot in slots]
        batches.append(tf.nest.pack_sequence_as(spec, flat, expand_composites=True))
    return batches
