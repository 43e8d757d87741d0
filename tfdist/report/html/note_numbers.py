"""Number the points' notes, so that the tables can refer to them."""

from tfdist.analysis.point import Note
from tfdist.analysis.summary import Summary
from tfdist.report.notes import owners_of
from tfdist.report.spending import needs_saying

HEADINGS = {
    "Failed": ("failed", "diverged"),
    "Skipped": ("skipped",),
    "Reliability": ("shared_cores", "noisy", "superlinear", "one_repeat", "baseline", "threads"),
    "What ran": ("fallback", "warning", "resumed", "target"),
    "Cost and projection": ("price_mismatch", "projected", "cpu_hours", "price"),
    "Outside tables": ("outside",),
}
_KINDS = [kind for kinds in HEADINGS.values() for kind in kinds]


def heading_of(note: Note) -> str:
    return next((heading for heading, kinds in HEADINGS.items() if note.kind in kinds), "Other")


def numbered_notes(summary: Summary) -> dict[Note, int]:
    """The gravest first."""
    notes = [note for note in owners_of(summary.points) if needs_saying(note, summary)]
    notes.sort(key=lambda note: _KINDS.index(note.kind) if note.kind in _KINDS else len(_KINDS))
    return {note: number for number, note in enumerate(notes, start=1)}
