"""Chart a quantity against the device count, with a line for each series."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

from matplotlib.axes import Axes

from tfdist.analysis import equal_work
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.figures import axes as draw
from tfdist.report.figures import style
from tfdist.report.figures.bars import bar_panels, has_no_lines
from tfdist.report.figures.chart import FAILED, IDEAL, SHARED_CORES, Chart, Key, Panel, in_parts
from tfdist.report.notes import note_lines
from tfdist.report.series_names import distinct_context, scope, shared_context
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined

SERIES_IN_ONE_PANEL = 4
"""With more series than this, each mode and setting gets a separate panel."""
OUTSIDE_IN_EVERY_PANEL = 3
"""With more outside series than this, they get separate panels."""

_OUTSIDE_GREYS = ("#000000", "#666666", "#999999")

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
    notes: Sequence[str] = ()
    priced: bool = False


def line_chart(summary: Summary, quantity: Quantity) -> Chart:
    points = [point for point in summary.points if point.status == "ok" and quantity.of(point)]
    notes = [*quantity.notes, *reading_notes(points, quantity.of)]
    warnings = caveats(summary, priced=quantity.priced)
    failed = grouped((p for p in summary.points if p.status == "failed"), lambda p: p.series)
    if has_no_lines(points) and not any(point.series in failed for point in points):
        bars = bar_panels(points, quantity.of, quantity.label, quantity.amount)
        return Chart(quantity.title, bars, notes, warnings)
    if any(point.series in failed for point in points):
        notes.append("A cross on the lower edge is a run that failed, and has no value.")
    arranged, name = _arrange(points, quantity)
    # Panels of different workloads do not share a scale, which would invite comparing them.
    amount = quantity.amount or (lambda point: "")
    workloads = {(p.outside and p.series, p.model, p.device_model, amount(p)) for p in points}
    share_y = len(workloads) == 1 or not quantity.may_be_log
    whole_scale = list(_extent(points, quantity))
    markers = dict(zip(dict.fromkeys(map(name, points)), cycle(style.MARKERS)))

    panels = []
    for title, shown in arranged:
        all_series = list(grouped(shown, lambda point: point.series).values())
        keys = _keys([series[0] for series in all_series], name, markers)
        lines = [
            _Line(key, series, failed.get(series[0].series, []))
            for key, series in zip(keys, all_series, strict=True)
        ]
        scale = whole_scale if share_y else list(_extent(shown, quantity))
        panels.append(
            Panel(title, partial(_draw, lines, quantity, scale), _legend(lines, quantity))
        )
    return Chart(quantity.title, panels, notes, warnings)


def reading_notes(points: Sequence[Point], metric: Metric) -> Iterator[str]:
    if any((estimate := metric(point)) and estimate.low is not None for point in points):
        yield "Whiskers are 95% intervals over repeats."
    if any(point.shared_cores for point in points):
        yield "Hollow markers: the devices shared cores, so they show overhead, not speed-up."
    if any(point.outside for point in points):
        yield "Dash-dotted lines are from outside tables, and were not measured here."


def caveats(summary: Summary, *, priced: bool = False) -> list[str]:
    # The charts that these matter to explain them in their own notes.
    leave_out = ["shared_cores", "price", "target", "projected"]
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


def _arrange(
    points: Sequence[Point], quantity: Quantity
) -> tuple[list[tuple[str, list[Point]]], Callable[[Point], str]]:
    """Return the title and points of each panel, and a function that names a series in one."""
    measured = [point for point in points if not point.outside]
    outside = [point for point in points if point.outside]
    crowded = len({point.series for point in measured}) > SERIES_IN_ONE_PANEL
    by_scope = crowded and len({point.method for point in measured}) > 1
    one_size = len({point.devices for point in measured}) == 1
    tasks = equal_work.one_of_each_work(measured)
    by_task = grouped(measured, equal_work.work)
    shared = {task: shared_context(alike) for task, alike in by_task.items()}
    # With one size there are no lines, and so no dashes to show the mode.
    modes = {task: one_size and len({p.mode for p in alike}) > 1 for task, alike in by_task.items()}

    def title(point: Point) -> str:
        mode = f"{point.mode.capitalize()} scaling" * (crowded and not one_size)
        first = scope(point) if by_scope else mode
        if not quantity.amount:
            return first
        parts = ("" if by_scope else equal_work.work_name(point, tasks), quantity.amount(point))
        return "\n".join(filter(None, (first, joined(*parts))))

    def name(point: Point) -> str:
        if point.outside:
            return point.series
        if by_scope:
            return point.method
        task = equal_work.work(point)
        what = equal_work.work_name(point, tasks) if shared[task] else ""
        context = distinct_context(point, shared[task])
        return joined(point.method, point.mode * modes[task], what, context)

    most = len(style.MARKERS) if by_scope else 8 if one_size else SERIES_IN_ONE_PANEL + 1
    panels = _by_series(grouped(measured, title), most)
    if panels and len({point.series for point in outside}) <= OUTSIDE_IN_EVERY_PANEL:
        return [(heading, [*shown, *outside]) for heading, shown in panels], name
    by_model = grouped(outside, lambda p: ": ".join(filter(None, ("Outside tables", p.model))))
    return [*panels, *_by_series(by_model, 6)], name


def _by_series(panels: dict[str, list[Point]], most: int) -> list[tuple[str, list[Point]]]:
    return [
        (heading, [point for series in part for point in series])
        for title, points in panels.items()
        for heading, part in in_parts(title, [*grouped(points, lambda p: p.series).values()], most)
    ]


def _keys(
    firsts: Sequence[Point], name: Callable[[Point], str], markers: dict[str, str]
) -> Iterator[Key]:
    """Key each series. Colour shows the strategy and dashes the mode, unless it is outside."""
    alone = all(point.outside for point in firsts)
    colours = cycle(style.OTHER_COLOURS if alone else _OUTSIDE_GREYS)
    outside_markers = cycle(style.MARKERS)
    for point in firsts:
        label = name(point)
        if point.outside:
            marker = next(outside_markers) if alone else markers[label]
            label = label if alone else f"{label} (outside)"
            yield Key(label, next(colours), marker, style.DASH_DOT)
        else:
            yield Key(label, style.colour(point.strategy), markers[label], style.dashes(point.mode))


def _legend(lines: Sequence[_Line], quantity: Quantity) -> list[Key]:
    keys = [
        line.key if line.points[0].outside else replace(line.key, dashes=None) for line in lines
    ]
    modes = (
        line.points[0].mode for line in lines if line.points[1:] and not line.points[0].outside
    )
    keys += [Key(f"{mode} scaling", dashes=style.dashes(mode)) for mode in modes]
    if any(_ideal(line.points, quantity) for line in lines):
        keys.append(IDEAL)
    if any(point.shared_cores for line in lines for point in line.points):
        keys.append(SHARED_CORES)
    if any(line.failed for line in lines):
        keys.append(FAILED)
    return list(dict.fromkeys(keys))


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
    for line, shift in zip(lines, draw.side_by_side(len(lines), counts), strict=True):
        values = [(point, estimate) for point in line.points if (estimate := quantity.of(point))]
        path: dict[float, float] = {}
        for point, estimate in values:
            x = point.devices * shift
            if x in path:  # The line follows the fewest nodes.
                draw.label_point(axes, x, estimate.value, counted(point.nodes, "node"))
            elif len(counts) == 1:
                draw.label_point(axes, x, estimate.value, numbers.significant(estimate.value))
            path.setdefault(x, estimate.value)
        paths.append((line.key, list(path.items())))
        for hollow, alike in grouped(values, lambda pair: bool(pair[0].shared_cores)).items():
            marks = [(point.devices * shift, estimate) for point, estimate in alike]
            draw.draw_marks(axes, replace(line.key, hollow=hollow), marks)
        places = [point.devices * shift for point in line.failed]
        draw.draw_at_edge(axes, replace(FAILED, colour=line.key.colour), places)
    draw.draw_lines(axes, paths)
    _ideal_lines(axes, lines, quantity)
    draw.device_axis(axes, points)
    projected = quantity.amount and not points[0].epochs
    axes.set_ylabel(f"{quantity.label}, projected" if projected else quantity.label)
    draw.value_axis(axes, scale, may_be_log=quantity.may_be_log)


def _ideal_lines(axes: Axes, lines: Sequence[_Line], quantity: Quantity) -> None:
    """Draw each series' ideal in its colour, or one grey line where they all coincide."""
    ideals = [(i, line.key.colour) for line in lines if (i := _ideal(line.points, quantity))]
    merged = dict(sorted(place for ideal, _ in ideals for place in ideal.items()))
    same = (math.isclose(y, merged[x]) for ideal, _ in ideals for x, y in ideal.items())
    if ideals and all(same):
        ideals = [(merged, style.GREY)]
    for ideal, colour in ideals:
        look = replace(IDEAL, colour=colour).properties(linewidth=1.2, zorder=1.5)
        axes.plot(list(ideal), list(ideal.values()), label="_ideal", **look)
