"""Build what `tfdist diagnose` prints, for a results folder or a Horovod timeline."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from tfdist.analysis.breakdown import PARTS
from tfdist.analysis.diagnosis import Diagnosis
from tfdist.analysis.point import Point
from tfdist.analysis.rows import plain_row
from tfdist.analysis.timeline import TensorTimes, TimelineSummary
from tfdist.report import numbers, tables
from tfdist.report.document import Details, Document, Items, Paragraphs, Part, Table
from tfdist.report.documents import output_rows
from tfdist.report.findings.opening import MOST_VERDICTS
from tfdist.report.notes import about
from tfdist.report.series_names import series_name
from tfdist.report.tables import Column, number
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

_share = partial(number, show=numbers.share)
_time = partial(number, show=numbers.milliseconds)


SHARE_COLUMNS = [
    *tables.SIZE,
    tables.STEP_TIME,
    _share("shares_compute", "Compute"),
    _share("small_batch_share", "Of it, from the\nsmaller batch"),
    *(_share(f"shares_{part}", part.capitalize()) for part in PARTS[1:]),
    _share("unexplained_share", "Unexplained"),
    Column("bottleneck", "Bottleneck"),
]
_CONTROL_COLUMNS = [
    *tables.SIZE,
    _time("control_seconds_whole", "Whole\nstep"),
    _time("control_seconds_without_all_reduce", "Without the\nall-reduce"),
    _time("control_seconds_cached_input", "On cached\ninput"),
    _time("control_seconds_input_alone", "Input\nalone"),
    _time("launch_seconds", "Launching\nalone"),
    _time("fastest", "Fastest worker's\ncompute"),
    _time("slowest", "Slowest worker's\ncompute"),
]

_MORE_TENSORS = "For the slowest tensors, add --details."
_MEANINGS = {
    "transfer": "Bytes on the wire",
    "copies": "Into and out of the fusion buffer",
    "waiting": "For a device to finish a gradient, or for its queue",
    "negotiation": "For every rank to have the tensor, and for the next cycle",
    "other": "The rest of an operation",
    "idle": "Nothing was handed to Horovod: compute or input",
}
_ADVICE = {
    "transfer": "Try --compression fp16, a larger --batch-size, or a faster link.",
    "copies": "Try a smaller --fusion-threshold-mb.",
    "waiting": "The devices are behind Horovod, so look at compute and not at the network.",
    "negotiation": "Look for a slow rank, or try a shorter --cycle-time-ms.",
}
_PHASE_COLUMNS = [
    Column("name", "Phase"),
    number("seconds", "Time", numbers.duration),
    number("share", "Share", "{:.1%}".format),
    Column("meaning", "What it is"),
]
_TIMES = {
    "seconds": "Whole",
    "negotiation_seconds": "Negotiation",
    "copy_seconds": "Copies",
    "transfer_seconds": "Transfer",
}
_TENSOR_COLUMNS = [
    number("operations", "Operations"),
    number("size_bytes", "Bytes"),
    *(_time(key, header) for key, header in _TIMES.items()),
    Column("name", "Tensor"),
]


def diagnosis_row(diagnosis: Diagnosis) -> dict[str, Any]:
    point, parts = diagnosis.point, diagnosis.breakdown
    row = output_rows.DiagnosisRow(
        series=point.series,
        strategy=point.strategy,
        mode=point.mode,
        devices=point.devices,
        nodes=point.nodes,
        workers=point.workers,
        batch_size=point.batch_size,
        global_batch_size=point.global_batch_size,
        repeats=parts.repeats,
        step_seconds=parts.step_seconds,
        bottleneck=parts.bottleneck,
        shares=parts.shares,
        unexplained_share=parts.unexplained,
        launch_share=parts.launch_share,
        launch_seconds=parts.launch_seconds,
        small_batch_share=diagnosis.small_batch_share,
        seconds=parts.seconds,
        control_seconds=parts.controls,
        worker_compute_seconds=parts.worker_compute,
        finding=diagnosis.finding,
        notes=diagnosis.notes,
        substituted=list(point.substituted),
    )
    return plain_row(row)


def flat_row(diagnosis: Diagnosis) -> dict[str, Any]:
    """Return the diagnosis as a flat row, with a key for each share and each control."""
    row: dict[str, Any] = {}
    for key, value in diagnosis_row(diagnosis).items():
        nested = isinstance(value, Mapping)
        row |= {f"{key}_{name}": item for name, item in value.items()} if nested else {key: value}
    return row


def note_lines(diagnoses: Sequence[Diagnosis], said: Collection[str] = ()) -> Iterator[str]:
    """Yield each note not yet `said` once, with its points unless it is about all of them."""
    pairs = ((note, one.point) for one in diagnoses for note in one.notes if note not in said)
    for note, owners in grouped(pairs, lambda pair: pair[0]).items():
        everywhere = len(owners) == len(diagnoses)
        yield note if everywhere else about(note, (point for _, point in owners))


def diagnoses_document(
    diagnoses: Sequence[Diagnosis], timelines: Sequence[tuple[Point, TimelineSummary]]
) -> Document:
    """Build the document of diagnoses and timelines. Its CSV leaves the timelines out."""
    whole = {
        "points": list(map(diagnosis_row, diagnoses)),
        "timelines": [_timeline_row(one) | {"point": point.name} for point, one in timelines],
    }
    blocks = list(_blocks(diagnoses)) if diagnoses else []
    blocks += [block for _, one in timelines for block in _timeline_blocks(one)]
    more = "For the control measurements, and advice on every point, add --details."
    csv = list(map(flat_row, diagnoses))
    return Document(blocks=blocks, json=whole, csv=csv, more=more if diagnoses else _MORE_TENSORS)


def _blocks(diagnoses: Sequence[Diagnosis]) -> Iterator[Part]:
    rows = list(map(flat_row, diagnoses))
    for row in rows:
        compute = row["worker_compute_seconds"]
        row |= {"fastest": min(compute), "slowest": max(compute)}
    by_series = grouped(diagnoses, lambda one: one.point.series)
    # A series loses most at its largest size, so the answer is about those that lose the most.
    largest = sorted(
        (series[-1] for series in by_series.values()),
        key=lambda one: one.breakdown.shares["compute"],
    )
    yield Paragraphs(list(map(_advice, largest[:MOST_VERDICTS])))
    yield Table("Where a step's time goes", rows, SHARE_COLUMNS)
    controls = Table("The control measurements, per step", rows, _CONTROL_COLUMNS)
    others = [one for one in diagnoses if all(one is not said for said in largest[:MOST_VERDICTS])]
    yield Details([controls, Items("At the other points", list(map(_advice, others)))])
    yield Items("Notes", list(note_lines(diagnoses)))


def _advice(diagnosis: Diagnosis) -> str:
    return f"{series_name([diagnosis.point])}: {diagnosis.finding}"


def _timeline_row(summary: TimelineSummary) -> dict[str, Any]:
    return asdict(summary) | {"path": str(summary.path), "finding": _timeline_finding(summary)}


def _timeline_finding(summary: TimelineSummary) -> str:
    """Return a sentence on the largest of Horovod's phases, and the next thing to try."""
    top = max(map(summary.phase, _ADVICE), key=lambda phase: phase.share)
    idle = summary.phase("idle").share
    if not summary.seconds:
        return "The timeline is too short to say anything. Record more steps."
    if idle > 0.8:
        return f"Horovod is idle for {idle:.0%} of the timeline, so it is not what limits the step."
    return (
        f"Horovod's largest phase is {top.name}, at {top.share:.0%} of the timeline; some of it "
        f"may overlap compute. {_ADVICE[top.name]}"
    )


