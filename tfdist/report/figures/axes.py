"""Draw what all panels have in common: scales, ticks, lines, markers and intervals."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import seaborn
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullLocator

from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.trained_work import common_unit
from tfdist.report import numbers
from tfdist.report.figures import style
from tfdist.report.figures.chart import Key
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

LOG_SPAN = 12
"""Values further apart than this factor get a log axis."""
MAX_SHIFT_OCTAVES = 0.12
"""Series at one size are drawn at most this far apart. More would distort steep lines."""

Line = tuple[Key, Sequence[tuple[float, float]]]
Mark = tuple[float, Estimate]


def draw_lines(axes: Axes, lines: Sequence[Line]) -> None:
    """Draw all the lines of a panel in one call, since each call of seaborn is slow."""
    rows = [(x, y, str(index)) for index, (_, path) in enumerate(lines) for x, y in path]
    if not rows:
        return
    x, y, names = map(list, zip(*rows, strict=True))
    keys = {str(index): key for index, (key, _) in enumerate(lines)}
    seaborn.lineplot(
        x=x,
        y=y,
        hue=names,
        style=names,
        palette={name: key.colour for name, key in keys.items()},
        dashes={name: key.dashes or "" for name, key in keys.items()},
        estimator=None,
        sort=False,
        legend=False,
        ax=axes,
    )


def draw_marks(axes: Axes, key: Key, marks: Sequence[Mark], **changes: float) -> None:
    """Draw markers, each with its interval where it has one."""
    if not marks:
        return
    # One line with gaps is quicker to draw, and smaller as SVG, than one for each interval.
    ends = [
        (x, end)
        for x, estimate in marks
        if estimate.low is not None and estimate.high is not None
        for end in (math.nan, estimate.low, estimate.high)
    ][1:]
    if ends:
        axes.plot(*zip(*ends, strict=True), color=key.colour, linewidth=1, marker="_", zorder=3)
    look = replace(key, dashes=None).properties(**changes)
    axes.plot([x for x, _ in marks], [y.value for _, y in marks], zorder=4, clip_on=False, **look)


def draw_at_edge(axes: Axes, key: Key, places: Sequence[float], edge: float = 0) -> None:
    """Mark runs that have no value on the panel's lower (0) or upper (1) edge."""
    if places:
        look = replace(key, dashes=None).properties(markeredgewidth=1.8, markersize=7)
        along = axes.get_xaxis_transform()
        axes.plot(places, [edge] * len(places), transform=along, zorder=5, clip_on=False, **look)


def side_by_side(lines: int, places: Collection[int]) -> list[float]:
    """Return a factor on x for each line, since points that coincide would hide one another."""
    octaves = math.log2(max(places) / min(places))
    spacing = min(0.012 * (octaves + 0.6), MAX_SHIFT_OCTAVES / lines) if octaves else 0.5 / lines
    return [2 ** (spacing * (index - (lines - 1) / 2)) for index in range(lines)]


def per_second(points: Iterable[Point]) -> str:
    """Return the label of an axis of throughput."""
    return f"{common_unit(points).capitalize()} per second"


def label_point(axes: Axes, x: float, y: float, text: str, rise: float = -14) -> None:
    axes.annotate(
        text, (x, y), (0, rise), textcoords="offset points", ha="center", size=8, color=style.GREY
    )


def value_axis(axes: Axes, estimates: Sequence[Estimate], *, may_be_log: bool) -> None:
    """Fit the y axis to `estimates`: from zero, or logarithmic where they lie far apart."""
    smallest = min(estimate.value for estimate in estimates)
    largest = max(estimate.value for estimate in estimates)
    # An interval from two noisy repeats can be so long that it would flatten everything else.
    top = min(max(estimate.high or estimate.value for estimate in estimates), 2 * largest)
    if may_be_log and 0 < smallest < largest / LOG_SPAN:
        axes.set_yscale("log")
        axes.set_ylim(smallest / 1.4, top * 1.3)
        log_ticks(axes.yaxis, largest / smallest)
        label = axes.get_ylabel()
        axes.set_ylabel(label + (",\n" if len(label) > 20 else ", ") + "log scale")
    else:
        axes.set_ylim(0, top * 1.08 or 1)
        plain_ticks(axes.yaxis)


