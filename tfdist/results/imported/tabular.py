"""Find the tables in a sheet: each one's header, its titles and the rows that are entries."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from tfdist.results.imported.sheets import MAX_TABLE_ROWS, Sheet
from tfdist.util.csv_file import INVISIBLE, CsvRow
from tfdist.util.errors import InputError

MAX_HEADINGS = 1000
MAX_TABLES = 1000
MAX_TITLES = 6

Score = Callable[[list[str]], int]
"""A Score says how surely a row is a header, from 0 for not at all to SURE."""
SURE = 2

_RULE = re.compile(r"[-=:+ ]*")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean)\W*", re.IGNORECASE)
_NUMBER = re.compile(r"[\d.,]+")
_VALUE = re.compile(r"\W*\d.*|oom|out of memory|failed|skipped|n/?a", re.IGNORECASE)
_NO_TITLE = re.compile(r"sep=.*|\W*(page \d+( of \d+)?|continued)\W*", re.IGNORECASE)
_WITHOUT_INVISIBLE = str.maketrans("", "", INVISIBLE)


@dataclass(frozen=True)
class TableRow(CsvRow):
    titles: tuple[str, ...] = ()
    """These are the lines of text above the row, which may name one of several tables."""


@dataclass(frozen=True, kw_only=True)
class FoundTable:
    path: Path
    sheet: Sheet
    delimiter: str
    number: int
    """This is the number of the header's row."""
    header: list[str]
    above: list[str] = field(default_factory=list)
    """These cells stand right above the header, and may span its columns."""
    below: list[str] = field(default_factory=list)
    """These cells stand right below it, and hold units or the names of its parts."""
    rows: list[TableRow] = field(default_factory=list)
    """Each row is as long as the header."""
    columns: dict[str, int] = field(default_factory=dict)
    """This maps each column that was looked for and found to its index."""
    remarks: list[str] = field(default_factory=list)
    """These are the warnings to give if the table is used."""
    turned: bool = False
    """If so, its rows were the file's columns."""

    @property
    def where(self) -> str:
        return (
            f"{self.path}, sheet {quoted(self.sheet.name)}" if self.sheet.name else f"{self.path}"
        )

    def text(self, row: TableRow, key: str) -> str | None:
        """Return a cell's text, or None if it is empty or the table lacks the column."""
        return row.cells[self.columns[key]] or None if key in self.columns else None

    def place(self, row: TableRow, key: str) -> str:
        numbered, named = ("column", "row") if self.turned else ("row", "column")
        heading = quoted(self.header[self.columns[key]])
        return f"{self.where}, {numbered} {row.number}, {named} {heading}"

    def error(self, row: TableRow, key: str, problem: str, fix: str) -> InputError:
        """Return an error about a cell. `problem` follows its text, as in "is not a number"."""
        text = self.text(row, key)
        subject = quoted(text) if text else "an empty cell"
        return InputError(f"{self.place(row, key)}: {subject} {problem}.", fix)

    def lacks(self, what: str, fix: str) -> InputError:
        cells = list(filter(None, self.header))
        seen = ", ".join(map(quoted, cells[:12])) + (", ..." if len(cells) > 12 else "")
        return InputError(
            f"{self.where} has no column for {what}. Row {self.number} has {seen}.", fix
        )


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def spanned(cells: Sequence[str]) -> list[str]:
    """Fill in the empty cells that a merged cell leaves to its right."""
    return list(accumulate(cells, lambda left, cell: cell or left, initial=""))[1:]


def find_tables(path: Path, sheet: Sheet, score: Score) -> list[FoundTable]:
    """Return a sheet's tables. If it has none, return its likeliest rows, to show in an error."""
    best: tuple[tuple[int, int], str, CsvRow] | None = None
    for delimiter in sheet.delimiters:
        for row in map(_tidied, sheet.content.opening(delimiter)):
            sureness = score(row.cells[:MAX_HEADINGS])
            rank = sureness, 0 if sureness == SURE else sum(map(bool, row.cells))
            if not best or (rank > best[0] and not sheet.starts_with_header):
                best = rank, delimiter, row
            if sureness == SURE:
                return _TableReader(path, sheet, delimiter, score).read(row)
    if not best:
        next(sheet.content.rows(sheet.delimiters[0]), None)  # This raises if a row is unreadable.
        return []
    (sureness, _), delimiter, row = best
    reader = _TableReader(path, sheet, delimiter, score if sureness else lambda _: 0)
    with suppress(*[InputError] * (not sureness)):
        reader.read(row)
    return reader.tables


