"""Build what `tfdist compare` prints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tfdist.analysis.compare import Comparison, Pair
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import estimate_keys
from tfdist.report import numbers, tables
from tfdist.report.document import Block, Document, Items, Table
from tfdist.report.notes import about, points_by_note
from tfdist.report.series_names import places
from tfdist.report.tables import Column, Interval, number
from tfdist.spec.run_spec import flag
from tfdist.util.wording import counted

_CAVEATS = ("shared_cores", "noisy", "failed", "diverged", "skipped", "fallback")
_RATIO = "{:.3f}".format
_COLUMNS = [
    *tables.SIZE,
    number("a_speed", "A\nimages/s", str),
    number("b_speed", "B\nimages/s", str),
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


def comparison_document(comparison: Comparison) -> Document:
    rows = [_row(pair.a, pair.b, pair) for pair in comparison.pairs]
    rows += [_row(point, None, None) for point in comparison.only_a]
    rows += [_row(None, point, None) for point in comparison.only_b]
    return Document(blocks=_blocks(comparison), json={"points": rows}, csv=rows)


def _blocks(comparison: Comparison) -> Iterator[Block]:
    yield Table("Throughput of B against A", list(map(_shown, comparison.pairs)), _COLUMNS)
    yield Items("What differs", list(_differences(comparison.pairs)))
    yield Items("Notes", list(_notes(comparison)))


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
    row = {
        key: getattr(point, key)
        for key in ("series", "strategy", "mode", "devices", "nodes", "global_batch_size")
    }
    for name, side in (("a", a), ("b", b)):
        speed = side and side.images_per_second
        row[f"{name}_series"] = side and side.series
        row[f"{name}_status"] = side and side.status
        row[f"{name}_repeats"] = side and side.repeats
        row[f"{name}_images_per_second"] = speed and speed.value
    return row | {
        **estimate_keys("ratio", pair.ratio if pair else None),
        "verdict": pair.verdict if pair else f"only in {'A' if a else 'B'}",
        "fails": pair and pair.fails,
        "differences": {d.name: {"a": d.a, "b": d.b} for d in pair.differences} if pair else {},
    }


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
    for side, points in (("A", [pair.a for pair in pairs]), ("B", [pair.b for pair in pairs])):
        for note, owners in points_by_note(points).items():
            if note.kind in _CAVEATS:
                yield about(f"{side}: {note.text}", owners)
