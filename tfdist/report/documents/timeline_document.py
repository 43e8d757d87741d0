"""Build what `tfdist diagnose` prints for a Horovod timeline."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tfdist.analysis.timeline import TensorTimes, TimelineSummary
from tfdist.report import numbers
from tfdist.report.document import Block, Document, Items, Paragraphs, Table
from tfdist.report.tables import Column, number
from tfdist.util.wording import counted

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
    *(number(key, header, numbers.milliseconds) for key, header in _TIMES.items()),
    Column("name", "Tensor"),
]


def timeline_row(summary: TimelineSummary) -> dict[str, Any]:
    """Return the summary as plain values for JSON."""
    return asdict(summary) | {"path": str(summary.path), "finding": timeline_finding(summary)}


def timeline_finding(summary: TimelineSummary) -> str:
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
    whole = {"timeline": timeline_row(summary)}
    return Document(blocks=timeline_blocks(summary), json=whole, csv=rows)


def timeline_blocks(summary: TimelineSummary) -> Iterator[Block]:
    through = f" through {' and '.join(summary.transports)}" if summary.transports else ""
    heading = (
        f"Horovod timeline {summary.path}: {numbers.duration(summary.seconds)}, "
        f"{counted(summary.operations, 'operation')} on {counted(summary.tensors, 'tensor')}, "
        f"{numbers.significant(summary.total_bytes / 1e6)} MB{through}"
    )
    notes = [
        "Phases overlap. A moment in several counts towards the share of the one listed first.",
        "A fused tensor shows the copies and the transfer of its whole group.",
        *summary.notes,
    ]
    phases = [asdict(phase) | {"meaning": _MEANINGS[phase.name]} for phase in summary.phases]
    yield Table(heading, phases, _PHASE_COLUMNS, by_series=False)
    if slowest := list(map(_per_operation, summary.slowest)):
        title = "The slowest tensors, with their mean time per operation"
        yield Table(title, slowest, _TENSOR_COLUMNS, by_series=False)
    yield Items("Notes", notes)
    yield Paragraphs([timeline_finding(summary)])


def _per_operation(tensor: TensorTimes) -> dict[str, Any]:
    row = asdict(tensor)
    return row | {key: row[key] / max(tensor.operations, 1) for key in _TIMES}
