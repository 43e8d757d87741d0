"""Chart training and validation error together, with a panel for each size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tfdist.analysis.equal_work import trained
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report.figures import axes as draw
from tfdist.report.figures import style
from tfdist.report.figures.accuracy_figures import DIVERGED, by_task, curve_notes, learning_caveats
from tfdist.report.figures.chart import Chart, Key, Panel, in_parts
from tfdist.report.series_names import by_recipe, point_names
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined, size_name

RUNS_IN_ONE_PANEL = 4

_KINDS = {
    "val_error": Key("validation", dashes=()),
    "train_error": Key("training", dashes=(2.0, 1.5)),
}


def error_by_size_chart(summary: Summary) -> Chart:
    points = [point for point in trained(summary.points) if point.curves]
    panels = []
    for task, alike in by_task(points):
        errors = [y for p in alike for kind in _KINDS for path in _paths(p, kind) for _, y in path]
        scale = [Estimate(min(errors, default=0)), Estimate(max(errors, default=100))]
        epochs = max(curve.epochs[-1].epoch for point in alike for curve in point.curves)
        recipes = _recipe_keys(alike)
        for size, sized in _by_size(alike).items():
            for heading, shown in in_parts(joined(task, size), sized, RUNS_IN_ONE_PANEL):
                keys = [recipes[point.series] for point in shown]
                if len({key.colour for key in keys}) < len(keys):
                    keys = [_nth(index, name) for index, name in enumerate(point_names(shown))]
                lines = list(zip(keys, shown, strict=True))
                legend = [*filter(lambda key: key.label, keys), *_KINDS.values()]
                legend += [DIVERGED] * any(point.diverged for point in shown)
                panels.append(Panel(heading, partial(_draw, lines, epochs, scale), legend))
    title = "Training and validation error"
    return Chart(title, panels, curve_notes(points), learning_caveats(summary))


def _by_size(points: Sequence[Point]) -> Mapping[str, list[Point]]:
    """Group points by their devices or, where all have the same, by their global batch."""
    ordered = sorted(points, key=lambda p: (p.devices, p.nodes, p.global_batch_size or 0))
    sizes = grouped(ordered, lambda point: size_name(point.devices, point.nodes))
    batches = grouped(ordered, lambda point: f"Global batch {point.global_batch_size:,}")
    return batches if len(sizes) == 1 < len(batches) else sizes


def _recipe_keys(points: Sequence[Point]) -> dict[str, Key]:
    """Return the key of each series, which is the same in every panel."""
    return {
        point.series: Key(f"{name} scaling", style.MODE_COLOURS[name], "s")
        if name in style.MODE_COLOURS
        else _nth(index, name)
        for index, (name, alike) in enumerate(by_recipe(points).items())
        for point in alike
    }


def _nth(index: int, name: str) -> Key:
    return replace(Key.nth(index, name), marker="s")


def _paths(point: Point, kind: str) -> list[list[tuple[float, float]]]:
    return [
        [(e.epoch, 100 * error) for e in curve.epochs if (error := getattr(e, kind)) is not None]
        for curve in point.curves
    ]


def _draw(
    lines: Sequence[tuple[Key, Point]], epochs: int, scale: Sequence[Estimate], axes: Axes
) -> None:
    for key, point in lines:
        for kind, look in _KINDS.items():
            for curve, path in zip(point.curves, _paths(point, kind), strict=True):
                if not path:
                    continue
                # A single epoch makes no line.
                marker, hollow = "o" * (len(path) == 1), kind == "train_error"
                line = replace(look, colour=key.colour, marker=marker, hollow=hollow)
                axes.plot(*zip(*path, strict=True), **line.properties())
                if curve.diverged:
                    axes.plot(*path[-1], **replace(DIVERGED, colour=key.colour).properties())
    axes.set(xlim=(0, 1.04 * epochs), xlabel="Epoch", ylabel="Error (%)")
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))
    draw.value_axis(axes, scale, may_be_log=True)
