"""List the figures of a report, say which a Summary supports, and write their files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from tfdist.analysis.summary import Summary
from tfdist.report.figures import (
    accuracy_figures,
    allreduce_figures,
    diagnosis_figures,
    methods,
    scaling_figures,
)
from tfdist.report.figures.canvas import chart_figure, write_image
from tfdist.report.figures.chart import Chart
from tfdist.util.errors import InputError, suggest
from tfdist.util.files import atomic_write

FIGURES: dict[str, Callable[[Summary], Chart]] = {
    "throughput": scaling_figures.throughput_chart,
    "efficiency": scaling_figures.efficiency_chart,
    "all-reduce": methods.all_reduce_chart,
    "training-time": scaling_figures.training_time_chart,
    "cost": scaling_figures.cost_chart,
    "metrics": accuracy_figures.metrics_chart,
    "error-by-epoch": accuracy_figures.error_by_epoch_chart,
    "error-by-time": accuracy_figures.error_by_time_chart,
    "training-error": accuracy_figures.training_error_chart,
    "best-accuracy": accuracy_figures.best_accuracy_chart,
    "time-to-target": scaling_figures.time_to_target_chart,
    "cost-to-target": scaling_figures.cost_to_target_chart,
    "step-breakdown": diagnosis_figures.step_breakdown_chart,
    "collectives": allreduce_figures.collectives_chart,
    "resources": diagnosis_figures.resources_chart,
}
"""An entry here puts a figure in the files, the HTML page and the Python API."""
FORMATS = ("png", "svg", "pdf")


def supported_charts(summary: Summary) -> dict[str, Chart]:
    return {name: chart for name, make in FIGURES.items() if (chart := make(summary)).panels}


def figure_names(summary: Summary) -> list[str]:
    """Return the names of the figures that `summary` has the data for."""
    return list(supported_charts(summary))


def get_figure(summary: Summary, name: str) -> Figure:
    """Draw a new Figure that pyplot does not track. If there is no data, the figure says so."""
    if name not in FIGURES:
        raise InputError(f"there is no figure named {name!r}.", suggest(name, FIGURES))
    return _figure(summary, FIGURES[name](summary))


def save_figure(figure: Figure, path: Path) -> None:
    """Save a figure in the format that the name of `path` ends with."""
    format = _checked(path.suffix[1:].lower())
    with atomic_write(path) as file:
        write_image(figure, file, format)


def write_figures(summary: Summary, folder: Path, formats: Sequence[str] = ("png",)) -> list[Path]:
    """Write the figures that have something to show, and remove earlier ones that now do not."""
    formats = list(dict.fromkeys(map(_checked, formats)))
    charts = supported_charts(summary)
    written = []
    try:
        for name in FIGURES:
            figure = _figure(summary, charts[name]) if name in charts else None
            for path in (folder / f"{name}.{format}" for format in formats):
                if figure:
                    save_figure(figure, path)
                    written.append(path)
                else:
                    path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"figures cannot be written to {folder}: {error.strerror}.",
            "Give tfdist report --figures a folder that you can write to.",
        ) from None
    return written


def _figure(summary: Summary, chart: Chart) -> Figure:
    return chart_figure(chart, ", ".join(summary.common_settings))


def _checked(format: str) -> str:
    if format not in FORMATS:
        raise InputError(f"figures have no format {format!r}.", suggest(format, FORMATS))
    return format
