"""Sort the rows of outside tables into series, and name each."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import attrgetter

from tfdist.results.imported.column_choice import IGNORE, columns_flag, normalise_name
from tfdist.results.imported.outside_row import OutsideRow
from tfdist.results.imported.table_numbers import is_given
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined

Rows = list[OutsideRow]

_OF_A_REPEAT = re.compile(
    r"n|nr|(job|run|rep(eat|etition|licate)?|trial|try|attempt|seed|epoch|step|iter(ation)?|row"
    r"|random(seed)?)?(ids?|no|num|number|index|idx)?|.*(date|timestamp|started|finished)(at)?"
    r"|.*(loss|speedup|efficiency).*"
)
"""These columns tell repeats apart, or hold what came of them."""
_NUMBERED_NAME = re.compile(r"(run|job|trial|node|host|machine|server)(name)?")
"""So do these, if their names differ only in their digits."""
_REMARK = re.compile(r"notes?|comments?|remarks?|status|hosts?(name)?|logs?|links?|urls?|scripts?")
_WORDY = re.compile(r"^[^\d]*[^\W\d_]|^\d+[-_]?[^\W\d_]{3,}")
_SIZE_WORDS = (
    r"(?<![^\W_]){0} ?[x×-]? ?(gpus?|devices?)|\b{0} ?[x×] ?|[x×] ?{0}\b"
    r"|(?<![a-z])(np|gpus?|n)[-_=]?{0}(?!\d)"
)


@dataclass(frozen=True)
class _Column:
    of: Callable[[OutsideRow], str | None]
    by_itself: bool = False
    """If so, it splits rows even where no two of one size differ in it."""
    is_number: bool = False
    heading: str = ""

    def spelled(self, row: OutsideRow) -> str:
        """Return the row's text without what a slip of the hand changes."""
        return unicodedata.normalize("NFKC", self.of(row) or "").casefold().rstrip(".")


@dataclass(frozen=True)
class OutsideSeries:
    label: str
    rows: Rows
    notes: tuple[str, ...]


# Rows that differ in their file, their table, their series or these are never one series.
_MODEL = attrgetter("model")
_NAMING = [attrgetter("framework"), attrgetter("strategy"), _MODEL, attrgetter("mode")]


def sort_into_series(rows: Sequence[OutsideRow], taken: Collection[str]) -> list[OutsideSeries]:
    """Return the series in the tables' order, with labels that are not `taken`."""
    named: list[OutsideSeries] = []
    for alike in grouped(
        rows, lambda row: (row.program or row.path, row.parts, row.series)
    ).values():
        first = alike[0]
        name = joined(*first.parts, first.series) or first.program or first.path.stem
        varying = [column for column in _NAMING if len(set(map(column, alike))) > 1]
        varying += [_MODEL] * bool(first.program and _MODEL not in varying)
        for group in grouped(alike, lambda row: tuple(one(row) for one in _NAMING)).values():
            words = [column(group[0]) for column in varying]
            for part, more, notes in _split(group, _splitting_columns(group)):
                for smaller, batch in _by_batch(part):
                    named.append(OutsideSeries(joined(name, *words, *more, batch), smaller, notes))

    uses = Counter([*taken, *(one.label for one in named)])
    seen = Counter(taken)
    found = []
    for one in named:
        label = one.label + (f" ({one.rows[0].path.name})" if uses[one.label] > 1 else "")
        seen[label] += 1
        label += f" ({seen[label]})" if seen[label] > 1 else ""
        found.append(OutsideSeries(label, one.rows, one.notes))
    return found


def size_of(row: OutsideRow) -> tuple[int, int]:
    return row.devices, row.nodes or math.ceil(row.devices / (row.devices_per_node or row.devices))


def global_batch(row: OutsideRow) -> int | None:
    return row.global_batch_size or (row.batch_size and row.batch_size * row.devices)


