"""Chart the cores, memory and GPUs that the workers used over time."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tfdist.analysis.equal_work import distinct_runs
from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.figures import style
from tfdist.report.figures.chart import Chart, Key, Panel
from tfdist.report.series_names import point_name
from tfdist.results.diagnostics import GpuTrace

MOST_GPU_PANELS = 6

# Each column of a record has a panel's title, an axis label, and a factor for that unit.
_RESOURCES = {
    "cpu_cores": ("CPU", "Cores in use", 1),
    "memory_mib": ("Memory", "Resident (GiB)", 2**-10),
    "gpu_percent": ("GPU utilisation", "Time with a kernel running (%)", 1),
    "gpu_memory_mib": ("GPU memory", "On the fullest GPU (GiB)", 2**-10),
    "gpu_watts": ("GPU power", "Watts per GPU", 1),
}

_MEAN = Key("mean", "#0072B2", dashes=())
_LOWEST = Key("down to the least busy second", "#9ECAE9", "s")


def resources_chart(summary: Summary) -> Chart:
    sampled = [
        point for point in distinct_runs(summary.points) if point.usage and point.usage.workers
    ]
    largest = sorted(sampled, key=lambda point: -point.devices)[: len(style.OTHER_COLOURS)]
    colours = style.distinct([style.colour(p.strategy) for p in largest]) or style.OTHER_COLOURS
    lines = [
        (Key(point_name(point), colour, dashes=()), point)
        for point, colour in zip(largest, colours, strict=False)
    ]
    panels = []
    for column, (title, _, _) in _RESOURCES.items():
        if shown := [(key, point) for key, point in lines if _paths(point, column)]:
            panels.append(
                Panel(title, partial(_draw_usage, shown, column), [key for key, _ in shown])
            )
    notes = ["A line for each worker of one repeat, from its launch: start-up is included."]
    if len(sampled) > len(largest):
        notes.append(f"Only the {len(largest)} largest of {len(sampled)} points are drawn.")
    return Chart("Resources over time", panels, notes)


def _paths(point: Point, column: str) -> list[tuple[float, list[float]]]:
    """Return the sampling interval and the values of each worker that has any."""
    workers = point.usage.workers if point.usage else []
    return [(w.interval_seconds, values) for w in workers if (values := getattr(w, column))]


def _draw_usage(lines: Sequence[tuple[Key, Point]], column: str, axes: Axes) -> None:
    paths = [(key, *path) for key, point in lines for path in _paths(point, column)]
    unit, length = numbers.time_unit(max(each * len(values) for _, each, values in paths))
    _, label, factor = _RESOURCES[column]
    for key, each, values in reversed(paths):  # The largest runs lie on top.
        middles = (np.arange(len(values)) + 0.5) * each / length
        axes.plot(middles, np.multiply(values, factor), **key.properties(linewidth=1.2))
    highest = 100 if column == "gpu_percent" else max(max(v) for _, _, v in paths) * factor
    axes.set(xlabel=f"Time since launch ({unit})", ylabel=label, ylim=(0, 1.08 * highest or 1))
    axes.set_xlim(left=0)


def gpu_use_chart(summary: Summary) -> Chart:
    """Chart how busy the first worker's GPUs were in full runs, epoch by epoch."""
    traced = [
        (p, trace) for p in distinct_runs(summary.points) if p.epochs and (trace := _gpu_trace(p))
    ]
    largest = sorted(traced, key=lambda pair: -pair[0].devices)[:MOST_GPU_PANELS]
    panels = [
        Panel(
            point_name(p),
            partial(_draw_gpu_use, p, trace),
            [_MEAN, *[_LOWEST] * bool(trace.lowest)],
        )
        for p, trace in largest
    ]
    notes = ["This is the first worker of one repeat, from its launch."]
    if len(traced) > len(largest):
        notes.append(f"Only the {len(largest)} largest of {len(traced)} points are drawn.")
    return Chart("GPU use over the run", panels, notes, wide=True)


def _gpu_trace(point: Point) -> GpuTrace | None:
    """Return the fine trace or, from a record that has none, the first worker's coarse one."""
    if point.usage and point.usage.gpu_trace:
        return point.usage.gpu_trace
    paths = _paths(point, "gpu_percent")
    return GpuTrace(interval_seconds=paths[0][0], mean=paths[0][1]) if paths else None


def _draw_gpu_use(point: Point, trace: GpuTrace, axes: Axes) -> None:
    seconds = trace.interval_seconds * len(trace.mean)
    unit, length = numbers.time_unit(seconds)
    middles = (np.arange(len(trace.mean)) + 0.5) * trace.interval_seconds / length
    if trace.lowest:
        axes.fill_between(
            middles, trace.lowest, trace.mean, step="mid", color=_LOWEST.colour, linewidth=0.4
        )
    axes.plot(middles, trace.mean, **_MEAN.properties(linewidth=0.9))
    axes.set(xlim=(0, seconds / length), ylim=(0, 105), ylabel="GPU busy (%)")
    axes.set_xlabel(f"Time since launch ({unit})")
    axes.grid(visible=False, axis="x")
    # After a restart, or beside a repeat that diverged, the curve's clock is not the trace's.
    if point.curves and point.attempts == 1 and not point.diverged:
        ends = {one.epoch: one.wall_seconds / length for one in point.curves[0].epochs}
        ticks = MaxNLocator(10, steps=[1, 2, 5, 10], integer=True).tick_values(1, max(ends))
        marked = [int(tick) for tick in ticks if tick in ends]
        top = axes.secondary_xaxis("top")
        top.set_xticks([ends[epoch] for epoch in marked], list(map(str, marked)))
        top.set_xlabel("End of epoch")
        top.tick_params(length=3, top=True)
