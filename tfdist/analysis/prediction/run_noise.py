"""Say how far one more run may fall from the mean of a point's repeats."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

from tfdist.analysis.point import Point
from tfdist.analysis.prediction.inference import COVERAGE
from tfdist.analysis.statistics import Estimate, student_t

NORMAL_MARGIN = NormalDist().inv_cdf((1 + COVERAGE) / 2)
# This is the prior for a run's noise, which counts as two more repeats.
_NOISE, _CPU_NOISE = 0.01, 0.03


class Spread(NamedTuple):
    """A Spread is a coefficient of variation, with the degrees of freedom that it rests on."""

    value: float
    freedom: int


def pooled_spread(points: Iterable[Point]) -> Spread:
    steps = [point.step_sample for point in points if point.step_sample]
    freedom = sum(step.count - 1 for step in steps)
    squares = sum((step.count - 1) * step.spread**2 for step in steps)
    return Spread(math.sqrt(squares / freedom) if freedom else 0.0, freedom)


def run_noise(point: Point, of_series: Spread) -> float:
    """Return the standard deviation of a normal law that covers runs as Student's t does.

    A point without repeats takes the spread of its series.
    """
    own = pooled_spread([point])
    spread = own if own.freedom else of_series
    prior = _CPU_NOISE if point.device_type == "cpu" else _NOISE
    steadied = math.sqrt((2 * prior**2 + spread.freedom * spread.value**2) / (spread.freedom + 2))
    if not spread.freedom:
        return steadied
    return max(steadied, spread.value * student_t(spread.freedom, COVERAGE) / NORMAL_MARGIN)


def one_more_run(point: Point, of_series: Spread) -> Estimate:
    """Return a measured speed, with the interval in which another run should fall."""
    speed = point.images_per_second
    assert speed
    error = run_noise(point, of_series) * math.sqrt(1 + 1 / point.repeats)
    factor = math.exp(NORMAL_MARGIN * error)
    return Estimate(speed.value, speed.value / factor, speed.value * factor)
