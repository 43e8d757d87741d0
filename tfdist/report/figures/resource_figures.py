"""Chart the cores, memory and GPUs that the workers used over time."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.figures import style
from tfdist.report.figures.chart import Chart, Key, Panel

# Each column of a record has a panel's title, an axis label, and a factor for that unit.
_RESOURCES = {
    "cpu_cores": ("CPU", "Cores in use", 1),
    "memory_mib": ("Memory", "Resident (GiB)", 2**-10),
    "gpu_percent": ("GPU utilisation", "Time with a kernel running (%)", 1),
    "gpu_memory_mib": ("GPU memory", "On the fullest GPU (GiB)", 2**-10),
    "gpu_watts": ("GPU power", "Watts per GPU", 1),
}


def resources_chart(summary: Summary) -> Chart:
    sampled = [point for point in summary.points if point.usage and point.usage.workers]
    largest = sorted(sampled, key=lambda point: -point.devices)[: len(style.OTHER_COLOURS)]
    lines = [
        (Key(point.name, colour, dashes=()), point)
        for point, colour in zip(largest, style.OTHER_COLOURS, strict=False)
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
