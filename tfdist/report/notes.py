"""Word the notes and assumptions under a result, each once however many points have it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import get_args

from tfdist.analysis.point import Note, NoteKind, Point
from tfdist.report.series_names import places
from tfdist.util.wording import listed, printable

_NEVER_MARKED = ("cpu_hours", "price", "unequal_steps")
_ALWAYS_MARKED = ("shared_cores", "target")


def points_by_note(points: Iterable[Point]) -> dict[Note, list[Point]]:
    by_note: dict[Note, list[Point]] = {}
    for point in points:
        for note in point.notes:
            by_note.setdefault(note, []).append(point)
    return by_note


def sort_notes(
    points: Sequence[Point], said: Collection[str] = ()
) -> tuple[list[Note], dict[Note, int]]:
    """Return the notes that need no marker in a table's rows, and a number for each other one.

    The kinds of note in `said` are left out.
    """
    ok = sum(point.status == "ok" for point in points)
    general = []
    footnotes: dict[Note, int] = {}
    for note, noted in points_by_note(points).items():
        if note.kind in said:
            continue
        everywhere = len(noted) == ok and all(point.status == "ok" for point in noted)
        if note.kind in _NEVER_MARKED or (everywhere and note.kind not in _ALWAYS_MARKED):
            general.append(note)
        else:
            footnotes[note] = len(footnotes) + 1
    return general, footnotes


def note_lines(points: Sequence[Point], leave_out: Collection[str] = ()) -> list[str]:
    """Return each distinct note once, naming its points unless it is about all of them.

    `leave_out` holds kinds of note. What tfdist substituted comes first, and notes on points with
    no numbers come last.
    """
    general, _ = sort_notes(points)
    by_weight = sorted(
        points_by_note(points).items(),
        key=lambda item: (item[0].kind != "substituted", item[1][0].status != "ok"),
    )
    return [
        printable(note.text if note in general else about(note.text, noted))
        for note, noted in by_weight
        if note.kind not in leave_out
    ]


def substitution_lines(points: Sequence[Point]) -> list[str]:
    """Return what tfdist replaced in the user's training, as `note_lines` words it."""
    return note_lines(points, set(get_args(NoteKind)) - {"substituted"})


def about(text: str, points: Iterable[Point]) -> str:
    return f"{text} ({places(points)})"


def marks(numbers: Iterable[int]) -> str | None:
    """Return the cell that refers a row to its footnotes."""
    return ",".join(map(str, sorted(numbers))) or None


def epoch_size(points: Sequence[Point], examples: int | None) -> Iterator[str]:
    """Say what size of epoch was assumed, unless the user gave it as `examples`."""
    sizes = sorted({point.train_examples for point in points if point.train_examples})
    if sizes and not examples:
        counts = listed(f"{size:,}" for size in sizes)
        yield f"An epoch has the {counts} examples of the runs. --dataset-size sets another."
