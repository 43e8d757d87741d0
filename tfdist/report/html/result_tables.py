"""Build the page's sortable tables of speed, of time and cost, and of accuracy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfdist.analysis.equal_work import trained
from tfdist.analysis.point import Note, Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers, tables
from tfdist.report.document import Table
from tfdist.report.html import blocks
from tfdist.report.html.blocks import Html, macros
from tfdist.report.html.sections import numbered_notes
from tfdist.report.metric_tables import TO_TARGET, metric_tables
from tfdist.report.spending import epoch_time_columns, spending
from tfdist.report.tables import Column, number
from tfdist.util.wording import capitalised, counted

# These notes hold for whole columns, which say so themselves.
_COLUMN_NOTES = ("projected", "unequal_steps", "price", "cpu_hours")

_STANDING = [Column("footnotes", "Warnings"), Column("standing", "Status"), tables.GLOBAL_BATCH]
_AUGMENTED = number("augmented_images_per_second", "Augmented images/s", numbers.significant)
_SCALING = [
    tables.STEP_TIME,
    number("speedup", "Speed-up", numbers.significant),
    number("efficiency", "Efficiency", numbers.percent),
    Column("baseline_devices", "Baseline devices", numeric=True, usual=1),
    tables.COLLECTIVE,
    number("repeats", "Repeats"),
]


def results_section(summary: Summary) -> Iterator[Html]:
    if not summary.points:
        return
    points, numbered = summary.points, numbered_notes(summary)

    def table(title: str, shown: Sequence[Point], columns: Sequence[Column]) -> Html:
        return blocks.table(Table(title, [_row(point, numbered) for point in shown], columns))

    if any(point.repeats > 1 for point in points):
        yield macros.paragraph("A range under a value is its 95% interval over repeats.")
    copies = any((point.augment_copies or 1) > 1 for point in points)
    # The result comes first in each table, since a phone shows only its first columns.
    speed = [*tables.SIZE, tables.throughput("images_per_second", summary.unit), *_STANDING]
    yield table("Speed", points, [*speed, *[_AUGMENTED] * copies, *_SCALING])
    if timed := [
        p
        for p in points
        if p.train_seconds
        or p.epoch_seconds
        or (p.outside and p.wall_time)
        or p.cost_usd_per_million_images
    ]:
        title = f"Time and cost {summary.pricing.title}" if summary.pricing else "Time"
        yield table(title, timed, _time_columns(summary))
        notes = summary.price_lines
        if any(point.projected_train_seconds for point in points):
            notes.append("Equal steps need not be equal work, so compare the projected columns.")
        if notes:
            yield macros.paragraph(" ".join(notes))
    if learned := [*trained(points), *(point for point in points if point.given_accuracy)]:
        yield table("Accuracy", learned, _accuracy_columns(summary))
    yield from map(blocks.table, metric_tables(summary))


def _time_columns(summary: Summary) -> list[Column]:
    key, name, show = spending(summary)
    projected = f"projected to {counted(summary.project_epochs, 'epoch')}"
    return [
        *tables.SIZE,
        number("projected_train_seconds", f"Time, {projected}", numbers.duration),
        number(f"projected_{key}", f"{capitalised(name)}, {projected}", show),
        number("train_seconds", "Training time", numbers.duration),
        number(key, f"{capitalised(name)} of run", show),
        *epoch_time_columns(summary),
        number("wall_seconds", "Wall time", numbers.duration),
        Column("length", "Length of run"),
        number("cost_usd_per_epoch", "Per epoch", numbers.dollars),
        tables.per_million(summary.unit),
        number("price_usd_per_gpu_hour", "Per GPU-hour", numbers.dollars),
        number("price_usd_per_useful_gpu_hour", "Per useful GPU-hour", numbers.dollars),
        number("idle_gpu_share", "Paid for idle GPUs", numbers.percent),
    ]


def _accuracy_columns(summary: Summary) -> list[Column]:
    return [
        *tables.SIZE,
        number("val_accuracy", "Final top-1", numbers.accuracy),
        number("val_top5_accuracy", "Final top-5", numbers.accuracy),
        number("best_val_accuracy", "Best top-1", numbers.accuracy),
        number("best_val_top5_accuracy", "Best top-5", numbers.accuracy),
        Column("outcome", "Outcome"),
        tables.GLOBAL_BATCH,
        number("epochs_run", "Epochs run"),
        number("epochs_to_target", "Epochs to target"),
        number("wall_seconds_to_target", "Wall time to target", numbers.duration),
        number("cost_usd_to_target", f"Cost to target, {summary.pricing.title}", numbers.dollars),
    ]


def _row(point: Point, numbered: Mapping[Note, int]) -> dict[str, Any]:
    notes = (note for note in point.notes if note in numbered and note.kind not in _COLUMN_NOTES)
    footnotes = sorted(map(numbered.__getitem__, notes))
    # A target on another metric has a table of its own.
    elsewhere = {} if point.target_accuracy else dict.fromkeys(one.key for one in TO_TARGET)
    return (
        point.row()
        | elsewhere
        | {
            "standing": _status(point),
            "footnotes": footnotes or None,
            "baseline_devices": point.baseline_devices if point.speedup else None,
            "repeats": point.repeats if point.run_ids else None,
            "length": _length(point),
            "outcome": _outcome(point),
        }
    )


def _status(point: Point) -> str | None:
    if point.outside:
        return "outside table"
    if point.status == "ok":
        return "shared cores" if point.shared_cores else "fastest" if point.fastest else None
    kind = (point.failure_kind or "").replace("_", " ")
    return f"{point.status}: {kind}" if kind else point.status


def _length(point: Point) -> str:
    if point.epochs:
        epochs = point.epochs_run or point.epochs
        return f"{numbers.short(epochs)} {'epoch' if epochs == 1 else 'epochs'}"
    return "outside table" if point.outside else counted(point.steps or 0, "step")


def _outcome(point: Point) -> str | None:
    if point.diverged:
        return "some repeats diverged" if point.repeats else "diverged"
    if not (point.target and point.target_accuracy):
        return None
    goal = point.target.name
    if point.target_reached:
        return f"reached {goal}"
    return f"only some repeats reached {goal}" if point.target_repeats else f"missed {goal}"
