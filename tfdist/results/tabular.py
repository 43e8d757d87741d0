"""Find a table in a CSV file: its header, its columns and the rows that are entries."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfdist.util.csv_file import INVISIBLE, CsvFile, CsvRow
from tfdist.util.errors import InputError
from tfdist.util.text_files import MIB
from tfdist.util.wording import listed

MAX_TABLE_BYTES = 16 * MIB
MAX_TABLE_ROWS = 20_000
MAX_HEADINGS = 1000
DELIMITERS = ",;\t|"

Headings = Mapping[str, Sequence[str]]
"""Headings maps each column to patterns for its normalised heading, the surest first."""

_RULE = re.compile(r"[-=:+ ]*")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean)\W*", re.IGNORECASE)
# A row of units under the header is passed over, unless it changes what the numbers mean.
_NOT_PLAIN_UNITS = re.compile(r"[\d€£]|\b(k|thousands?|eur|gbp)\b|(/|per) ?(gpu|device)", re.I)
_OTHER_UNIT = re.compile(
    r"(/|\bper) ?(gpu|device|worker|replica|rank|node|min|month|day)"
    r"|\b(k|thousands?|ms|steps?|it|iter(ation)?s?|batch(es)?|tokens?)\b",
    re.I,
)
_WITHOUT_INVISIBLE = str.maketrans("", "", INVISIBLE)


@dataclass(frozen=True)
class TableRow(CsvRow):
    title: str | None = None
    """This is the last line of text above the row, which may name one of several tables."""


@dataclass(frozen=True)
class CsvTable:
    path: Path
    delimiter: str
    header: list[str]
    columns: dict[str, int]
    """This maps each column that was looked for and found to its index."""
    rows: list[TableRow]
    """Each row is as long as the header."""

    def text(self, row: TableRow, key: str) -> str | None:
        """Return a cell's text, or None if it is empty or the table lacks the column."""
        return row.cells[self.columns[key]] or None if key in self.columns else None

    def place(self, row: TableRow, key: str) -> str:
        return f"{self.path}, row {row.number}, column {quoted(self.header[self.columns[key]])}"

    def error(self, row: TableRow, key: str, problem: str, fix: str) -> InputError:
        """Return an error about a cell. `problem` follows its text, as in "is not a number"."""
        text = self.text(row, key)
        subject = quoted(text) if text else "an empty cell"
        return InputError(f"{self.place(row, key)}: {subject} {problem}.", fix)


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def normalise_name(heading: str) -> str:
    """Keep only letters and digits, so that "# GPUs" is `numbergpus` and "Img/s" is `imgpers`."""
    text = unicodedata.normalize("NFKC", heading).lower()
    for sign, word in (("/", "per"), ("#", "number"), ("$", "usd")):
        text = text.replace(sign, word)
    return re.sub(r"[\W_]", "", text)


def read_table(
    path: Path, headings: Headings, required: Sequence[str], warn: Callable[[str], None]
) -> CsvTable:
    file = CsvFile.read(path, "table", MAX_TABLE_BYTES)
    delimiter, heading_row = _find_header(file, headings, required)
    start, header = heading_row.number, heading_row.cells
    columns = _columns(path, start, header, headings)
    needed = [columns[key] for key in required]
    every_row = map(_tidied, file.rows(delimiter))
    rows = list(_data_rows(path, every_row, start, header, columns, needed, warn))
    if not rows:
        raise InputError(f"{path} has no rows under its header.", "Add one row for each entry.")
    return CsvTable(path, delimiter, header, columns, rows)


def _tidied(row: CsvRow) -> CsvRow:
    """Normalise a row's characters and spaces, so that cells that look alike are equal."""
    cells = (unicodedata.normalize("NFC", cell).translate(_WITHOUT_INVISIBLE) for cell in row.cells)
    return CsvRow(row.number, [" ".join(cell.split()) for cell in cells])


