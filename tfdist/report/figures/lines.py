"""Chart a quantity against the device count, with a line for each series."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from matplotlib.axes import Axes

from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.figures import axes as draw
from tfdist.report.figures import style
from tfdist.report.figures.bars import bar_panels, has_no_lines
from tfdist.report.figures.chart import (
    FAILED,
    IDEAL,
    INTERVAL,
    SHARED_CORES,
    Chart,
    Key,
    Panel,
)
from tfdist.report.figures.series_panels import arrange
from tfdist.report.notes import note_lines
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

MOST_LINEAR_SPAN = 16
"""Device counts further apart than this factor would crowd the small end of a linear axis."""

_IDEAL_OF_EACH = replace(IDEAL, label="ideal, in each line's colour")

Metric = Callable[[Point], Estimate | None]
Ideal = Callable[[Point, int], float]
"""An Ideal gives the value under perfect scaling, from a baseline and a device count."""


@dataclass(frozen=True)
class Quantity:
    title: str
    label: str
    """This labels the y axis, and includes the unit."""
    of: Metric
    ideal: Ideal | None = None
    amount: Callable[[Point], str] | None = None
    """This names the work that a value is for. Points that differ in it never share a panel."""
    may_be_log: bool = True
    signed: bool = False
    linear: bool = False
    """On a linear device axis, perfect scaling is a straight line."""
    notes: Sequence[str] = ()
    caveats: Sequence[str] = ()
    priced: bool = False


def line_chart(summary: Summary, quantity: Quantity) -> Chart:
    points = [point for point in summary.points if point.status == "ok" and quantity.of(point)]
    notes = list(quantity.notes)
    warnings = [*caveats(summary, priced=quantity.priced), *quantity.caveats]
    warnings += _method(points, quantity)
    failed = grouped((p for p in summary.points if p.status == "failed"), lambda p: p.series)
    if has_no_lines(points) and not any(point.series in failed for point in points):
        bars = bar_panels(points, quantity.of, quantity.label, quantity.amount)
        marked = [replace(bar, keys=reading_keys(points, quantity.of, "_")) for bar in bars]
        return Chart(quantity.title, marked, notes, warnings)
    # Panels of different workloads do not share a scale, which would invite comparing them.
    amount = quantity.amount or (lambda point: "")
    workloads = {(p.outside and p.series, p.model, p.device_model, amount(p)) for p in points}
    share_y = len(workloads) == 1 or not quantity.may_be_log
    whole_scale = list(_extent(points, quantity))
    panels = []
    for title, keyed in arrange(points, quantity.amount):
        lines = [_Line(key, series, failed.get(series[0].series, [])) for key, series in keyed]
        shown = [point for line in lines for point in line.points]
        scale = whole_scale if share_y else list(_extent(shown, quantity))
        keys = [line.key for line in lines]
        ideals = _ideals(lines, quantity)
        keys += [_IDEAL_OF_EACH if ideals[1:] else IDEAL] * bool(ideals)
        keys += [*reading_keys(shown, quantity.of), *[FAILED] * any(line.failed for line in lines)]
        panels.append(Panel(title, partial(_draw, lines, quantity, scale), keys))
    return Chart(quantity.title, panels, notes, warnings)


def _method(points: Sequence[Point], quantity: Quantity) -> Iterator[str]:
    counts = {point.repeats for point in points if not point.outside}
    if max(counts, default=0) > 1:
        yield f"Each point is the mean of {numbers.span(counts, str)} runs in fresh processes."
    if quantity.ideal and not has_no_lines(points):
        yield "The ideal is perfect scaling from each series' smallest size."


def reading_keys(points: Sequence[Point], metric: Metric, whisker: str = "|") -> list[Key]:
    """Return the legend's entries for whiskers and hollow markers, where there are any."""
    whiskers = any((value := metric(point)) and value.low != value.high for point in points)
    interval = replace(INTERVAL, marker=whisker)
    return [interval] * whiskers + [SHARED_CORES] * any(point.shared_cores for point in points)


