"""Draw a named bar for each series, where each has one point and so no line to draw."""

from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tfdist.analysis import equal_work
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.report import numbers
from tfdist.report.figures import style
from tfdist.report.figures.axes import plain_ticks
from tfdist.report.figures.canvas import wrap_label
from tfdist.report.figures.chart import Key, Panel, in_parts
from tfdist.report.series_names import distinct_context, method_name, shared_context
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined, size_name

MOST_BARS = 9
FEWEST_SLOTS = 3
"""A panel has room for at least this many bars, so that a lone bar does not fill it."""
LONGEST_NAME = 64

Bar = tuple[str, Point, Estimate]


def has_no_lines(points: Sequence[Point]) -> bool:
    series = {point.series for point in points}
    return len(series) == len(points) > 1 and not any(point.outside for point in points)


def bar_panels(
    points: Sequence[Point],
    of: Callable[[Point], Estimate | None],
    label: str,
    amount: Callable[[Point], str] | None,
) -> list[Panel]:
    """Return panels of bars. Points that differ in work or in `amount` never share one."""
    tasks = equal_work.one_of_each_work(list(points))

    def title(point: Point) -> str:
        return joined(equal_work.work_name(point, tasks), amount and amount(point))

    panels = []
    for heading, alike in grouped(points, title).items():
        names = _names(alike)
        bars = [(name, p, value) for name, p in zip(names, alike, strict=True) if (value := of(p))]
        top = max(value.high or value.value for *_, value in bars)
        axis = f"{label}, projected" if amount and not alike[0].epochs else label
        if _one_size(alike):
            axis += f", with {size_name(alike[0].devices, alike[0].nodes)}"
        panels += [
            Panel(part, partial(_draw, some, axis, top), names=[name for name, *_ in some])
            for part, some in in_parts(heading, bars, MOST_BARS)
        ]
    return panels


def _one_size(points: Sequence[Point]) -> bool:
    return len({(point.devices, point.nodes) for point in points}) == 1


def _names(points: Sequence[Point]) -> list[str]:
    shared = shared_context(points)
    modes, sizes = len({point.mode for point in points}) > 1, not _one_size(points)
    return [
        joined(
            method_name([p]),
            p.mode * modes,
            distinct_context(p, shared),
            size_name(p.devices, p.nodes) * sizes,
        )
        for p in points
    ]


def _draw(bars: Sequence[Bar], label: str, top: float, axes: Axes) -> None:
    by_mode = len({p.strategy for _, p, _ in bars}) == 1 < len({p.mode for _, p, _ in bars})
    for place, (name, point, estimate) in enumerate(bars):
        colour = style.MODE_COLOURS[point.mode] if by_mode else style.colour(point.strategy)
        key = Key(name, colour, "o", hollow=bool(point.shared_cores))
        end = estimate.high or estimate.value
        axes.barh(place, estimate.value, height=0.3, color=key.colour, alpha=0.6, linewidth=0)
        axes.plot([estimate.low or end, end], [place, place], color=key.colour)
        axes.plot(estimate.value, place, **key.properties())
        shown = "\n".join(wrap_label(name, LONGEST_NAME, 2))
        text = f"{shown}: {numbers.significant(estimate.value)}"
        axes.annotate(
            text, (0, place - 0.17), (3, 0), textcoords="offset points", va="bottom", size=9
        )
    axes.set(
        xlim=(0, top * 1.05 or 1),
        ylim=(max(len(bars), FEWEST_SLOTS) - 0.6, -0.8),
        yticks=[],
        xlabel=label,
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    plain_ticks(axes.xaxis)