def _find_header(file: CsvFile, headings: Headings, required: Sequence[str]) -> tuple[str, CsvRow]:
    """Return the delimiter under which some row names every required column, and that row."""
    patterns = {
        key: re.compile("|".join((normalise_name(key), *headings[key]))) for key in required
    }
    near_misses = []
    for delimiter in DELIMITERS:
        for row in map(_tidied, file.opening(delimiter)):
            names = [normalise_name(cell) for cell in row.cells[:MAX_HEADINGS]]
            missing = [key for key in required if not any(map(patterns[key].fullmatch, names))]
            if not missing:
                return delimiter, row
            near_misses.append((missing, list(filter(None, row.cells)), row.number))
    if not near_misses:
        # This raises if the first row is there but unreadable.
        next(file.rows(DELIMITERS[0]), None)
        raise InputError(f"{file.path} is empty.", f"It needs the columns {listed(required)}.")
    missing, cells, number = min(near_misses, key=lambda miss: (len(miss[0]), -len(miss[1])))
    seen = ", ".join(map(quoted, cells[:12])) + (", ..." if len(cells) > 12 else "")
    raise InputError(
        f"{file.path} has no column for {' or '.join(missing)}. Row {number} has {seen}.",
        f"Give the columns the headings {listed(required)}.",
    )


def _columns(path: Path, number: int, header: list[str], headings: Headings) -> dict[str, int]:
    names = dict(enumerate(map(normalise_name, header)))
    columns: dict[str, int] = {}
    for key, patterns in headings.items():
        for pattern in (normalise_name(key), *patterns):
            found = [index for index, name in names.items() if re.fullmatch(pattern, name)]
            if len(found) > 1:
                rivals = " and ".join(f"{i + 1} ({quoted(header[i])})" for i in found[:2])
                raise InputError(
                    f"{path}, row {number}: columns {rivals} could both be {key}.",
                    f"Give one of them, and only one, the heading {key}.",
                )
            if found:
                columns[key] = found[0]
                del names[found[0]]
                break
    return columns


def _data_rows(
    path: Path,
    rows: Iterator[CsvRow],
    start: int,
    header: list[str],
    columns: Mapping[str, int],
    needed: Sequence[int],
    warn: Callable[[str], None],
) -> Iterator[TableRow]:
    width = max(index for index, name in enumerate(header) if name) + 1
    count = 0
    title = None
    for row in rows:
        filled = list(filter(None, row.cells))
        if row.cells == header or _RULE.fullmatch("".join(filled)):
            continue
        text = " ".join(filled)
        wordy = len(filled) == 1 and not text.isdigit()
        title = text if wordy and row.cells[0] else title
        if row.number < start:
            continue
        if row.number == start + 1 and text != title:
            _check_units(path, row, header, needed)
            wordy |= not _NOT_PLAIN_UNITS.search(text)
        if wordy or filled[0].startswith("# ") or _is_total(row, filled[0], columns):
            warn(f"{path}, row {row.number} is not an entry, and is left out: {quoted(text)}.")
            continue
        if any(row.cells[len(header) :]) or _split_number(row.cells, width):
            raise InputError(
                f"{path}, row {row.number} has more cells than the header's {width} columns.",
                'Put quotes around a number or name that holds a comma, as in "1,438.07".',
            )
        count += 1
        if count > MAX_TABLE_ROWS:
            raise InputError(
                f"{path} is over the limit of {MAX_TABLE_ROWS:,} rows for a table.",
                "Keep only the rows that you need.",
            )
        yield TableRow(row.number, (row.cells + [""] * len(header))[: len(header)], title)


def _check_units(path: Path, row: CsvRow, header: list[str], needed: Sequence[int]) -> None:
    if any(cell[:1].isdigit() for cell in row.cells):
        return
    for index, cell in enumerate(row.cells):
        if index in needed and _OTHER_UNIT.search(cell):
            raise InputError(
                f"{path}, row {row.number}, column {quoted(header[index])}: {quoted(cell)} is not "
                "a number, nor the unit that tfdist reads.",
                "Convert the column, and remove this row.",
            )


def _is_total(row: CsvRow, first: str, columns: Mapping[str, int]) -> bool:
    """Return whether a row is a total. A full row of a series named "average" is not."""
    if not _TOTAL.fullmatch(first):
        return False
    if not re.search("average|mean", first, re.IGNORECASE):
        return True
    filled = sum(index < len(row.cells) and bool(row.cells[index]) for index in columns.values())
    return filled < len(columns) or row.cells.index(first) != columns.get("series")


def _split_number(cells: list[str], width: int) -> bool:
    """Return whether a comma in a number has pushed digits into a column with no heading."""
    return any(re.fullmatch(r"[\d.]+", cell) for cell in cells[width:])
