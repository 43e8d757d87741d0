"""Read the numbers of a table, whichever marks it uses for decimals and for thousands."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from tfdist.results.imported.tabular import FoundTable, TableRow, quoted
from tfdist.util.durations import UNIT, duration_seconds, unit_seconds

Kind = Literal["count", "rate", "price", "time", "fraction"]

_NOT_GIVEN = re.compile(
    r"[-–—−?]*|n/?a|nan|null|none|#n/a|oom|out of memory|failed|skipped|diverged", re.IGNORECASE
)
_UNITS: dict[Kind, re.Pattern[str]] = {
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
_TIMES = r" ?[x×*] ?"
_DEVICES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<n>\d{{1,6}})(?: nodes?)?{_TIMES}(?P<each>[1-9]|1[0-6])(?: ?gpus?)?",
        r"\d+ nodes?\W+(?P<n>\d{1,6}) ?gpus?\W*",
        rf"(?P<n>\d{{1,6}})(?:{_TIMES}(?=\w)|[ -]?(?=gpu|device)| (?=[a-z(]))(?!node)(?P<kind>.+)",
        r"(?P<kind>[a-z].*?) ?[x×*] ?(?P<n>\d{1,6})",
    )
]
"""These are 2x8, "2 nodes (16 GPUs)", 8xV100 and "V100 x 8"."""
_TWO_PARTS = re.compile(r"(\d{1,6}):([0-5]\d(?:\.\d+)?)")
_MAX_CELL = 100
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
            text = _UNITS[kind].sub("", _bare(raw)).strip()
            if "batch" in key and re.fullmatch(r"[0-9]{1,4} ?k", text):  # A batch of 8k is 8,192.
                text = str(1024 * int(text[:-1]))
            cells.append(_NumberCell(row, text, _readings(text)))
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


def device_counts(table: FoundTable, warn: Callable[[str], None]) -> dict[int, float]:
    """Return each row's devices: from their column, or as the nodes times the devices of each."""
    if "devices" not in table.columns:
        nodes, each = (read_numbers(table, k, "count", warn) for k in ("nodes", "devices_per_node"))
        return {number: count * each[number] for number, count in nodes.items() if number in each}
    worded = {row.number: worded_count(table.text(row, "devices")) for row in table.rows}
    plain = replace(table, rows=[row for row in table.rows if not worded[row.number]])
    for row in plain.rows:
        if "node" in (table.text(row, "devices") or "").lower():
            raise table.error(row, "devices", "counts no devices", "Write their number there.")
    counts = {number: found[0] for number, found in worded.items() if found}
    return read_numbers(plain, "devices", "count", warn) | counts


def worded_count(text: str | None) -> tuple[int, str | None] | None:
    """Return the count and any kind of device in text such as 2x8 or 8xV100."""
    text = re.sub(r"^single\b", "1", (text or "")[:_MAX_CELL], flags=re.IGNORECASE)
    if not (found := next(filter(None, (form.fullmatch(text) for form in _DEVICES)), None)):
        return None
    parts = found.groupdict()
    kind = re.sub(
        r"\b(gpu|device)s?\b|\([^()]*node[^()]*\)", "", parts.get("kind") or "", flags=re.I
    )
    return int(parts["n"]) * int(parts.get("each") or 1), kind.strip() or None


def read_times(
    table: FoundTable, key: str, unit: float | None, warn: Callable[[str], None]
) -> tuple[dict[int, float], bool]:
    """Return a column's times, and whether they are in seconds or in some unit that is unknown."""
    texts = {row.number: _bare(table.text(row, key)) for row in table.rows}
    stated = {row.number: table.text(row, "time_unit") or "" for row in table.rows}
    units = {
        number: unit or (unit_seconds(text) if re.fullmatch(UNIT, text, re.I) else None)
        for number, text in stated.items()
    }
    # 5:09 is minutes and seconds beside a time such as 1:05:09, and otherwise may be either.
    heading = table.header[table.columns[key]].lower()
    in_hours, in_minutes = "h:mm" in heading and "ss" not in heading, "m:ss" in heading
    in_minutes |= any(text.count(":") == 2 for text in texts.values())
    clock_unit = 3600 if in_hours else 60 if in_minutes else None
    found: dict[int, tuple[float, float | None]] = {}
    for number, text in texts.items():
        if clock := _TWO_PARTS.fullmatch(text):
            found[number] = (
                int(clock[1]) + float(clock[2]) / 60,
                clock_unit or (units[number] if units[number] in (60, 3600) else None),
            )
        elif not _readings(_UNITS["time"].sub("", text).strip()) and (
            whole := duration_seconds(text)
        ):
            found[number] = whole, 1
    single = replace(table, rows=[row for row in table.rows if row.number not in found])
    for number, value in read_numbers(single, key, "time", warn).items():
        own = _UNITS["time"].search(texts[number])
        found[number] = value, unit_seconds(own[1]) if own else units[number]
    unknown = [row for row in table.rows if row.number in found and not found[row.number][1]]
    if unknown and len({(scale, ":" in texts[number]) for number, (_, scale) in found.items()}) > 1:
        problem = "has no unit, and is not written as the rest of its column"
        raise table.error(unknown[0], key, problem, "Write one, as in 90 s or 1h30min.")
    return {number: value * (scale or 1) for number, (value, scale) in found.items()}, not unknown


def read_fractions(table: FoundTable, key: str, warn: Callable[[str], None]) -> dict[int, float]:
    """Return a column of accuracies or errors. It is in percent if it says so or passes 1."""
    values = read_numbers(table, key, "fraction", warn)
    texts = [table.header[table.columns[key]], *(table.text(row, key) or "" for row in table.rows)]
    whole = 100 if any("%" in text for text in texts) or max(values.values(), default=0) > 1 else 1
    for row in table.rows:
        if not 0 <= values.get(row.number, 0) <= whole:
            raise table.error(
                row, key, "is not from 0 to 100%", "Write a percentage or a fraction."
            )
    return {number: round(value / whole, 12) for number, value in values.items()}


def rough_number(cell: str) -> float | None:
    """Return the size of a cell that starts with a number, well enough to see a column's trend."""
    text = _bare(cell)
    if clock := _TWO_PARTS.fullmatch(text):
        return 60 * int(clock[1]) + float(clock[2])
    start = re.match(r"[\d.,' ]*", text)
    readings = _readings(text) or _readings(start[0].strip() if start else "")
    value = duration_seconds(text) or next(iter(readings.values()), None)
    return value if value is None or value >= 0 else None


def unit_of(cell: str) -> str:
    """Return words for what a cell's own unit shows it to be, or nothing."""
    text = _bare(cell)
    if (unit := _UNITS["rate"].search(text) or _UNITS["time"].search(text)) and "/" in unit[0]:
        return unit[0]
    return "time" if unit or duration_seconds(text) or _TWO_PARTS.fullmatch(text) else ""


def _bare(cell: str | None) -> str:
    return _AROUND.sub("", unicodedata.normalize("NFKC", (cell or "")[:_MAX_CELL]).lower()).strip(
        "* "
    )


def _readings(text: str) -> dict[str, float]:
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
        readings = [_readings(text) for text in texts if is_given(text)]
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
