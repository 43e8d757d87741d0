"""Feed arrays in any structure: the user's, or ones generated to fit the user's model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.data.augment import crop_and_flip
from tfdist.data.feed import Feed, Payload
from tfdist.data.synthetic_pool import POOL_BYTES, POOL_EXAMPLES
from tfdist.spec.prepared_data import DataSummary, PreparedData, Split
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.user_facts import Example, Field


def generate_like(example: Example, count: int, split: Split) -> list[NDArray[Any]]:
    """Return noise that is the same on every worker.

    Fractions lie between 0 and 1, where every stock loss is finite.
    """
    generator = np.random.default_rng([2, split == "test"])

    def noise(field: Field) -> NDArray[Any]:
        shape = (count, *field.shape)
        values = generator.integers(field.values, size=shape) if field.values else None
        return (generator.random(shape) if values is None else values).astype(field.dtype)

    return [noise(field) for field in (*example.inputs.fields, *example.labels.fields)]


def as_batch(example: Example, tensors: Sequence[tf.Tensor]) -> tuple[Any, Any]:
    """Arrange inputs and labels as the model and the loss take them.

    Bytes become float32 in the inputs, and int64 in the labels.
    """
    count = len(example.inputs.fields)
    inputs = [tf.cast(t, tf.float32) if t.dtype == tf.uint8 else t for t in tensors[:count]]
    labels = [tf.cast(t, tf.int64) if t.dtype == tf.uint8 else t for t in tensors[count:]]
    return example.inputs.pack(inputs), example.labels.pack(labels)


class UserFeed(Feed):
    """A UserFeed holds the user's arrays on the host, and normalises them for built-in models."""

    def __init__(
        self, spec: RunSpec, summary: DataSummary, prepared: PreparedData, example: Example
    ) -> None:
        super().__init__(spec, summary)
        self._prepared = prepared
        self._example = example
        self._splits = self._on_host(prepared.load_user_arrays)

    def read(self, split: Split, indices: tf.Tensor, draws: tf.Tensor | None) -> Payload:
        indices = self._copied(indices, draws)
        first, *rest = (tf.gather(tensor, indices) for tensor in self._splits[split])
        if self.spec.needs_images:
            first = tf.reshape(first, [-1, *self.summary.shape])
            if draws is not None and self.spec.augment == "crop-flip":
                first = crop_and_flip(first, draws)
        return (first, *rest) if draws is None else (first, *rest, draws)

    def decode(self, split: Split, payload: Payload) -> tuple[Any, Any]:
        count = len(self._splits[split])
        inputs, labels = as_batch(self._example, payload[:count])
        if not self.spec.needs_images:
            return inputs, labels
        images = tf.cast(inputs, tf.float32)
        if not self.spec.has_user_model:
            images = (images - self._prepared.mean) / self._prepared.std
        draws = payload[count] if payload[count:] else None
        return self._cut_out(self._resized(images, draws), draws), labels


class GeneratedFeed(Feed):
    """A GeneratedFeed keeps a pool of noise on every device. Build it in the strategy's scope."""

    def __init__(self, spec: RunSpec, summary: DataSummary, example: Example) -> None:
        super().__init__(spec, summary)
        self._example = example
        each = sum(array.nbytes for array in generate_like(example, 1, "train"))
        self._size = min(POOL_EXAMPLES, max(2, POOL_BYTES // each))
        self._pools = {
            split: list(map(self._pool, generate_like(example, self._size, split)))
            for split in self._used_splits
        }

    def read(self, split: Split, indices: tf.Tensor, draws: tf.Tensor | None) -> Payload:
        return (tf.cast(indices, tf.int64) % self._size,)

    def decode(self, split: Split, payload: Payload) -> tuple[Any, Any]:
        rows = [self._rows(pool, payload[0]) for pool in self._pools[split]]
        return as_batch(self._example, rows)
