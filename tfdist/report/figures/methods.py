"""Chart the all-reduce methods as bars, side by side at each size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, pairwise

from matplotlib.axes import Axes

from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report.figures import axes as draw
from tfdist.report.figures import style
from tfdist.report.figures.chart import Chart, Key, Panel
from tfdist.report.figures.lines import caveats, reading_keys
from tfdist.report.series_names import method_name, scope
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted


def all_reduce_chart(summary: Summary) -> Chart:
    measured = [p for p in summary.points if p.images_per_second and not p.outside]
    comparisons = {
        title: points
        for title, points in grouped(measured, scope).items()
        if len({point.method for point in points}) > 1
    }
    # Keys cover all that was measured, so that a method has the same marker in every figure.
    by_method = grouped(measured, lambda point: point.method).values()
    keys = {
        alike[0].method: Key(_name(alike), style.colour(alike[0].strategy), marker)
        for alike, marker in zip(by_method, cycle(style.MARKERS))
    }
    panels = []
    for title, compared in comparisons.items():
        legend = list(dict.fromkeys(keys[point.method] for point in compared))
        legend += reading_keys(compared, _speed)
        panels.append(Panel(title, partial(_draw, compared, keys), legend))
    return Chart("Throughput of each all-reduce method", panels, caveats=caveats(summary))


def _name(alike: Sequence[Point]) -> str:
    method, asked = method_name(alike), alike[0].strategy.partition(":")[2]
    ran = {point.effective_collective or "none" for point in alike} - {"none"}
    obvious = not ran or (asked and all(name.startswith(asked) for name in ran))
    return method if obvious else f"{method}, ran {' or '.join(sorted(ran))}"


def _speed(point: Point) -> Estimate:
    assert point.images_per_second
    return point.images_per_second


def _draw(points: Sequence[Point], keys: Mapping[str, Key], axes: Axes) -> None:
    groups = grouped(points, lambda point: point.devices)
    counts = sorted(groups)
    octaves = min((math.log2(b / a) for a, b in pairwise(counts)), default=1)
    room = 0.8 * min(octaves, 1)
    width = room / max(map(len, groups.values()))
    for devices, compared in groups.items():
        fewest_nodes = min(point.nodes for point in compared)
        for index, point in enumerate(compared):
            middle = devices * 2 ** (width * (index - (len(compared) - 1) / 2))
            left, right = middle * 2 ** (-width / 2), middle * 2 ** (width / 2)
            key, speed = keys[point.method], _speed(point)
            axes.bar(left, speed.value, right - left, align="edge", color=key.colour, alpha=0.6)
            draw.draw_marks(axes, replace(key, hollow=bool(point.shared_cores)), [(middle, speed)])
            if point.nodes > fewest_nodes:
                draw.label_point(axes, middle, speed.value, counted(point.nodes, "node"))
    draw.device_axis(axes, points)
    axes.set_xlim(counts[0] / 2 ** (room * 0.7), counts[-1] * 2 ** (room * 0.7))
    axes.grid(visible=False, axis="x")
    axes.set_ylabel(draw.per_second(points))
    draw.value_axis(axes, list(map(_speed, points)), may_be_log=False)
