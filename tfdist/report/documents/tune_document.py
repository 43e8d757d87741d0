"""Build what `tfdist tune` prints: its trials, and what it found."""

from typing import Any

from tfdist.analysis.rows import plain_row
from tfdist.analysis.trained_work import common_unit
from tfdist.report import numbers
from tfdist.report.document import Block, Document, Items, Paragraphs, Table
from tfdist.report.documents import output_rows
from tfdist.report.tables import Column, Interval, number, throughput
from tfdist.study.tune import Stage, Trial, TuneResult, fastest
from tfdist.util.wording import counted

STAGES: dict[Stage, str] = {
    "layout": "Processes and threads",
    "batch": "Batch size",
    "fusion": "Fusion threshold",
}

_SETTINGS = [
    Column("stage", "Stage"),
    number("processes", "Processes"),
    number("threads", "Threads"),
    number("inter_op_threads", "Inter-op"),
    number("batch_size", "Batch"),
    number("fusion_threshold_mb", "Fusion\nMB"),
]


def tune_document(result: TuneResult) -> Document:
    """Build the document of the trials. Its JSON and CSV leave the findings out."""
    rows = [_row(trial, result) for trial in result.trials]
    columns = [
        *_SETTINGS,
        throughput("images_per_second", common_unit([result.best.point])),
        Interval("images_per_second", "95%\ninterval", numbers.significant),
        Column("remark", "Remark"),
    ]
    best, smallest, *caveats = findings(result)
    blocks: list[Block] = [
        Paragraphs([best, smallest]),
        Table("", rows, columns, by_series=False),
        Items("Notes", [*result.best.point.substituted, *caveats]),
    ]
    return Document(blocks=blocks, json={"trials": rows}, csv=rows)


def findings(result: TuneResult) -> list[str]:
    best, small = result.best, result.smallest_batch
    unit = common_unit([best.point])
    lines = [
        f"Best measured: {describe(best)}, at {numbers.significant(best.speed.value)} {unit}/s.",
        f"Smallest batch within 5% of the best: {small.spec.batch_size:,} per device, "
        f"at {numbers.significant(small.speed.value)} {unit}/s.",
        f"No larger batch was tried: {result.batch_limit}.",
    ]
    if best.speed.low is None:
        return [*lines, "One repeat gives no interval, so any of these gaps may be noise."]
    for stage, title in STAGES.items():
        trials = [trial for trial in result.stage(stage) if trial.speed.value]
        if not trials:
            continue
        winner = fastest(trials)
        close = sum(not winner.speed.surely_above(trial.speed) for trial in trials) - 1
        if close:
            lines.append(f"{title}: the best cannot be told apart from {counted(close, 'other')}.")
    return lines


def describe(trial: Trial) -> str:
    spec, workers = trial.spec, trial.point.workers or 1
    processes = counted(workers, "process", "processes")
    inter_op = f"{spec.inter_op_threads} inter-op, " if spec.inter_op_threads else ""
    text = (
        f"{processes} of {counted(spec.threads or 1, 'thread')}, {inter_op}"
        f"batch {spec.batch_size:,} per device"
    )
    fusion = spec.fusion_threshold_mb
    return text if fusion is None else f"{text}, fusion threshold {fusion:g} MB"


def _row(trial: Trial, result: TuneResult) -> dict[str, Any]:
    point = trial.point.row()
    remarks = {
        "best": trial is result.best,
        "smallest within 5%": trial is result.smallest_batch,
        "shared cores": point["shared_cores"],
        point["failure_kind"] or point["status"]: point["status"] != "ok",
    }
    row = output_rows.TrialRow(
        stage=trial.stage,
        processes=point["workers"],
        inter_op_threads=trial.spec.inter_op_threads,
        fusion_threshold_mb=trial.spec.fusion_threshold_mb,
        best=trial is result.best,
        smallest_batch_within_5_percent=trial is result.smallest_batch,
        remark=", ".join(text for text, applies in remarks.items() if applies) or None,
    )
    return plain_row(row) | point | {"threads": trial.spec.threads}
