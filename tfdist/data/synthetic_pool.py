"""Generate data that a model can learn: a coarse pattern per class, under noise."""

import math

import numpy as np
from numpy.typing import NDArray

from tfdist.spec.prepared_data import DataSummary, Split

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


def pool_of(summary: DataSummary, split: Split) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the examples that a device keeps. Example i is the pool's, modulo its size."""
    fits = max(2, POOL_BYTES // (4 * math.prod(summary.shape)))
    size = summary.train_size if split == "train" else summary.test_size
    return generate(summary.shape, summary.classes, min(size, fits, POOL_EXAMPLES), split)
