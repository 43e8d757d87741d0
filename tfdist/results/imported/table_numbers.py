"""Read the numbers of a table, whichever marks it uses for decimals and for thousands."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from tfdist.results.imported.tabular import FoundTable, TableRow, quoted
from tfdist.util.durations import UNIT

Kind = Literal["count", "rate", "price", "time", "fraction"]

_NOT_GIVEN = re.compile(
    r"[-–—−?]*|n/?a|nan|null|none|#n/a|oom|out of memory|failed|skipped|diverged", re.IGNORECASE
)
UNITS: dict[Kind, re.Pattern[str]] = {
    "count": re.compile(r"\s*(x|×|gpus?|devices?|nodes?|vcpus?)$"),
    "rate": re.compile(
        r"\s*(images?|imgs?|samples|examples|steps?|it(ers?)?)\s*(/|per)\s*s(ec(ond)?)?$"
    ),
    "time": re.compile(rf"(?<=[\d ])\(?({UNIT})\)?\.?(/(step|it(er)?|batch|epoch))?$"),
    "fraction": re.compile(r"\s*%$"),
    "price": re.compile(r"^(us\$|\$|usd)\s*|\s*(\$|usd)?(/\s*h(r|our)?)?$"),
}
_AROUND = re.compile(
    r"^['~≈*]+ ?|(?<=\S) ?(±|\+/?-).*| ?[(\[]([\d\s.,%x×±+-]*|baseline)[)\]]|[*†‡]+$"
)
"""A number may have emphasis, a spread, another figure or the mark of a footnote around it."""
MAX_CELL = 100
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_OTHER = {".": ",", ",": "."}
# Each decimal mark has a pattern. Thousands are grouped in threes, or in the Indian manner.
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?P<group>[{_OTHER[mark]} '\u2019])"
        rf"(?:\d{{2,3}}(?P=group))*\d{{3}})(?:[{mark}]\d*)?(?:e[+-]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark in ".,"
}
_VERSIONS = re.compile(
    r"version|date|cuda|cudnn|nccl|driver|framework|series|python|torch|tensorflow|tf|keras|horovod",
    re.I,
)
_COUNTS = re.compile(r"batch|(gpu|device|node)s", re.I)
_USUAL_MARK = {",": ".", ";": ","}
_FAR = 20
"""The readings of 1.800 differ 1,000-fold, so only one is within this factor of a plain 950."""


@dataclass(frozen=True)
class _NumberCell:
    row: TableRow
    text: str
    readings: dict[str, float]
    """This is the cell's value under each decimal mark that makes it a number."""


def is_given(text: str | None) -> bool:
    return not _NOT_GIVEN.fullmatch(text or "")


def read_numbers(
    table: FoundTable, key: str, kind: Kind, warn: Callable[[str], None]
) -> dict[int, float]:
    """Return a column's values by row number, without the cells that give none."""
    cells = []
    for row in table.rows:
        if (raw := table.text(row, key)) and is_given(raw):
            text = UNITS[kind].sub("", bare_number(raw)).strip()
            if "batch" in key and re.fullmatch(r"[0-9]{1,4} ?k", text):  # A batch of 8k is 8,192.
                text = str(1024 * int(text[:-1]))
            cells.append(_NumberCell(row, text, readings_of(text)))
            if not cells[-1].readings:
                raise table.error(row, key, "is not a number", "Write one plain number there.")
    ambiguous = [cell for cell in cells if _AMBIGUOUS.fullmatch(cell.text)]
    mark = _decimal_mark(table, key, kind, cells, ambiguous, warn) if ambiguous else "."
    values = {}
    for cell in cells:
        value = cell.readings.get(mark, next(iter(cell.readings.values())))
        if kind == "count" and not value.is_integer():
            raise table.error(cell.row, key, "is not a whole number", "Write a count there.")
        values[cell.row.number] = value
    return values


def bare_number(cell: str | None) -> str:
    return _AROUND.sub("", unicodedata.normalize("NFKC", (cell or "")[:MAX_CELL]).lower()).strip(
        "* "
    )


def readings_of(text: str) -> dict[str, float]:
    readings = {}
    if len(text) <= 50 and re.match(r"[+-]?[.,]?\d", text):
        for mark, form in _FORMS.items():
            if match := form.fullmatch(text):
                plain = text.replace(match["group"], "") if match["group"] else text
                if math.isfinite(value := float(plain.replace(mark, "."))):
                    readings[mark] = value
    return readings


def _marks(readings: Iterable[dict[str, float]]) -> set[str]:
    """Return the decimal marks that some number cannot be read without."""
    return {mark for reading in readings if len(reading) == 1 for mark in reading}


def _decimal_mark(
    table: FoundTable,
    key: str,
    kind: Kind,
    cells: list[_NumberCell],
    ambiguous: list[_NumberCell],
    warn: Callable[[str], None],
) -> str:
    """Return the decimal mark that settles numbers such as 1,234, or raise InputError."""
    first = ambiguous[0]
    used = {cell.text[-4] for cell in ambiguous}
    written = first.text[-4]
    marks = _marks(cell.readings for cell in cells)
    if not marks and len(used) == 1:
        if kind in ("price", "fraction"):  # Neither is ever in the thousands.
            return written
        if kind == "count" and not all(cell.text.endswith("000") for cell in ambiguous):
            return _OTHER[written]
    if not marks:
        marks = _marks_elsewhere(table, key)
        # A learning rate of 0.1 in another column must not turn the 1.800 after 950 into 1.8.
        if marks == used == {written} and any(cell.text.isdigit() for cell in cells):
            marks.update(_likely_mark(table, cells, ambiguous) or ())
    if len(marks) == 1:
        return marks.pop()
    if not marks and len(used) == 1 and (mark := _likely_mark(table, cells, ambiguous)):
        if (mark, written, table.delimiter) != (".", ".", ","):
            value = first.readings[mark]
            warn(f"{table.place(first.row, key)}: {quoted(first.text)} is read as {value:g}.")
        return mark
    small, large = sorted(first.readings.values())
    raise table.error(
        first.row,
        key,
        f"could be {small:g} or {large:g}",
        f"Write it as {small:.4f} or as {large:g}, and the rest of the column likewise.",
    )


def _marks_elsewhere(table: FoundTable, key: str) -> set[str]:
    """Return the decimal marks that other columns need. A version such as 2.15 is no number."""
    marks: set[str] = set()
    for index, name in enumerate(table.header):
        if index == table.columns[key] or _VERSIONS.search(name):
            continue
        texts = (row.cells[index].removesuffix("%").strip() for row in table.rows)
        readings = [readings_of(text) for text in texts if is_given(text)]
        if _COUNTS.search(name):  # There, 1,024 can only be a thousand and more.
            readings = [{m: v for m, v in one.items() if v.is_integer()} for one in readings]
        if all(readings):
            marks |= _marks(readings)
    return marks


def _likely_mark(
    table: FoundTable, cells: list[_NumberCell], ambiguous: list[_NumberCell]
) -> str | None:
    """Return the mark that the delimiter and the plain numbers suggest, unless they disagree."""
    written = ambiguous[0].text[-4]
    usual = _USUAL_MARK.get(table.delimiter)
    plain = [cell.readings["."] for cell in cells if cell.text.isdigit()]
    if not plain:
        return usual if table.delimiter == "," else None
    if max(plain) >= 1000:  # The column does not group its thousands.
        return written
    smallest = min(cell.readings[written] for cell in ambiguous)
    by_size = _OTHER[written] if smallest * _FAR < max(plain) else written
    return by_size if usual in (None, by_size) else None
