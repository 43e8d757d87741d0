"""Chart learning curves, and the best accuracy against the global batch."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tfdist.analysis import equal_work
from tfdist.analysis.curves import EpochValues, metric_names
from tfdist.analysis.equal_work import trained
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.figures import axes as draw
from tfdist.report.figures.canvas import wrap_label
from tfdist.report.figures.chart import INTERVAL, Chart, Key, Panel, in_parts
from tfdist.report.notes import note_lines
from tfdist.report.series_names import by_recipe, method_name, point_names
from tfdist.spec.options.target import MetricTarget
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined

LINES_IN_ONE_PANEL = 7
MARKERS_ON_A_CURVE = 6
WHISKER_ROOM = 5
"""A whisker is cut at this many points of accuracy, or it would flatten everything else."""

DIVERGED = Key("diverged", marker="x")
_FROM_ZERO = partial(draw.value_axis, may_be_log=True)
_TARGET_DASHES = (5.0, 3.0)
_ABOUT_SPEED = (
    *("projected", "unequal_steps", "cpu_hours", "price", "price_mismatch", "outside"),
    *("baseline", "superlinear", "threads", "input"),
)


@dataclass(frozen=True, kw_only=True)
class _Plot:
    """A _Plot says what a panel of curves shows. By default, that is validation error by epoch."""

    x: Callable[[EpochValues], float] = lambda epoch: epoch.epoch
    x_label: str = "Epoch"
    y: Callable[[EpochValues], float | None] = lambda epoch: _percent(epoch.val_error)
    y_label: str = "Validation error (%)"
    height: Callable[[MetricTarget], float | None] = lambda t: t.accuracy and 100 * (1 - t.accuracy)
    """This gives the height of a target's line, or None if the target is for another metric."""
    scale: Callable[[Axes, Sequence[Estimate]], None] = _FROM_ZERO
    heading: str = ""


@dataclass(frozen=True)
class _SharedScale:
    """The panels of one task share these limits, so that they can be compared by eye."""

    targets: dict[Key, float]
    extent: Sequence[Estimate]
    right: float


def error_by_epoch_chart(summary: Summary) -> Chart:
    return _curves(summary, "Validation error by epoch", _Plot())


def error_by_time_chart(summary: Summary) -> Chart:
    ends = (curve.epochs[-1].wall_seconds for point in summary.points for curve in point.curves)
    unit, length = numbers.time_unit(max(ends, default=0))
    plot = _Plot(x=lambda epoch: epoch.wall_seconds / length, x_label=f"Wall time ({unit})")
    return _curves(summary, "Validation error by wall time", plot)


def training_error_chart(summary: Summary) -> Chart:
    plot = _Plot(
        y=lambda epoch: _percent(epoch.train_error),
        y_label="Training error (%)",
        height=lambda target: None,
    )
    return _curves(summary, "Training error by epoch", plot)


def metrics_chart(summary: Summary) -> Chart:
    """Chart each of the user's metrics, with that of validation before that of training."""
    points = equal_work.with_metrics(summary.points)
    panels: list[Panel] = []
    for task, alike in by_task(points):
        names = metric_names(curve for point in alike for curve in point.curves)
        for pair in grouped(names, lambda name: name.removeprefix("val_")).values():
            for name in sorted(pair, key=len, reverse=True):
                panels += _curve_panels(task, alike, _metric_plot(name))
    return Chart("Metrics by epoch", panels, curve_notes(points), learning_caveats(summary))


def _metric_plot(name: str) -> _Plot:
    def height(target: MetricTarget) -> float | None:
        return target.value_in({name: target.value})

    label = "\n".join(wrap_label(name, 32, 2))
    return _Plot(
        y=lambda epoch: epoch.logs.get(name),
        y_label=label,
        height=height,
        scale=draw.fitted_axis,
        heading=name,
    )


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else 100 * fraction


