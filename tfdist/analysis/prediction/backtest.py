"""Hide the largest point of each series, predict it from the rest, and score the prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, linear_regression, median

from tfdist.analysis.allreduce import Link
from tfdist.analysis.point import Point
from tfdist.analysis.prediction.evidence import gather_evidence
from tfdist.analysis.prediction.forecast import (
    Prediction,
    Refusal,
    check_series_count,
    predict_size,
    refusal_reason,
)
from tfdist.util.grouping import grouped

METHODS = {
    "model": "tfdist predict",
    "linear": "Linear from the last point",
    "log": "Step time linear in log n",
}


@dataclass(frozen=True)
class HeldOutPoint:
    """A HeldOutPoint compares the measured speed of a hidden point with its predictions."""

    prediction: Prediction
    actual: float
    predicted: dict[str, float | None]
    """This gives images per second by each of METHODS, or None if its step time is not positive."""

    def error(self, method: str) -> float | None:
        guess = self.predicted[method]
        return None if guess is None else guess / self.actual - 1

    @property
    def inside(self) -> bool:
        """Return whether the measured speed lies within the prediction's interval."""
        speed = self.prediction.images_per_second
        return (speed.low or 0) <= self.actual <= (speed.high or 0)


@dataclass(frozen=True)
class Score:
    """A Score sums up one method's absolute relative errors over all series."""

    method: str
    series: int
    mean_error: float
    median_error: float
    worst_error: float
    coverage: float | None
    """This is the share of hidden points inside their interval. The baselines have no interval."""


@dataclass(frozen=True)
class Backtest:
    held_out: list[HeldOutPoint]
    refusals: list[Refusal]

    @property
    def scores(self) -> list[Score]:
        scores = []
        for method in METHODS:
            errors = [abs(e) for one in self.held_out if (e := one.error(method)) is not None]
            if errors:
                coverage = fmean(one.inside for one in self.held_out) if method == "model" else None
                spread = fmean(errors), median(errors), max(errors)
                scores.append(Score(method, len(errors), *spread, coverage))
        return scores


def backtest(
    points: Sequence[Point],
    *,
    links: Sequence[Link] = (),
    devices_per_node: int | None = None,
    parameters: int | None = None,
) -> Backtest:
    measured = [point for point in points if point.images_per_second and point.step_sample]
    all_series = grouped(measured, lambda point: point.series)
    check_series_count(len(all_series))
    held_out, refusals = [], []
    for name, series in all_series.items():
        hidden = series[-1]
        why: tuple[str, str] | None = (
            "a backtest needs three device counts: two to predict from, and one to hide.",
            "Measure more with tfdist scale --devices, or add rows to the table.",
        )
        if len({point.devices for point in series}) > 2:
            # Other series of that size could give the answer away, so they are hidden too.
            visible = [point for point in measured if point.devices < hidden.devices]
            visible = [p for p in visible if p.series == name or not (p.outside or hidden.outside)]
            per_node = devices_per_node or hidden.devices_per_node
            found = gather_evidence(
                visible, links, devices_per_node=per_node, parameters=parameters
            )
            evidence = next(one for one in found if one.last.series == name)
            if hidden.global_batch_size and all(point.global_batch_size for point in series):
                # The batch is chosen before a run, so it is no part of what is hidden.
                share = 1 if hidden.mode == "strong" else evidence.last.devices / hidden.devices
                evidence = replace(evidence, images=hidden.global_batch_size * share)
            if not (why := refusal_reason(evidence, hidden.devices, None)):
                prediction = predict_size(evidence, hidden.devices)
                speeds = _baselines(evidence.points, hidden.devices)
                speeds["model"] = prediction.images_per_second.value
                held_out.append(HeldOutPoint(prediction, _speed(hidden), speeds))
        if why:
            refusals.append(Refusal(name, (hidden.devices,), *why))
    return Backtest(held_out, refusals)


def _baselines(visible: Sequence[Point], devices: int) -> dict[str, float | None]:
    """Return the speeds that the two simple extrapolations of METHODS give at `devices`."""
    last = visible[-1]

    def images(count: int) -> int:
        return 1 if last.mode == "strong" else count

    slope, start = linear_regression(
        [math.log2(point.devices) for point in visible],
        [images(point.devices) / _speed(point) for point in visible],
    )
    step = start + slope * math.log2(devices)
    return {
        "linear": _speed(last) * devices / last.devices,
        "log": images(devices) / step if step > 0 else None,
    }


def _speed(point: Point) -> float:
    assert point.images_per_second
    return point.images_per_second.value
