"""Compute the mean and deviation of each channel, by which images are normalised."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray


def channel_statistics(images: NDArray[np.uint8]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return each channel's mean and deviation. Histograms are exact, and need no float copy."""
    chunks = np.array_split(images, max(1, images.size // 2**22))
    return histogram_statistics(
        sum(np.bincount(chunk[..., channel].ravel(), minlength=256) for chunk in chunks)
        for channel in range(images.shape[-1])
    )


def histogram_statistics(
    histograms: Iterable[ArrayLike],
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return each channel's mean and deviation, given the counts of its 256 levels."""
    levels = np.arange(256)
    means, stds = [], []
    for counts in map(np.asarray, histograms):
        mean = float(np.average(levels, weights=counts))
        std = float(np.average((levels - mean) ** 2, weights=counts) ** 0.5)
        means.append(mean)
        stds.append(std or 1.0)  # A constant channel must still be divisible by it.
    return tuple(means), tuple(stds)
