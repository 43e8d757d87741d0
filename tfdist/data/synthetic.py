"""Generate data that a model can learn: a coarse pattern per class, under noise."""

import math

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.data.augment import crop_and_flip
from tfdist.data.feed import Feed, Payload
from tfdist.spec.prepared_data import DataSummary, Split
from tfdist.spec.run_spec import RunSpec

POOL_EXAMPLES = 1024
POOL_BYTES = 64 * 2**20
PATTERN_SIDE = 4


def generate(
    shape: tuple[int, ...], classes: int, count: int, split: Split
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return images of unit variance and labels, the same on every worker and in every run."""
    height, width, channels = shape
    generator = np.random.default_rng([1, split == "test"])
    labels = generator.integers(classes, size=count)
    coarse = (PATTERN_SIDE, PATTERN_SIDE, channels)
    patterns = np.stack(
        [np.random.default_rng([0, label]).standard_normal(coarse, np.float32) for label in labels]
    )
    rows = np.arange(height) * PATTERN_SIDE // height
    columns = np.arange(width) * PATTERN_SIDE // width
    images = generator.standard_normal((count, *shape), np.float32)
    images += patterns[:, rows[:, None], columns]
    images *= math.sqrt(0.5)
    return images, labels


class SyntheticFeed(Feed):
    """A SyntheticFeed keeps a small pool on every device, so only indices come from the host.

    Build it in the strategy's scope.
    """

    def __init__(self, spec: RunSpec, summary: DataSummary) -> None:
        super().__init__(spec, summary)
        fits = max(2, POOL_BYTES // (4 * math.prod(summary.shape)))
        self._pools = {}
        for split in self._used_splits:
            size = summary.train_size if split == "train" else summary.test_size
            arrays = generate(summary.shape, summary.classes, min(size, fits, POOL_EXAMPLES), split)
            self._pools[split] = list(map(self._pool, arrays))

    def read(self, split: Split, indices: tf.Tensor, draws: tf.Tensor | None) -> Payload:
        slots = self._copied(tf.cast(indices, tf.int64), draws) % self._pools[split][0].shape[0]
        return (slots,) if draws is None else (slots, draws)

    def decode(self, split: Split, payload: Payload) -> tuple[tf.Tensor, tf.Tensor]:
        slots, *rest = payload
        draws = rest[0] if rest else None
        images, labels = (self._rows(pool, slots) for pool in self._pools[split])
        if draws is not None and self.spec.augment == "crop-flip":
            images = crop_and_flip(images, draws)
        return self._cut_out(self._resized(images, draws), draws), labels
