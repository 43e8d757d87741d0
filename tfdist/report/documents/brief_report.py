"""Build the one table that a report shows without --details, and the notes that it needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tfdist.analysis import equal_work
from tfdist.analysis.point import Note, Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers, tables
from tfdist.report.document import Block, Items, Table
from tfdist.report.metric_tables import EPOCHS_RUN, reached
from tfdist.report.series_names import series_name
from tfdist.report.spending import epoch_time_columns
from tfdist.report.tables import Column, Interval, Row, number
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined

# These notes are about columns that only --details shows.
_LEFT_TO_DETAILS = ("unequal_steps", "cpu_hours", "one_repeat")


def brief_blocks(
    summary: Summary, rows: Sequence[Row], general: Iterable[Note], footnotes: Iterable[Note]
) -> Iterator[Block]:
    """`rows` are those of the summary's points, with their `footnotes` marked."""
    headings = {
        name: series_name(series)
        for name, series in grouped(summary.points, lambda point: point.series).items()
    }
    if len(set(headings.values())) < len(headings):  # One strategy ran by name and as `auto`.
        headings = {name: name for name in headings}
    shown = [
        {**row, **_cells(point), "series": headings[point.series]}
        for point, row in zip(summary.points, rows, strict=True)
    ]
    yield Table(joined(*summary.workload, summary.pricing.title), shown, _columns(summary))
    yield Items("", [note.text for note in footnotes], numbered=True)
    sizes = {(point.devices, point.nodes) for point in summary.points}
    credits = {line for size in sizes for line in summary.pricing.sources(*size)}
    notes = (note.text for note in general if note.kind not in _LEFT_TO_DETAILS)
    yield Items("", [text for text in notes if text not in credits])


def _cells(point: Point) -> Row:
    # A benchmark's own time and cost compare with nothing, so it has only its projection.
    whole = bool(point.epochs) or point.outside
    time, cost = point.train_seconds or point.wall_time, point.cost_usd
    accuracy = point.best_val_accuracy or point.given_accuracy
    loss = None if accuracy else (point.metrics or {}).get("val_loss")
    return {
        "time": time.value if whole and time else None,
        "cost": cost.value if whole and cost else None,
        "best_accuracy": accuracy and accuracy.value,
        "val_loss": loss,
        "reached": reached(point),
    }


def _columns(summary: Summary) -> list[Column]:
    points = summary.points
    aimed = bool(equal_work.aimed(points))
    lengths = {point.epochs_run for point in points if point.epochs_run}
    # Without a length there is no other cost to show.
    priced = any((point.cost_usd and point.epochs) or point.projected_cost_usd for point in points)
    efficiency = replace(number("efficiency", "Efficiency", numbers.percent), spare=True)
    return [
        *tables.SIZE,
        replace(tables.GLOBAL_BATCH, spare=True),
        tables.throughput("speed", summary.unit, str),
        Interval("images_per_second", "95%\ninterval", numbers.significant),
        number("speedup", "Speed-up", numbers.significant),
        *[efficiency] * (not aimed),
        *[EPOCHS_RUN] * (len(lengths) > 1),
        number("time", "Training\ntime", numbers.duration),
        *epoch_time_columns(summary),
        number("cost", "Cost", numbers.dollars),
        number("projected_train_seconds", "Projected\ntime", numbers.duration),
        number("projected_cost_usd", "Projected\ncost", numbers.dollars),
        *[tables.per_million(summary.unit)] * (not priced),
        number("best_accuracy", "Best\naccuracy", numbers.accuracy),
        tables.metric("val_loss", "val_loss"),
        number("reached", "Target\nreached", str),
        number("wall_seconds_to_target", "Wall time\nto target", numbers.duration),
        tables.FOOTNOTES,
    ]
