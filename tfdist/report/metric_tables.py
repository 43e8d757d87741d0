"""Build the tables of the user's metrics, and of targets on them, for the terminal and the page."""

from collections.abc import Iterator
from typing import Any

from tfdist.analysis.equal_work import aimed, with_metrics
from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers, tables
from tfdist.report.document import Table
from tfdist.report.tables import Column, number

EPOCHS_RUN = number("epochs_run", "Epochs\nrun")
TO_TARGET = [
    number("reached", "Reached", str),
    number("epochs_to_target", "Epochs to\ntarget"),
    number("wall_seconds_to_target", "Wall time\nto target", numbers.duration),
    number("cost_usd_to_target", "Cost to\ntarget", numbers.dollars),
]
_SETUP = [*tables.SIZE, tables.GLOBAL_BATCH]
_TARGET = [*_SETUP, Column("target", "Target"), tables.metric("target_best", "Best"), *TO_TARGET]


def metric_tables(summary: Summary) -> Iterator[Table]:
    """Yield the tables that have rows. A target that is an accuracy stands beside the accuracy."""
    if points := [point for point in with_metrics(summary.points) if point.metrics]:
        names = dict.fromkeys(name for point in points for name in point.metrics or ())
        columns = [*_SETUP, EPOCHS_RUN, *(tables.metric(_key(name), name) for name in names)]
        yield Table("Metrics of the last epoch", list(map(_row, points)), columns)
    if points := [point for point in aimed(summary.points) if not point.target_accuracy]:
        yield Table("To the target", list(map(_row, points)), _TARGET)


def reached(point: Point) -> str | None:
    """Say how many of the point's repeats reached its target."""
    if point.target_reached is None:
        return "never" if aimed([point]) else None
    if point.target_reached or not point.target_repeats:
        return "yes" if point.target_reached else "never"
    return f"{point.target_repeats} of {point.repeats + point.diverged_repeats}"


def _row(point: Point) -> dict[str, Any]:
    metrics = {_key(name): value for name, value in (point.metrics or {}).items()}
    return point.row() | metrics | {"reached": reached(point)}


def _key(name: str) -> str:
    """Return a key that no other column has, whatever the user named the metric."""
    return f"metrics[{name}]"