def fitted_axis(axes: Axes, estimates: Sequence[Estimate]) -> None:
    """Fit the y axis closely to values that may be negative, or lie near one another."""
    low, high = min(one.value for one in estimates), max(one.value for one in estimates)
    if 0 < low < high / LOG_SPAN:
        value_axis(axes, estimates, may_be_log=True)
        return
    margin = 0.08 * (high - low) or 0.1 * abs(high) or 1
    axes.set_ylim(low - margin, high + margin)
    axes.ticklabel_format(axis="y", useOffset=False)


def signed_axis(axes: Axes, estimates: Sequence[Estimate]) -> None:
    """Fit the y axis to changes in either direction, with a line at zero."""
    values = [0, *(estimate.value for estimate in estimates)]
    low, high = min(values), max(values)
    room = (high - low) or 1
    ends = [end for one in estimates for end in (one.low, one.high) if end is not None]
    low, high = max(min([low, *ends]), low - room), min(max([high, *ends]), high + room)
    axes.set_ylim(low - 0.08 * room, high + 0.08 * room)
    axes.axhline(0, color="#999999", linewidth=0.9, zorder=1.2, label="_zero")
    plain_ticks(axes.yaxis)


def plain_ticks(axis: Axis) -> None:
    """Label the ticks of a linear axis with commas, and all with as many decimals."""

    def label(value: float, position: float) -> str:
        decimals = max(
            len(numbers.short(t).partition(".")[2])
            for t in (0, *axis.get_majorticklocs().round(12))
        )
        return f"{round(value, decimals) + 0:,.{decimals}f}"

    axis.set_major_formatter(label)


def log_ticks(axis: Axis, span: float) -> None:
    """Put ticks at 1, 2 and 5 if there is room. `span` is the largest value over the smallest."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 3000 else (1,), numticks=20))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, position: numbers.short(value))


def log2_axis(axes: Axes, values: Iterable[int], label: str, most_ticks: int = 14) -> list[int]:
    """Make the x axis log-2, with ticks at those of `values` that have room, and return them."""
    counts = sorted(set(values))
    axes.set_xscale("log", base=2)
    axes.set_xlim(counts[0] / 1.25, counts[-1] * 1.25)
    room = math.log2(counts[-1] / counts[0]) / most_ticks
    ticks: list[int] = []
    # Powers of two come first.
    for count in sorted(counts, key=lambda count: count.bit_count() > 1):
        if all(abs(math.log2(count / tick)) > room for tick in ticks):
            ticks.append(count)
    ticks.sort()
    axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(label)
    return ticks


def device_axis(axes: Axes, points: Sequence[Point], *, linear: bool = False) -> None:
    """Put device counts on the x axis, with their nodes and a line where one node ends."""
    kinds = {point.device_type for point in points}
    label = "GPUs" if kinds == {"gpu"} else "CPU devices" if kinds == {"cpu"} else "Devices"
    ticks = log2_axis(axes, (point.devices for point in points), label)
    at = grouped(points, lambda point: point.devices)
    if linear:
        axes.set_xscale("linear")
        margin = 0.06 * (max(at) - min(at)) or 1
        axes.set_xlim(min(at) - margin, max(at) + margin)
        axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    if math.log2(ticks[-1] / ticks[0]) <= 5 and all(n.bit_count() == 1 for n in ticks):
        labels = [_count_and_nodes(count, at[count]) for count in ticks]
        axes.set_xticks(ticks, labels)
        if ticks[-1] > 16 * ticks[0]:
            axes.tick_params("x", labelsize=8)
    boundaries = node_boundaries(points)
    for x, per_node in boundaries.items():
        axes.axvline(x, color="#999999", linewidth=0.9, zorder=1.2, label="_nodes")
        axes.annotate(
            f"{per_node} per node" if x == max(boundaries) else str(per_node),
            (x, 1),
            (-3, 3),
            xycoords=axes.get_xaxis_transform(),
            textcoords="offset points",
            size=7.5,
            color=style.GREY,
        )


def node_boundaries(points: Sequence[Point]) -> dict[float, int]:
    """Map each place on the device axis where a second node comes in to the devices per node."""
    counts = sorted({point.devices for point in points})
    sizes = {p.devices_per_node or math.ceil(p.devices / p.nodes) for p in points if p.nodes > 1}
    return {
        math.sqrt(size * next(count for count in counts if count > size)): size
        for size in sorted(sizes)
        if counts[0] <= size < counts[-1]
    }


def _count_and_nodes(count: int, points: Sequence[Point]) -> str:
    nodes, *others = {point.nodes for point in points}
    return f"{count:,}" if others or nodes == 1 else f"{count:,}\n{counted(nodes, 'node')}"
