"""Compute the speed-up and efficiency of a series against its smallest measured size."""

import re
from collections.abc import Iterator, Sequence

from tfdist.analysis.equal_work import work
from tfdist.analysis.point import Note, Point
from tfdist.analysis.statistics import Estimate
from tfdist.util.wording import counted, size_name

MAX_EFFICIENCY = 1.005
"""This is the least efficiency that is shown as more than 100%."""

_ABOVE_IDEAL = "Efficiency is above 100%"
_BY_CHANCE = Note("superlinear", f"{_ABOVE_IDEAL}, but by no more than noise could explain.")
_SUPERLINEAR = Note(
    "superlinear",
    f"{_ABOVE_IDEAL}. That usually means a slow baseline, or a batch that fits the caches better.",
)


def with_scaling(series: Sequence[Point]) -> list[Point]:
    measured = [point for point in series if point.step_sample]
    if not measured:
        return list(series)
    baseline = min(measured, key=lambda point: (point.devices, point.nodes))
    points = [point.but(baseline_devices=baseline.devices) for point in series]
    return [_compared(point, baseline) for point in points] if len(measured) > 1 else points


def _compared(point: Point, baseline: Point) -> Point:
    speed, base = (one.images_per_second or one.relative_speed for one in (point, baseline))
    if not (point.step_sample and speed):
        return point
    assert baseline.step_sample
    assert base
    if (point.devices, point.nodes) == (baseline.devices, baseline.nodes):
        bound = 1.0 if point.step_sample.count > 1 else None
        step_ratio = Estimate(1.0, bound, bound)
    else:
        step_ratio = point.step_sample.over(baseline.step_sample)
    speedup = step_ratio.around(speed.value / base.value)
    efficiency = speedup.times(baseline.devices / point.devices)
    return point.but(
        speedup=speedup,
        efficiency=efficiency,
        step_time_increase=step_ratio.minus(1),
        notes=(*point.notes, *_notes(point, baseline, efficiency)),
    )


def _notes(point: Point, baseline: Point, efficiency: Estimate) -> Iterator[Note]:
    if efficiency.value >= MAX_EFFICIENCY:
        yield _BY_CHANCE if efficiency.low is not None and efficiency.low <= 1 else _SUPERLINEAR
    if differences := _differences(point, baseline):
        text = (
            f"This and its baseline differ in {differences}, so the speed-up includes that change."
        )
        yield Note("baseline", text)
    if baseline.devices != 1:
        size = size_name(baseline.devices, baseline.nodes)
        yield Note("baseline", f"Speed-up and efficiency are relative to {size}, not to one.")
    if baseline.shared_cores and not point.shared_cores:
        yield Note("baseline", "The baseline shared cores, which inflates this speed-up.")
    if point.device_type == "cpu" and point.threads and point.threads != baseline.threads:
        yield Note(
            "threads",
            f"This ran {counted(point.threads, 'thread')} per worker and its baseline "
            f"{baseline.threads}, so the speed-up includes that change. Fix them with --threads.",
        )


def _differences(point: Point, baseline: Point) -> str:
    """Name what differs between a point and its baseline, besides their size.

    A series is split only where runs of one size differ, so its sizes may still differ in these.
    """
    machine, baseline_machine = point.environment, baseline.environment
    settings = baseline.compared_settings
    differs = {
        "hardware": _device_model(point) != _device_model(baseline),
        "data": work(point) != work(baseline),
        **{name: value != settings.get(name) for name, value in point.compared_settings.items()},
        "precision": point.precision != baseline.precision,
        "environment variables": machine
        and baseline_machine
        and machine.switches != baseline_machine.switches,
    }
    return " and ".join(name for name, differ in differs.items() if differ)


def _device_model(point: Point) -> str:
    """Return the device model without the count that a table may add: "4xV100" or "V100 x 4"."""
    return re.sub(r"\b\d+ ?[x×*]|[x×*] ?\d+\b|\W", "", (point.device_model or "").lower())
