"""Estimate means over repeats, with 95% Student t intervals.

Times are positive and skewed, and are turned into rates and ratios. Their intervals are therefore
taken on a log scale: mean × exp(± t × standard error / mean). That is the usual interval while the
spread is small, cannot go below zero, and inverts exactly from step time to throughput.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Self

from tfdist.util.grouping import grouped

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """An Estimate is a value with its interval. The bounds are None if the repeats give none."""

    value: float
    low: float | None = None
    high: float | None = None

    def times(self, factor: float) -> "Estimate":
        if self.low is None or self.high is None:
            return Estimate(self.value * factor)
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def into(self, amount: float) -> "Estimate":
        """Return `amount` divided by this estimate."""
        if self.low is None or self.high is None:
            return Estimate(amount / self.value)
        return Estimate(amount / self.value, amount / self.high, amount / self.low)

    def minus(self, amount: float) -> "Estimate":
        if self.low is None or self.high is None:
            return Estimate(self.value - amount)
        return Estimate(self.value - amount, self.low - amount, self.high - amount)

    def around(self, value: float) -> "Estimate":
        """Return `value` with this relative uncertainty, which a time shares with its inverse."""
        if self.low is None or self.high is None:
            return Estimate(value)
        factor = self.high / self.value
        return Estimate(value, value / factor, value * factor)

    def surely_above(self, other: "Estimate") -> bool:
        """Return whether both intervals exist and this one lies wholly above the other."""
        return self.low is not None and other.high is not None and self.low > other.high


@dataclass(frozen=True)
class Sample:
    """A Sample sums up one measurement from each repeat of a point."""

    count: int
    mean: float
    standard_error: float
    """This is the standard error of the mean. For one repeat it is zero, and meaningless."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        count = len(values)
        mean = math.fsum(values) / count
        variance = math.fsum((value - mean) ** 2 for value in values) / max(count - 1, 1)
        return cls(count, mean, math.sqrt(variance / count))

    @property
    def spread(self) -> float:
        """Return the coefficient of variation: the standard deviation over the mean."""
        return self.standard_error * math.sqrt(self.count) / self.mean

    def as_time(self, confidence: float = CONFIDENCE) -> Estimate:
        """Return the mean with its interval on a log scale."""
        if self.count < 2 or not self.mean:
            return Estimate(self.mean)
        return _log_interval(self.mean, self.standard_error / self.mean, self.count - 1, confidence)

    def as_fraction(self) -> Estimate:
        """Return the mean with its symmetric interval, clipped to the range 0 to 1."""
        if self.count < 2:
            return Estimate(self.mean)
        margin = student_t(self.count - 1) * self.standard_error
        return Estimate(self.mean, max(self.mean - margin, 0.0), min(self.mean + margin, 1.0))

    def over(self, other: "Sample", confidence: float = CONFIDENCE) -> Estimate:
        """Return the ratio of two independent mean times, with the uncertainty of both (Welch)."""
        ratio = self.mean / other.mean
        if min(self.count, other.count) < 2:
            return Estimate(ratio)
        variance, other_variance = (
            (side.standard_error / side.mean) ** 2 for side in (self, other)
        )
        if variance + other_variance == 0:
            return Estimate(ratio, ratio, ratio)
        freedom = (variance + other_variance) ** 2 / (
            variance**2 / (self.count - 1) + other_variance**2 / (other.count - 1)
        )
        # Two repeats that agree by chance would otherwise get the degrees of freedom of ten.
        freedom = min(freedom, 2 * (min(self.count, other.count) - 1))
        return _log_interval(ratio, math.sqrt(variance + other_variance), freedom, confidence)


def estimate_keys(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    """Return the three keys that an estimate has in JSON and CSV."""
    value, low, high = (estimate.value, estimate.low, estimate.high) if estimate else (None,) * 3
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def sample_of(values: Iterable[float | None]) -> Sample | None:
    """Return the sample of the values that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return Sample.of(known) if known else None


def mean_over_seeds(values: Iterable[tuple[int, float | None]]) -> Estimate | None:
    """Pool (repeat, accuracy) pairs. Runs of one seed learn alike, so they are one sample."""
    seeds = grouped((pair for pair in values if pair[1] is not None), itemgetter(0)).values()
    sample = sample_of(math.fsum(value or 0 for _, value in one) / len(one) for one in seeds)
    return sample.as_fraction() if sample else None


def _log_interval(
    value: float, relative_error: float, freedom: float, confidence: float = CONFIDENCE
) -> Estimate:
    # The cap keeps a hopeless interval finite.
    factor = math.exp(min(student_t(freedom, confidence) * relative_error, 100))
    return Estimate(value, value / factor, value * factor)


@lru_cache
def student_t(freedom: float, confidence: float = CONFIDENCE) -> float:
    # The import is late, and avoids scipy.stats, which loads more slowly than a report runs.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + confidence) / 2))
