"""Find the time that a training takes besides its steady steps.

A benchmark does not validate, and a table does not start up. Such a set-up takes those times from
the nearest run that measured them, so that ranked times are made of the same parts.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median

from tfdist.analysis.equal_work import epoch_key
from tfdist.analysis.point import Point
from tfdist.util.grouping import grouped


@dataclass(frozen=True, kw_only=True)
class Overheads:
    """Each of these is in seconds."""

    startup: float = 0.0
    warmup: float = 0.0
    """The first steps take this much longer than steady ones. It counts as training time."""
    per_epoch: float = 0.0
    """Validation and checkpoints take this."""
    once: float = 0.0
    """The first epoch takes this much more, as when it compiles validation."""
    ending: float = 0.0
    """This runs from the last validation to the exit."""
    borrowed: tuple[str, ...] = ()
    """These parts were measured by another series."""


class OverheadBook:
    """An OverheadBook looks overheads up among some results.

    With `one_work`, all of them did equal work, so the rows of a table borrow too.
    """

    def __init__(self, points: Sequence[Point], *, one_work: bool = False) -> None:
        self._one_work = one_work
        full = [p for p in points if p.status == "ok" and p.curves and p.images_per_second]
        self._full = {
            key: grouped(_surest(runs), lambda run: (run.device_model, run.devices))
            for key, runs in grouped(full, self._key).items()
        }
        startups = [point.startup_seconds for point in points if point.startup_seconds]
        self._usual_startup = median(startups) if startups and one_work else 0.0

    def of(self, point: Point) -> Overheads:
        """Return the overheads of a measured point, or of a prediction as a point."""
        startup = self._usual_startup if point.outside else point.startup_seconds or 0.0
        borrowed = ("start-up",) if point.outside and startup else ()
        if not (runs := self._full.get(self._key(point))):
            return Overheads(startup=startup, borrowed=borrowed)
        alike = runs[min(runs, key=lambda size: _distance(point, *size))]
        nearest = next((run for run in alike if run.series == point.series), alike[0])
        found = _measured(nearest)
        return replace(
            found,
            startup=startup,
            warmup=(nearest if point.outside else point).warmup_excess_seconds,
            per_epoch=found.per_epoch * _slowdown(point, nearest),
            borrowed=borrowed + ("validation",) * (nearest.series != point.series),
        )

    def _key(self, point: Point) -> Hashable:
        return None if self._one_work else point.series if point.outside else epoch_key(point)


def _surest(runs: list[Point]) -> list[Point]:
    """Prefer runs of several epochs, which alone tell what recurs from what happens once."""
    return [run for run in runs if any(len(curve.epochs) > 1 for curve in run.curves)] or runs


def _distance(point: Point, device_model: str | None, devices: int) -> tuple[bool, float, int]:
    return device_model != point.device_model, abs(math.log(point.devices / devices)), devices


def _slowdown(point: Point, run: Point) -> float:
    """Return how many times as long `point` validates as `run`. The devices share that work."""
    if point.device_model == run.device_model:
        return 1.0 if point.shared_cores or run.shared_cores else run.devices / point.devices
    assert run.images_per_second
    assert point.images_per_second
    return run.images_per_second.value / point.images_per_second.value


def _measured(run: Point) -> Overheads:
    ended = [curve.epochs for curve in run.curves if not curve.diverged]
    idle = [[epoch.wall_seconds - epoch.train_seconds for epoch in epochs] for epochs in ended]
    startup, unbroken = run.startup_seconds or 0.0, run.attempts == 1
    # Only the first epoch includes start-up and compilation, so later ones are preferred.
    gaps = [later - earlier for one in idle for earlier, later in pairwise(one)]
    gaps = gaps or [curve.first_validation_seconds for curve in run.curves]
    per_epoch = max(0.0, median(gaps)) if gaps else 0.0
    if not (unbroken and ended and run.wall_seconds):
        return Overheads(per_epoch=per_epoch)
    last = fmean(epochs[-1].wall_seconds for epochs in ended)
    besides = fmean(one[-1] for one in idle) - startup - per_epoch * (run.epochs_run or 0)
    return Overheads(
        per_epoch=per_epoch,
        once=max(0.0, besides),
        # The extra steps of --diagnose come at the end, and are no part of a training.
        ending=0.0 if run.breakdown else max(0.0, run.wall_seconds - last),
    )
