"""Build what `tfdist report` prints: speed, accuracy, time and cost, or else the curves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tfdist.analysis.curves import metric_names
from tfdist.analysis.point import Note, Point
from tfdist.analysis.recommend.command_text import command_for
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.analysis.summary import Summary, metric_key
from tfdist.report import numbers, tables
from tfdist.report.document import Block, Code, Details, Document, Items, Paragraphs, Part, Table
from tfdist.report.documents.brief_report import brief_blocks
from tfdist.report.findings.coverage import kinds_in_answer
from tfdist.report.findings.opening import answer, speed_rankings
from tfdist.report.findings.standing_findings import standing, standing_json
from tfdist.report.findings.strategy_findings import fastest_strategy
from tfdist.report.metric_tables import EPOCHS_RUN, TO_TARGET, metric_tables, reached
from tfdist.report.notes import marks, sort_notes, substitution_lines
from tfdist.report.spending import epoch_time_columns, needs_saying, spending
from tfdist.report.tables import Column, Interval, Row, number
from tfdist.util.grouping import grouped
from tfdist.util.wording import capitalised, counted, size_name

_ACCURACY = [
    *tables.SIZE,
    tables.GLOBAL_BATCH,
    EPOCHS_RUN,
    number("accuracy", "Accuracy", str),
    number("best_val_accuracy", "Best", numbers.accuracy),
    number("val_top5_accuracy", "Top-5", numbers.accuracy),
    number("best_val_top5_accuracy", "Best\ntop-5", numbers.accuracy),
    number("target_name", "Target", str),
    *TO_TARGET,
]
_OR_PAGE = ", or --html FILE for figures"
_TIMES = ("train_seconds", "wall_seconds", "epoch_seconds")
_EPOCH = [
    number("epoch", "Epoch"),
    number("wall_seconds", "Wall\ntime", numbers.duration),
    number("learning_rate", "Learning\nrate", "{:.3g}".format),
]
_CURVE = [
    *_EPOCH,
    number("train_loss", "Training\nloss", "{:.4g}".format),
    number("val_loss", "Validation\nloss", "{:.4g}".format),
    number("train_error", "Training\nerror", numbers.accuracy),
    number("val_error", "Validation\nerror", numbers.accuracy),
    number("train_top5_error", "Training\ntop-5 error", numbers.accuracy),
    number("val_top5_error", "Validation\ntop-5 error", numbers.accuracy),
]


def report_document(summary: Summary, *, has_page: bool = False) -> Document:
    rows = summary.rows()
    blocks = _report(summary, rows)
    whole = {"points": rows} | (standing_json(summary.standing) if summary.standing else {})
    more = f"Add --details for every table and note{'' if has_page else _OR_PAGE}."
    return Document(
        blocks=blocks, json=whole, csv=rows, columns=tables.SIZE, more=more * bool(rows)
    )


def epochs_document(summary: Summary) -> Document:
    rows = summary.epoch_rows()
    return Document(blocks=_curves(summary), json={"epochs": rows}, csv=rows, columns=_CURVE)


def _report(summary: Summary, plain_rows: Sequence[Row]) -> Iterator[Part]:
    if not summary.points:
        hint = " tfdist allreduce DIR shows the all-reduce benchmarks." * bool(summary.benchmarks)
        yield Paragraphs([f"There are no runs to report.{hint}"])
        return
    general, footnotes = sort_notes(summary.points, said=kinds_in_answer(summary))
    rows = [
        {**row, **_cells(point, footnotes)}
        for point, row in zip(summary.points, plain_rows, strict=True)
    ]
    yield Paragraphs(answer(summary))
    details = _every_table(summary, rows, general, footnotes)
    yield Details(details, brief_blocks(summary, rows, general, footnotes))
    yield Items("What the repeats settled", standing(summary))
    yield from _next_step(summary)


def _every_table(
    summary: Summary, rows: Sequence[Row], general: Sequence[Note], footnotes: Iterable[Note]
) -> Iterator[Block]:
    yield Paragraphs(_preamble(summary))
    yield Table("Speed", rows, _speed_columns(summary.unit))
    yield Items("", [note.text for note in footnotes], numbered=True)
    if learned := [
        _accuracy_row(point, row)
        for point, row in zip(summary.points, rows, strict=True)
        if point.best_val_accuracy
        or point.given_accuracy
        or (point.epochs_run and point.trainer == "builtin")
    ]:
        yield Table("Validation accuracy", learned, _ACCURACY)
    yield from metric_tables(summary)
    measured = [row for row in rows if row["status"] == "ok" and not row["stand_in"]]
    if timed := [row for row in measured if not row["outside"] or any(map(row.get, _TIMES))]:
        yield Table(_time_title(summary), timed, _time_columns(summary))
    if measured and summary.pricing:
        title = f"Unit costs {summary.pricing.title}"
        yield Table(title, measured, _unit_cost_columns(summary.unit))
    # A CPU has no stated peak, so there the operations alone would only repeat the speed.
    if used := [row for row in measured if row["share_of_peak_flops"] or row["energy_wh"]]:
        yield Table("Use of the GPUs", used, _use_columns(summary.unit))
    yield Items("Fastest strategy", [] if summary.standing else list(fastest_strategy(summary)))
    yield Items("Notes", list(_closing_notes(summary, general)))


def _next_step(summary: Summary) -> Iterator[Block]:
    """Say how to settle a close lead, and how to train a script that was compared."""
    rankings = speed_rankings(summary)
    if not summary.standing and any(one.close and one.has_intervals for one in rankings):
        yield Paragraphs(["To settle a close lead, measure again with --repeats auto."])
    if len(rankings) != 1 or not rankings[0].points[1:]:
        return
    leader = rankings[0].points[0]
    if leader.epochs or not (leader.spec and leader.spec.script and leader.script_epochs):
        return
    text = "To train it on the leading set-up"
    if leader.global_batch_size != leader.script_batch_size:
        text += f", at a global batch of {leader.global_batch_size} and not the script's own"
    if leader.nodes + leader.server_nodes > 1:
        text += ", run this with --hosts or through Slurm"
    yield Paragraphs([f"{text}:"])
    length = TrainingLength.of_points([leader], None)
    yield Code([command_for(leader, length, None, summary.pricing, for_here=True) or ""])


def _curves(summary: Summary) -> Iterator[Block]:
    def named(row: Row) -> Row:
        text = f"{row['series']}, {size_name(row['devices'], row['nodes'])}, repeat {row['repeat']}"
        return {**row, "series": f"{text}, diverged" if row["diverged"] else text}

    points = [point for point in summary.points if point.curves]
    for trainer, alike in grouped(points, lambda point: point.trainer).items():
        names = metric_names(curve for point in alike for curve in point.curves)
        logged = [*_EPOCH, *(tables.metric(metric_key(name), name) for name in names)]
        rows = list(map(named, replace(summary, points=alike).epoch_rows()))
        yield Table("Epochs", rows, logged if trainer == "fit" else _CURVE)
    yield Items("Notes", substitution_lines(points))
    if not points:
        yield Paragraphs(["No run has finished an epoch. Only runs with --epochs have curves."])


def _speed_columns(unit: str) -> list[Column]:
    return [
        *tables.SIZE,
        tables.GLOBAL_BATCH,
        tables.throughput("speed", unit, str),
        Interval("images_per_second", "95%\ninterval", numbers.significant),
        number("augmented_speed", "Augmented\nimages/s", numbers.significant),
        tables.STEP_TIME,
        number("speedup", "Speed-up", numbers.significant),
        Interval("speedup", "95%\ninterval", numbers.significant),
        number("efficiency", "Efficiency", numbers.percent),
        tables.COLLECTIVE,
        tables.FOOTNOTES,
    ]


def _use_columns(unit: str) -> list[Column]:
    return [
        *tables.SIZE,
        number("flops_per_second", "TFLOP/s", lambda rate: numbers.significant(rate / 1e12)),
        number("share_of_peak_flops", "Share of\nthe peak", numbers.percent),
        number("gpu_watts", "Watts\nper GPU", numbers.significant),
        number("energy_wh", "Wh\nper run", numbers.significant),
        number("energy_wh_per_million_images", f"Wh per\n1M {unit}", numbers.significant),
    ]


def _unit_cost_columns(unit: str) -> list[Column]:
    return [
        *tables.SIZE,
        Column("billed_machines", "Machines\nbilled", numeric=True, usual=1),
        number("usd_per_hour", "Per\nhour", numbers.dollars),
        number("idle_gpu_share", "Paid for\nidle GPUs", numbers.percent),
        number("price_usd_per_gpu_hour", "Per\nGPU-hour", numbers.dollars),
        number("price_usd_per_useful_gpu_hour", "Per useful\nGPU-hour", numbers.dollars),
        tables.per_million(unit),
        number("cost_usd_per_epoch", "Per\nepoch", numbers.dollars),
        number("projected_cost_usd_per_epoch", "Per epoch,\nprojected", numbers.dollars),
    ]


def _accuracy_row(point: Point, row: Row) -> Row:
    """Return the row with its target, or without if another table has that."""
    if point.target and point.target.accuracy:
        return {**row, "target_name": point.target.name, "reached": reached(point)}
    return {**row, **dict.fromkeys(column.key for column in TO_TARGET)}


def _cells(point: Point, footnotes: dict[Note, int]) -> dict[str, Any]:
    """Return the values that the tables show besides the keys of the JSON output."""
    speed, accuracy = point.images_per_second, point.val_accuracy
    unmeasured = None if point.status == "ok" else point.status
    if point.failure_kind == "diverged":
        unmeasured = "diverged"
    augmented = point.augmented_images_per_second if point.augment_copies != 1 else None
    return {
        "speed": numbers.significant(speed.value) if speed else unmeasured,
        "augmented_speed": augmented and augmented.value,
        "accuracy": numbers.accuracy(accuracy.value) if accuracy else unmeasured,
        "footnotes": marks(footnotes[note] for note in point.notes if note in footnotes),
    }


def _preamble(summary: Summary) -> list[str]:
    whose = " of the tfdist runs" if any(point.outside for point in summary.points) else ""
    # The trainer's revision only keeps unlike runs apart, and means nothing to a reader.
    versions = [text for text in summary.common_versions if not text.startswith("tfdist_trainer")]
    parts = {f"Settings{whose}": summary.common_settings, "Versions": versions}
    return [f"{title}: {', '.join(items)}" for title, items in parts.items() if items]


def _time_title(summary: Summary) -> str:
    pricing = summary.pricing
    title = f"Time and cost per run {pricing.title}" if pricing else "Time per run"
    if pricing.bills_wall_time:
        title += ", billed for wall time"
    if any(point.projected_epochs for point in summary.points):
        title += f", and projected to {counted(summary.project_epochs, 'epoch')}"
    return title


def _time_columns(summary: Summary) -> list[Column]:
    """Return the columns for time and cost. With no price, device time stands in for cost."""
    key, name, show = spending(summary)
    return [
        *tables.SIZE,
        tables.REPEATS,
        number("wall_seconds", "Wall\ntime", numbers.duration),
        number("train_seconds", "Training\ntime", numbers.duration),
        *epoch_time_columns(summary),
        number(key, capitalised(name), show),
        number("projected_train_seconds", "Projected\ntime", numbers.duration),
        number(f"projected_{key}", f"Projected\n{name}", show),
    ]


def _closing_notes(summary: Summary, general: Sequence[Note]) -> Iterator[str]:
    yield from (note.text for note in general if needs_saying(note, summary))
    if spent := summary.spent_usd:
        yield f"All these runs together, from launch to exit, come to {numbers.dollars(spent)}."
    if not summary.pricing and any(p.status == "ok" and not p.stand_in for p in summary.points):
        yield "Add --instance NAME or --price-per-gpu-hour USD to see cost."