class _TableReader:
    def __init__(self, path: Path, sheet: Sheet, delimiter: str, score: Score) -> None:
        self._path, self._sheet, self._delimiter, self._score = path, sheet, delimiter, score
        self.tables: list[FoundTable] = []
        self._titles: tuple[str, ...] = ()
        self._new_titles: list[str] = []
        self._entries = 0

    def read(self, header: CsvRow) -> list[FoundTable]:
        least = max(self._score(header.cells[:MAX_HEADINGS]), 1)
        before = CsvRow(0, [])
        for count, row in enumerate(map(_tidied, self._sheet.content.rows(self._delimiter))):
            if count > 2 * MAX_TABLE_ROWS:  # Titles and totals take time to read too.
                raise self._too_long()
            if row.number != header.number and _RULE.fullmatch("".join(row.cells)):
                continue
            if row.number < header.number:
                self._take_as_title(row)
            elif row.number == header.number or self._starts_a_table(row, least):
                self._start(row, before if before.number == row.number - 1 else None)
            elif row.cells != self.tables[-1].header:
                self._take(row, self.tables[-1])
            before = row
        return self.tables

    def _starts_a_table(self, row: CsvRow, least: int) -> bool:
        if row.cells == self.tables[-1].header:
            return bool(self._new_titles)
        has_numbers = any(map(_NUMBER.fullmatch, row.cells))
        return not has_numbers and bool(self.tables[-1].rows) and self._score(row.cells) >= least

    def _start(self, row: CsvRow, above: CsvRow | None) -> None:
        self._new_titles = [title.lstrip("# ") for title in self._new_titles]
        if len(self.tables) == MAX_TABLES or len(row.cells) > MAX_HEADINGS:
            raise InputError(
                f"{self._path} is over the limit of {MAX_HEADINGS:,} columns or tables.",
                "Keep only what you need.",
            )
        self.tables.append(
            FoundTable(
                path=self._path,
                sheet=self._sheet,
                delimiter=self._delimiter,
                number=row.number,
                header=list(row.cells),
                above=above.cells if above and not any(map(_NUMBER.fullmatch, above.cells)) else [],
            )
        )

    def _take_as_title(self, row: CsvRow) -> bool:
        filled = list(filter(None, row.cells))
        wordy = len(filled) == 1 and not filled[0].isdigit()
        if wordy and not _NO_TITLE.fullmatch(filled[0]):
            self._new_titles = [*self._new_titles, filled[0]][-MAX_TITLES:]
        return wordy

    def _take(self, row: CsvRow, table: FoundTable) -> None:
        filled = list(filter(None, row.cells))
        at = f"{table.where}, row {row.number}"
        first = not (table.rows or table.below) and row.number <= table.number + 2
        if first and any(row.cells[1:]) and not any(map(_VALUE.fullmatch, filled)):
            table.below.extend(row.cells)
            table.header.extend([""] * (len(row.cells) - len(table.header)))
        elif self._take_as_title(row) or filled[0].startswith("# ") or _is_total(row, table):
            table.remarks.append(
                f"{at} is not an entry, and is left out: {quoted(' '.join(filled))}."
            )
        else:
            width = (
                max(i for cells in (table.header, table.below) for i, c in enumerate(cells) if c)
                + 1
            )
            # A comma in a number pushes digits into a column with no heading.
            spilled = any(re.fullmatch(r"[\d.]+", cell) for cell in row.cells[width:])
            if table.delimiter and (any(row.cells[len(table.header) :]) or spilled):
                raise InputError(
                    f"{at} has more cells than the header's {width} columns.",
                    'Put quotes around a number or name that holds a comma, as in "1,438.07".',
                )
            self._add(row, table)

    def _too_long(self) -> InputError:
        return InputError(
            f"{self._path} is over the limit of {MAX_TABLE_ROWS:,} rows for a table.",
            "Keep only the rows that you need.",
        )

    def _add(self, row: CsvRow, table: FoundTable) -> None:
        self._entries += 1
        if self._entries > MAX_TABLE_ROWS:
            raise self._too_long()
        # With no header under it, a line that starts with # is a comment.
        if new := [title for title in self._new_titles if not title.startswith("#")]:
            # Fewer lines than before replace only the innermost titles.
            self._titles = (*self._titles[: -len(new)], *new)
        self._new_titles = []
        width = len(table.header)
        table.rows.append(TableRow(row.number, (row.cells + [""] * width)[:width], self._titles))


def _tidied(row: CsvRow) -> CsvRow:
    """Normalise a row's characters and spaces, so that cells that look alike are equal."""
    cells = (unicodedata.normalize("NFC", cell).translate(_WITHOUT_INVISIBLE) for cell in row.cells)
    # The apostrophe is how a CSV file keeps a spreadsheet from taking text for a formula.
    return CsvRow(row.number, [re.sub(r"^'(?=[=+\-@])", "", " ".join(c.split())) for c in cells])


def _is_total(row: CsvRow, table: FoundTable) -> bool:
    """Return whether a row is a total. A full row of a series named "average" is not."""
    first = next(filter(None, row.cells))
    if not _TOTAL.fullmatch(first):
        return False
    if not (re.search("average|mean", first, re.IGNORECASE) and table.rows):
        return not re.search("average|mean", first, re.IGNORECASE)
    above = table.rows[-1].cells
    in_numbers = any(map(_NUMBER.fullmatch, above[row.cells.index(first) :][:1]))
    return in_numbers or sum(map(bool, row.cells)) < sum(map(bool, above))