def caveats(summary: Summary, *, priced: bool = False) -> list[str]:
    # The charts that these matter to explain them in their own notes.
    leave_out = ["price", "target", "projected", "unequal_steps"]
    if not priced:
        leave_out.append("price_mismatch")
    if not (priced and summary.pricing.per_gpu_hour is not None):
        leave_out.append("cpu_hours")
    return note_lines(summary.points, leave_out)


@dataclass(frozen=True)
class _Line:
    key: Key
    points: Sequence[Point]
    failed: Sequence[Point]


def _ideal(series: Sequence[Point], quantity: Quantity) -> dict[int, float]:
    if not quantity.ideal or series[0].devices == series[-1].devices:
        return {}
    return {point.devices: quantity.ideal(series[0], point.devices) for point in series}


def _extent(points: Sequence[Point], quantity: Quantity) -> Iterator[Estimate]:
    """Yield every value that the y axis must hold."""
    yield from filter(None, map(quantity.of, points))
    for series in grouped(points, lambda point: point.series).values():
        yield from map(Estimate, _ideal(series, quantity).values())


def _draw(
    lines: Sequence[_Line], quantity: Quantity, scale: Sequence[Estimate], axes: Axes
) -> None:
    points = [point for line in lines for point in (*line.points, *line.failed)]
    counts = {point.devices for point in points}
    paths: list[draw.Line] = []
    linear = quantity.linear and min(counts) < max(counts) <= MOST_LINEAR_SPAN * min(counts)
    for line, shift in zip(lines, draw.side_by_side(len(lines), counts), strict=True):

        def place(point: Point, shift: float = shift) -> float:
            return point.devices + (shift - 1) * (max(counts) / 3 if linear else point.devices)

        values = [(point, estimate) for point in line.points if (estimate := quantity.of(point))]
        path: dict[float, float] = {}
        for point, estimate in values:
            x = place(point)
            if x in path:  # The line follows the fewest nodes.
                draw.label_point(axes, x, estimate.value, counted(point.nodes, "node"))
            elif len(counts) == 1:
                draw.label_point(axes, x, estimate.value, numbers.significant(estimate.value))
            path.setdefault(x, estimate.value)
        paths.append((line.key, list(path.items())))
        for hollow, alike in grouped(values, lambda pair: bool(pair[0].shared_cores)).items():
            marks = [(place(point), estimate) for point, estimate in alike]
            draw.draw_marks(axes, replace(line.key, hollow=hollow), marks)
        places = [place(point) for point in line.failed]
        draw.draw_at_edge(axes, replace(FAILED, colour=line.key.colour), places)
    draw.draw_lines(axes, paths)
    for ideal, colour in _ideals(lines, quantity):
        look = replace(IDEAL, colour=colour).properties(linewidth=1.2, zorder=1.5)
        axes.plot(list(ideal), list(ideal.values()), label="_ideal", **look)
    draw.device_axis(axes, points, linear=linear)
    projected = quantity.amount and not points[0].epochs
    axes.set_ylabel(f"{quantity.label}, projected" if projected else quantity.label)
    if quantity.signed:
        draw.signed_axis(axes, scale)
    else:
        draw.value_axis(axes, scale, may_be_log=quantity.may_be_log and not linear)


def _ideals(lines: Sequence[_Line], quantity: Quantity) -> list[tuple[dict[int, float], str]]:
    """Return each series' ideal with its colour, or one grey line where they all coincide."""
    ideals = [(i, line.key.colour) for line in lines if (i := _ideal(line.points, quantity))]
    merged = dict(sorted(place for ideal, _ in ideals for place in ideal.items()))
    same = (
        math.isclose(y, merged[x], abs_tol=1e-9) for ideal, _ in ideals for x, y in ideal.items()
    )
    return [(merged, style.GREY)] if ideals and all(same) else ideals