def timeline_document(summary: TimelineSummary) -> Document:
    """Build the document. Its CSV has a row for each phase and each of the slowest tensors."""
    rows = [{"kind": "phase"} | asdict(phase) for phase in summary.phases]
    rows += [{"kind": "tensor"} | asdict(tensor) for tensor in summary.slowest]
    whole = {"timeline": _timeline_row(summary)}
    return Document(blocks=_timeline_blocks(summary), json=whole, csv=rows, more=_MORE_TENSORS)


def _timeline_blocks(summary: TimelineSummary) -> Iterator[Part]:
    through = f" through {' and '.join(summary.transports)}" if summary.transports else ""
    heading = (
        f"Horovod timeline {summary.path}: {numbers.duration(summary.seconds)}, "
        f"{counted(summary.operations, 'operation')} on {counted(summary.tensors, 'tensor')}, "
        f"{numbers.significant(summary.total_bytes / 1e6)} MB{through}"
    )
    notes = [
        "Phases overlap. A moment in several counts towards the share of the one listed first.",
        *summary.notes,
    ]
    phases = [asdict(phase) | {"meaning": _MEANINGS[phase.name]} for phase in summary.phases]
    yield Paragraphs([_timeline_finding(summary)])
    yield Table(heading, phases, _PHASE_COLUMNS, by_series=False)
    if slowest := list(map(_per_operation, summary.slowest)):
        title = "The slowest tensors, with their mean time per operation"
        fused = Paragraphs(["A fused tensor shows the copies and the transfer of its whole group."])
        yield Details([Table(title, slowest, _TENSOR_COLUMNS, by_series=False), fused])
    yield Items("Notes", notes)


def _per_operation(tensor: TensorTimes) -> dict[str, Any]:
    row = asdict(tensor)
    return row | {key: row[key] / max(tensor.operations, 1) for key in _TIMES}
