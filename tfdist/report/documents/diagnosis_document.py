"""Build what `tfdist diagnose` prints for a results folder."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from tfdist.analysis.breakdown import PARTS
from tfdist.analysis.diagnosis import Diagnosis
from tfdist.analysis.point import Point
from tfdist.analysis.timeline import TimelineSummary
from tfdist.report import numbers, tables
from tfdist.report.document import Block, Document, Items, Table
from tfdist.report.documents.timeline_document import timeline_blocks, timeline_row
from tfdist.report.notes import about
from tfdist.report.tables import Column, number
from tfdist.util.grouping import grouped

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
    _time("fastest", "Fastest worker's\ncompute"),
    _time("slowest", "Slowest worker's\ncompute"),
]


def flat_row(diagnosis: Diagnosis) -> dict[str, Any]:
    """Return the diagnosis as a flat row, with a key for each share and each control."""
    row: dict[str, Any] = {}
    for key, value in diagnosis.row().items():
        nested = isinstance(value, Mapping)
        row |= {f"{key}_{name}": item for name, item in value.items()} if nested else {key: value}
    return row


def note_lines(diagnoses: Sequence[Diagnosis]) -> Iterator[str]:
    """Yield each note once, with the points that it is about unless it is about all."""
    pairs = ((note, diagnosis.point) for diagnosis in diagnoses for note in diagnosis.notes)
    for note, owners in grouped(pairs, lambda pair: pair[0]).items():
        everywhere = len(owners) == len(diagnoses)
        yield note if everywhere else about(note, (point for _, point in owners))


def diagnoses_document(
    diagnoses: Sequence[Diagnosis], timelines: Sequence[tuple[Point, TimelineSummary]]
) -> Document:
    """Build the document of diagnoses and timelines. Its CSV leaves the timelines out."""
    whole = {
        "points": [diagnosis.row() for diagnosis in diagnoses],
        "timelines": [timeline_row(one) | {"point": point.name} for point, one in timelines],
    }
    blocks = [block for _, one in timelines for block in timeline_blocks(one)]
    blocks += _blocks(diagnoses) if diagnoses else []
    return Document(blocks=blocks, json=whole, csv=list(map(flat_row, diagnoses)))


def _blocks(diagnoses: Sequence[Diagnosis]) -> Iterator[Block]:
    rows = list(map(flat_row, diagnoses))
    for row in rows:
        compute = row["worker_compute_seconds"]
        row |= {"fastest": min(compute), "slowest": max(compute)}
    yield Table("Where a step's time goes", rows, SHARE_COLUMNS)
    yield Table("The control measurements, per step", rows, _CONTROL_COLUMNS)
    yield Items("Notes", list(note_lines(diagnoses)))
    yield Items(
        "What to try", [f"{diagnosis.point.series}: {diagnosis.finding}" for diagnosis in diagnoses]
    )
