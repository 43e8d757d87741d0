"""List the figures of a report, and say which a Summary supports."""

from collections.abc import Callable
from dataclasses import replace

from tfdist.analysis.summary import Summary
from tfdist.report.figures import (
    accuracy_figures,
    allreduce_figures,
    diagnosis_figures,
    error_grid,
    methods,
    scaling_figures,
    usage_figures,
)
from tfdist.report.figures.chart import Chart
from tfdist.util.errors import InputError, suggest
from tfdist.util.wording import joined

FIGURES: dict[str, Callable[[Summary], Chart]] = {
    "throughput": scaling_figures.throughput_chart,
    "speedup": scaling_figures.speedup_chart,
    "efficiency": scaling_figures.efficiency_chart,
    "step-time": scaling_figures.step_time_chart,
    "step-time-increase": scaling_figures.step_time_increase_chart,
    "all-reduce": methods.all_reduce_chart,
    "training-time": scaling_figures.training_time_chart,
    "cost": scaling_figures.cost_chart,
    "metrics": accuracy_figures.metrics_chart,
    "error-by-epoch": accuracy_figures.error_by_epoch_chart,
    "error-by-time": accuracy_figures.error_by_time_chart,
    "training-error": accuracy_figures.training_error_chart,
    "error-by-size": error_grid.error_by_size_chart,
    "best-accuracy": accuracy_figures.best_accuracy_chart,
    "time-to-target": scaling_figures.time_to_target_chart,
    "cost-to-target": scaling_figures.cost_to_target_chart,
    "step-breakdown": diagnosis_figures.step_breakdown_chart,
    "input-wait": scaling_figures.input_wait_chart,
    "collectives": allreduce_figures.collectives_chart,
    "resources": usage_figures.resources_chart,
    "gpu-use": usage_figures.gpu_use_chart,
}
"""An entry here puts a figure in the files, the HTML page and the Python API."""


def supported_charts(summary: Summary) -> dict[str, Chart]:
    return {name: chart for name in FIGURES if (chart := get_chart(summary, name)).panels}


def figure_names(summary: Summary) -> list[str]:
    """Return the names of the figures that `summary` has the data for."""
    return list(supported_charts(summary))


def get_chart(summary: Summary, name: str) -> Chart:
    """Return the named chart, which has no panels if there is no data for it."""
    if name not in FIGURES:
        raise InputError(f"there is no figure named {name!r}.", suggest(name, FIGURES))
    chart = FIGURES[name](summary)
    if chart.subtitle:  # It is not about the trainings.
        return chart
    modes = {point.mode for point in summary.points if point.devices > 1}
    mode = f"{modes.pop()} scaling" if len(modes) == 1 else ""
    settings = [f"Settings: {joined(*summary.common_settings)}."] * bool(summary.common_settings)
    subtitle = joined(*summary.workload, mode)
    return replace(chart, subtitle=subtitle, caveats=[*chart.caveats, *settings])