def best_accuracy_chart(summary: Summary) -> Chart:
    panels = []
    given = [p for p in summary.points if p.outside and p.val_accuracy and p.global_batch_size]
    outside = {
        f"{name} (outside)": [point.but(best_val_accuracy=point.val_accuracy) for point in series]
        for name, series in grouped(given, lambda point: _without_batch(point.series)).items()
    }
    for title, points in by_task(trained(summary.points)) or [("", [])]:
        if len(points) + len(given) < 2:
            continue
        named = (by_recipe(points) if points else {}) | outside
        for heading, names in in_parts(title, list(named), LINES_IN_ONE_PANEL):
            lines = {
                Key.nth(index, name or method_name(points), dashes=()): named[name]
                for index, name in enumerate(names)
            }
            shown = [point for line in lines.values() for point in line]
            keys = [*lines, *_targets(shown, _accuracy_height)]
            keys += [INTERVAL] * any(p.best_val_accuracy and p.best_val_accuracy.low for p in shown)
            keys += [DIVERGED] * any(point.diverged for point in shown)
            panels.append(Panel(heading, partial(_draw_best, lines), keys))
    points = trained(summary.points)
    notes = ["Each run counts with its best epoch."] * bool(points)
    notes += ["Outside values are as their tables give them."] * bool(given)
    if any(point.diverged for point in points):
        notes.append("A cross on the lower edge is a run that diverged.")
    return Chart("Best accuracy by global batch", panels, notes, learning_caveats(summary))


def _without_batch(label: str) -> str:
    return re.sub(r", (global )?batch [\d/]+$", "", label)


def by_task(points: Sequence[Point]) -> list[tuple[str, list[Point]]]:
    tasks = equal_work.one_of_each_work(points)
    return [
        (equal_work.work_name(alike[0], tasks), alike)
        for alike in grouped(points, equal_work.work).values()
    ]


def _curves(summary: Summary, title: str, plot: _Plot) -> Chart:
    points = trained(equal_work.distinct_runs(summary.points))
    panels = [one for task, alike in by_task(points) for one in _curve_panels(task, alike, plot)]
    return Chart(title, panels, curve_notes(points), learning_caveats(summary))


def _curve_panels(task: str, points: list[Point], plot: _Plot) -> Iterator[Panel]:
    curves = [curve for point in points for curve in point.curves]
    values = [y for curve in curves for epoch in curve.epochs if (y := plot.y(epoch)) is not None]
    if not values:
        return
    targets = _targets(points, plot.height)
    values += targets.values()
    right = 1.04 * max(plot.x(curve.epochs[-1]) for curve in curves)
    shared = _SharedScale(targets, [Estimate(min(values)), Estimate(max(values))], right)
    for heading, shown in _arrange(joined(task, plot.heading), points):
        lines = {
            Key.nth(index, name, dashes=()): point
            for index, (name, point) in enumerate(zip(point_names(shown), shown, strict=True))
        }
        keys = [_flagged(key, point) for key, point in lines.items()]
        keys += [*targets, *[DIVERGED] * any(point.diverged for point in shown)]
        yield Panel(heading, partial(_draw_curves, lines, plot, shared), keys)


def curve_notes(points: Sequence[Point]) -> list[str]:
    notes = ["Each repeat has its own line."] * any(point.curves[1:] for point in points)
    if any(point.diverged for point in points):
        notes.append(
            "A cross is the last epoch before a run diverged. On the upper edge, it finished none."
        )
    return notes


def _arrange(task: str, points: list[Point]) -> Iterator[tuple[str, Sequence[Point]]]:
    """Put all points in one panel or, if that would crowd it, give each recipe a panel."""
    groups = by_recipe(points)
    if len(points) <= LINES_IN_ONE_PANEL or len(points) < 2 * len(groups):
        groups = {"": [point for group in groups.values() for point in group]}
    for name, group in groups.items():
        yield from in_parts(joined(task, name), group, LINES_IN_ONE_PANEL)


def _flagged(key: Key, point: Point) -> Key:
    if not point.diverged:
        return key
    how = "some repeats diverged" if point.repeats else "diverged"
    return replace(key, label=f"{key.label} ({how})")


