"""Say each note once, however many points have it."""

from collections.abc import Collection, Iterable, Sequence

from tfdist.analysis.point import Note, Point
from tfdist.report.series_names import places
from tfdist.util.wording import printable

_NEVER_MARKED = ("cpu_hours", "price")
_ALWAYS_MARKED = ("shared_cores", "target")


def owners_of(points: Iterable[Point]) -> dict[Note, list[Point]]:
    owners: dict[Note, list[Point]] = {}
    for point in points:
        for note in point.notes:
            owners.setdefault(note, []).append(point)
    return owners


def sort_notes(points: Sequence[Point]) -> tuple[list[Note], dict[Note, int]]:
    """The notes that need no marker in a table's rows, and a number for each of the others."""
    ok = sum(point.status == "ok" for point in points)
    general = []
    footnotes: dict[Note, int] = {}
    for note, owners in owners_of(points).items():
        everywhere = len(owners) == ok and all(point.status == "ok" for point in owners)
        if note.kind in _NEVER_MARKED or (everywhere and note.kind not in _ALWAYS_MARKED):
            general.append(note)
        else:
            footnotes[note] = len(footnotes) + 1
    return general, footnotes


def note_lines(points: Sequence[Point], leave_out: Collection[str] = ()) -> list[str]:
    """Each distinct note once, with the points that it is about unless it is about all.

    `leave_out` holds kinds of note. Notes on points with no numbers come last.
    """
    general, _ = sort_notes(points)
    by_weight = sorted(owners_of(points).items(), key=lambda item: item[1][0].status != "ok")
    return [
        printable(note.text if note in general else about(note.text, owners))
        for note, owners in by_weight
        if note.kind not in leave_out
    ]


def about(text: str, points: Iterable[Point]) -> str:
    return f"{text} ({places(points)})"


def marks(numbers: Iterable[int]) -> str | None:
    """The cell that refers a row to its footnotes."""
    return ",".join(map(str, sorted(numbers))) or None