def _splitting_columns(rows: Rows) -> list[_Column]:
    # A series column has said which rows belong together, as in tfdist's own CSV.
    unnamed = not rows[0].series
    columns = [
        _Column(_sizeless(attrgetter(name)), unnamed)
        for name in ("hardware", "dataset", "precision")
        # Precision may be a metric, and Data a date.
        if not all(re.fullmatch(r"|\d+([-./,]\d+)+%?", getattr(row, name) or "") for row in rows)
    ]
    unread = {id(row): dict(row.unread) for row in rows}
    for heading in unread[id(rows[0])]:

        def cell(row: OutsideRow, heading: str = heading) -> str | None:
            return text if is_given(text := unread[id(row)].get(heading)) else None

        def number(row: OutsideRow, heading: str = heading) -> str | None:
            return (text := cell(row, heading)) and f"{heading} {text}"

        key = normalise_name(heading)
        stems = {re.sub(r"\d+", "", cell(row) or "") for row in rows}
        if _OF_A_REPEAT.fullmatch(key) or (_NUMBERED_NAME.fullmatch(key) and len(stems) == 1):
            continue
        if any(_WORDY.match(cell(row) or "") for row in rows):
            by_itself = unnamed and not _REMARK.fullmatch(key)
            columns.append(_Column(_sizeless(cell), by_itself, heading=heading))
        else:
            columns.append(_Column(number, is_number=True, heading=heading))
    return [*columns, _Column(_sizeless(attrgetter("source")))]


def _sizeless(read: Callable[[OutsideRow], str | None]) -> Callable[[OutsideRow], str | None]:
    """Leave out of a cell what only repeats its row's size, as in 4xV100 or vgg_8gpu."""

    def text(row: OutsideRow) -> str | None:
        if not (cell := read(row)) or str(row.devices) not in cell:
            return cell
        left = re.sub(_SIZE_WORDS.format(row.devices), "", cell, flags=re.IGNORECASE)
        return left.strip(" _-,") or None

    return text


def _split(
    rows: Rows, columns: Sequence[_Column]
) -> Iterator[tuple[Rows, list[str | None], tuple[str, ...]]]:
    """Yield each part of `rows`, with the values that set it apart and any notes on that."""
    for index, column in enumerate(columns):
        alike = grouped(rows, column.spelled)
        parts = {column.of(part[0]): part for part in alike.values()}
        if len(parts) > 1 and _splits(column, parts):
            note = (
                f"Rows that differ in {column.heading} are separate series. If they are one, give "
                f"{columns_flag([(IGNORE, column.heading)])}."
            )
            for word, part in parts.items():
                for smaller, words, notes in _split(part, columns[index + 1 :]):
                    yield smaller, [word, *words], (*[note] * bool(column.heading), *notes)
            return
    yield rows, [], ()


def _splits(column: _Column, parts: dict[str | None, Rows]) -> bool:
    sizes = [{size_of(row) for row in part} for part in parts.values()]
    collide = sum(map(len, sizes)) > len(set().union(*sizes))
    if column.is_number:  # A setting recurs at several sizes, and a measurement does not.
        return collide and all(len(some) > 1 for some in sizes)
    spans = None not in parts and any(len(some) > 1 for some in sizes)
    return collide or (column.by_itself and spans)


def _by_batch(rows: Rows) -> Iterator[tuple[Rows, str | None]]:
    """Split rows whose batches differ at one size, by whichever batch stays the same."""
    by_size = grouped(rows, size_of).values()
    if all(len(set(map(global_batch, alike))) == 1 for alike in by_size):
        yield rows, None
        return
    mode = rows[0].mode
    weak = _by(rows, lambda row: Fraction(global_batch(row) or 0, row.devices), "batch")
    strong = _by(rows, global_batch, "global batch")
    readings = [weak] if mode == "weak" else [strong] if mode == "strong" else [weak, strong]
    if not any(row.global_batch_size for row in rows):  # A plain "batch" may be the global one.
        growing = _by(rows, lambda row: Fraction(row.batch_size or 0, row.devices), "batch")
        constant = _by(rows, attrgetter("batch_size"), "global batch")
        readings.append(constant if mode == "strong" else growing)
    best = min(readings, key=len)
    if mode is None and not all(map(_scales, best.values())):
        # A study of both modes has one baseline, which belongs to a series of each.
        both = {name: part for name, part in (weak | strong).items() if _scales(part)}
        uses = Counter(id(row) for part in both.values() for row in part)
        fewest = min(row.devices for row in rows)
        if all(uses[id(row)] in ((1, 2) if row.devices == fewest else (1,)) for row in rows):
            best = both
    yield from ((part, name) for name, part in best.items())


def _by(
    rows: Rows, batch: Callable[[OutsideRow], Fraction | int | None], word: str
) -> dict[str | None, Rows]:
    return {f"{word} {size}" if size else None: part for size, part in grouped(rows, batch).items()}


def _scales(rows: Rows) -> bool:
    return len({row.devices for row in rows}) > 1