def _targets(
    points: Sequence[Point], height: Callable[[MetricTarget], float | None]
) -> dict[Key, float]:
    targets = sorted({point.target for point in points if point.target}, key=astuple)
    return {
        Key(f"target: {target.words}", dashes=_TARGET_DASHES): y
        for target in targets
        if (y := height(target)) is not None
    }


def _accuracy_height(target: MetricTarget) -> float | None:
    return _percent(target.accuracy)


def _draw_target(axes: Axes, key: Key, y: float) -> None:
    axes.axhline(y, **key.properties(), linewidth=1, zorder=1.5, label="_target")


def _draw_curves(lines: dict[Key, Point], plot: _Plot, shared: _SharedScale, axes: Axes) -> None:
    paths: list[draw.Line] = []
    without_epochs = []
    for key, point in lines.items():
        cross = replace(DIVERGED, colour=key.colour)
        for curve in point.curves:
            values = ((plot.x(epoch), plot.y(epoch)) for epoch in curve.epochs)
            if not (path := [(x, y) for x, y in values if y is not None]):
                continue
            paths.append((key, path))
            # Markers are counted from the end, where the curves are read.
            marked = path[:: -max(len(path) // MARKERS_ON_A_CURVE, 1)][curve.diverged :]
            draw.draw_marks(axes, key, [(x, Estimate(y)) for x, y in marked], markersize=4)
            if curve.diverged:
                end = [(path[-1][0], Estimate(path[-1][1]))]
                draw.draw_marks(axes, cross, end, markersize=9, markeredgewidth=2)
        if point.diverged and not any(curve.diverged for curve in point.curves):
            without_epochs.append(cross)
    draw.draw_lines(axes, paths)
    for key, height in shared.targets.items():
        _draw_target(axes, key, height)
    for index, cross in enumerate(without_epochs, start=1):
        draw.draw_at_edge(axes, cross, [0.03 * index * shared.right], edge=1)
    axes.set(xlim=(0, shared.right), xlabel=plot.x_label, ylabel=plot.y_label)
    axes.xaxis.set_major_locator(
        MaxNLocator(7, steps=[1, 2, 5, 10], integer=plot.x_label == "Epoch")
    )
    plot.scale(axes, shared.extent)


def _draw_best(lines: dict[Key, list[Point]], axes: Axes) -> None:
    points = [point for line in lines.values() for point in line]
    batches = {_batch(point) for point in points}
    paths: list[draw.Line] = []
    heights = []
    for (key, line), shift in zip(
        lines.items(), draw.side_by_side(len(lines), batches), strict=True
    ):
        marks = [
            (_batch(point) * shift, point.best_val_accuracy.times(100))
            for point in sorted(line, key=_batch)
            if point.best_val_accuracy and point.status == "ok"
        ]
        draw.draw_marks(axes, key, marks)
        paths.append((key, [(x, best.value) for x, best in marks]))
        for _, best in marks:
            ends = (best.low or best.value, best.high or best.value)
            heights += [
                min(max(end, best.value - WHISKER_ROOM), best.value + WHISKER_ROOM) for end in ends
            ]
        if len(batches) == 1 and len(marks) == 1:
            x, best = marks[0]
            draw.label_point(axes, x, best.value, f"{best.value:.1f}")
        places = [_batch(point) * shift for point in line if point.diverged]
        draw.draw_at_edge(axes, replace(DIVERGED, colour=key.colour), places)
    draw.draw_lines(axes, paths)
    for key, height in _targets(points, _accuracy_height).items():
        _draw_target(axes, key, height)
        heights.append(height)
    draw.log2_axis(axes, batches, "Global batch (examples)", most_ticks=8)
    # The axis does not start at zero, since a single point of accuracy matters here.
    low, high = min(heights, default=0), max(heights, default=100)
    margin = max(0.15 * (high - low), 1)
    axes.set_ylim(max(low - margin, 0), min(high + margin, 100))
    axes.set_ylabel("Best validation accuracy (%)")


def _batch(point: Point) -> int:
    return point.global_batch_size or 1


def learning_caveats(summary: Summary) -> list[str]:
    return note_lines([point for point in summary.points if point.epochs], _ABOUT_SPEED)
