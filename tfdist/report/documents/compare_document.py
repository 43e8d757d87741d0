"""Build what `tfdist compare` prints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tfdist.analysis.compare import Comparison, Pair
from tfdist.analysis.point import Point
from tfdist.analysis.rows import plain_row
from tfdist.analysis.trained_work import common_unit
from tfdist.report import numbers, tables
from tfdist.report.document import Block, Document, Items, Paragraphs, Table
from tfdist.report.documents import output_rows
from tfdist.report.notes import about, points_by_note
from tfdist.report.series_names import places
from tfdist.report.tables import Column, Interval, number
from tfdist.spec.run_spec import flag
from tfdist.util.wording import counted, listed

_CAVEATS = ("shared_cores", "noisy", "failed", "diverged", "skipped", "fallback")
_OF_THE_TRAINING = ("substituted", "input")
"""These kinds of note tend to hold for both sides, and are then said once."""
_RATIO = "{:.3f}".format
_CHANGE = [
    number("repeats", "Repeats", str),
    number("ratio", "B / A", _RATIO),
    Interval("ratio", "95%\ninterval", _RATIO),
    Column("verdict", "B is"),
    Column("gate", "Gate"),
]
_IN_TABLE = {
    "no clear change": "not clearly different",
    "broke": "broken",
    "no interval": "unknown",
}
_IN_ANSWER = _IN_TABLE | {"no interval": "not repeated enough to judge"}


def comparison_document(comparison: Comparison) -> Document:
    rows = [_row(pair.a, pair.b, pair) for pair in comparison.pairs]
    rows += [_row(point, None, None) for point in comparison.only_a]
    rows += [_row(None, point, None) for point in comparison.only_b]
    return Document(blocks=_blocks(comparison), json={"points": rows}, csv=rows)


def _blocks(comparison: Comparison) -> Iterator[Block]:
    unit = common_unit(point for pair in comparison.pairs for point in (pair.a, pair.b))
    speeds = (number(f"{side.lower()}_speed", f"{side}\n{unit}/s", str) for side in "AB")
    columns = [*tables.SIZE, *speeds, *_CHANGE]
    yield Paragraphs([_answer(comparison.pairs)])
    yield Table("Throughput of B against A", list(map(_shown, comparison.pairs)), columns)
    yield Items("What differs", list(_differences(comparison.pairs)))
    yield Items("Notes", list(_notes(comparison)))


def _answer(pairs: Sequence[Pair]) -> str:
    verdicts = Counter(_IN_ANSWER.get(pair.verdict, pair.verdict) for pair in pairs)
    parts = [f"{verdict} at {counted(count, 'point')}" for verdict, count in verdicts.most_common()]
    judged = f"{listed(parts, most=len(parts))}."
    if not (ratios := [pair.ratio.value for pair in pairs if pair.ratio]):
        return f"B is {judged}"
    span = numbers.span(ratios, "{:.2f}".format)
    return f"B runs at {span} times A's speed. It is {judged}"


def gate_line(comparison: Comparison) -> str:
    """Return a sentence or two on whether the comparison passed --fail-below."""
    least = f"{comparison.fail_below:g}"
    if failures := comparison.failures:
        broken = [pair.a for pair in failures if pair.verdict == "broke"]
        slow = [pair.a for pair in failures if pair.verdict != "broke"]
        parts = [f"B is surely below {least} of A's speed at {places(slow)}."] if slow else []
        parts += [f"A ran and B did not at {places(broken)}."] if broken else []
        return f"Failed. {' '.join(parts)}"
    judged = [pair for pair in comparison.pairs if pair.fails is not None]
    text = f"Passed. Of {counted(len(judged), 'point')} judged, none is surely below {least}."
    if doubtful := sum(p.ratio.value < float(least) for p in judged if p.ratio):
        text += f" {doubtful} measured below it, within noise: more repeats would tell."
    if left := len(comparison.pairs) - len(judged) + len(comparison.only_a):
        text += f" {counted(left, 'point')} of A could not be judged."
    return text


def why_unmatched(point: Point, others: Sequence[Point]) -> str:
    """Return a clause on how the nearest of `others` differs from `point`, or "" for a table."""

    def differing_flags(other: Point) -> list[str]:
        asked, other_asked = (
            {**p.settings, "devices": p.devices, "nodes": p.nodes} for p in (point, other)
        )
        return [
            flag(name) for name in asked | other_asked if asked.get(name) != other_asked.get(name)
        ]

    if point.outside or any(other.outside for other in others):
        return ""
    nearest = min(map(differing_flags, others), key=len)
    return f": the nearest differ in {', '.join(nearest)}"


def _row(a: Point | None, b: Point | None, pair: Pair | None) -> dict[str, Any]:
    point = a or b
    assert point
    sides: dict[str, Any] = {}
    for name, side in (("a", a), ("b", b)):
        speed = side and side.images_per_second
        sides[f"{name}_series"] = side and side.series
        sides[f"{name}_status"] = side and side.status
        sides[f"{name}_repeats"] = side and side.repeats
        sides[f"{name}_images_per_second"] = speed and speed.value
    row = output_rows.PairRow(
        **output_rows.naming(point),
        **sides,
        ratio=pair.ratio if pair else None,
        verdict=pair.verdict if pair else f"only in {'A' if a else 'B'}",
        fails=pair.fails if pair else None,
        differences={d.name: {"a": d.a, "b": d.b} for d in pair.differences} if pair else {},
        substituted=list(dict.fromkeys(text for p in (a, b) if p for text in p.substituted)),
    )
    return plain_row(row)


def _shown(pair: Pair) -> dict[str, Any]:
    a, b = pair.a, pair.b
    return _row(a, b, pair) | {
        "series": a.series if a.series == b.series else f"A: {a.series}; B: {b.series}",
        "a_speed": _speed(a),
        "b_speed": _speed(b),
        "repeats": f"{a.repeats}, {b.repeats}",
        "verdict": _IN_TABLE.get(pair.verdict, pair.verdict),
        "gate": None if pair.fails is None else "FAIL" if pair.fails else "pass",
    }


def _speed(point: Point) -> str:
    speed = point.images_per_second
    return numbers.significant(speed.value) if speed else point.status


def _differences(pairs: Sequence[Pair]) -> Iterator[str]:
    measured = sum(pair.a.status == pair.b.status == "ok" for pair in pairs)
    found = Counter(difference for pair in pairs for difference in pair.differences)
    for difference, count in found.items():
        where = "" if count == measured else f" ({count} of {counted(measured, 'point')})"
        a, b = difference.a or "not set", difference.b or "not set"
        yield f"{difference.name}: {a} in A, {b} in B{where}"
    if measured and not found:
        yield "Nothing that was recorded."


def _notes(comparison: Comparison) -> Iterator[str]:
    pairs = comparison.pairs
    for side, points in (("A", comparison.only_a), ("B", comparison.only_b)):
        if points:
            yield f"Only in {side}: {places(points)}."
    if single := sum(pair.verdict == "no interval" for pair in pairs):
        yield f"One repeat gives no interval, so {counted(single, 'ratio')} may be only noise."
    in_a, in_b = points_by_note(p.a for p in pairs), points_by_note(p.b for p in pairs)
    both = [note for note in in_a if note in in_b and note.kind in _OF_THE_TRAINING]
    yield from (about(f"A and B: {note.text}", in_a[note]) for note in both)
    for side, by_note in (("A", in_a), ("B", in_b)):
        for note, owners in by_note.items():
            if note.kind in (*_CAVEATS, *_OF_THE_TRAINING) and note not in both:
                yield about(f"{side}: {note.text}", owners)
