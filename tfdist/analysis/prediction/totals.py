"""Turn a speed into the time and cost of a whole training."""

import math
from dataclasses import dataclass
from statistics import stdev

from tfdist.analysis.point import Point
from tfdist.analysis.prediction.overheads import Overheads
from tfdist.analysis.prediction.run_noise import NORMAL_MARGIN
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.statistics import Estimate, Sample

_LEAST_STARTUP_SPREAD = 0.2
"""This is an assumption: repeats show how start-up varies at one size, but not between sizes."""


@dataclass(frozen=True)
class Totals:
    train_seconds: Estimate
    wall_seconds: Estimate
    """This includes start-up and validation, as far as any run measured them."""

    def cost_usd(
        self, pricing: Pricing, devices: int, nodes: int, server_nodes: int = 0
    ) -> Estimate | None:
        hourly = pricing.usd_per_hour(devices, nodes, server_nodes)
        billed = self.wall_seconds if pricing.bills_wall_time else self.train_seconds
        return None if hourly is None else billed.times(hourly / 3600)


def totals(
    basis: Point,
    speed: Estimate,
    global_batch: int | None,
    epochs: float,
    examples: int,
    overheads: Overheads,
    *,
    predicted: bool = True,
) -> Totals | None:
    """Return the training and wall time at `speed`, or None if the batch exceeds the training.

    If `speed` is not predicted but that of `basis`, the interval is over its repeats' totals.
    """
    images = epochs * examples
    if global_batch and not basis.uneven_batches:
        images = images // global_batch * global_batch
    if not images:
        return None
    steady, startup = speed.into(images), overheads.startup
    train = steady.minus(-overheads.warmup)
    wall = train.minus(-startup - overheads.per_epoch * epochs - overheads.once - overheads.ending)
    if predicted or not (global_batch and basis.startup_and_step):
        return Totals(train, _widened(wall, _startup_margin(basis)))
    steps, rest = images / global_batch, wall.value - steady.value - startup
    repeat_totals = [
        (repeat_startup or startup) + steps * step + rest
        for repeat_startup, step in basis.startup_and_step
    ]
    return Totals(train, Sample.of(repeat_totals).as_time().around(wall.value))


def _startup_margin(basis: Point) -> float:
    """Return how far a new run's start-up may be from the mean, by the spread of the repeats."""
    seconds = [startup for startup, _ in basis.startup_and_step if startup]
    spread = stdev(seconds) if len(seconds) > 1 else 0.0
    least = _LEAST_STARTUP_SPREAD * (basis.startup_seconds or 0.0)
    return NORMAL_MARGIN * max(spread, least)


def _widened(time: Estimate, margin: float) -> Estimate:
    """Add an independent error of `margin` to the interval, in quadrature."""
    if time.low is None or time.high is None:
        return time
    below, above = (math.hypot(end - time.value, margin) for end in (time.low, time.high))
    return Estimate(time.value, max(time.value - below, 0.0), time.value + above)
