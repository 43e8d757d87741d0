"""Open a CSV file, a Markdown page or a workbook as sheets of text, whatever their rows mean."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from tfdist.util.csv_file import OPENING_ROWS, CsvFile, CsvRow
from tfdist.util.errors import InputError
from tfdist.util.text_files import MIB, ZIP_MAGIC, check_size, decoded_text, read_bytes

MAX_TABLE_BYTES = 16 * MIB
MAX_MARKDOWN_BYTES = 2 * MIB
MAX_TABLE_ROWS = 20_000
MAX_SHEETS = 200
MAX_WORKBOOK_COLUMNS = 200
DELIMITERS = ",;\t|"
MARKDOWN_SUFFIXES = (".md", ".markdown")

_MAX_CAPTION = 100
_GAP = re.compile(r"(?<=\|\n)\n{1,3}(?=\|.*+(?!\n[ \t:|]*-[ \t:|-]*$))", re.MULTILINE)
_RULE_ROW = re.compile(r"^[ \t>:|-]{3,}$", re.MULTILINE)


@dataclass(frozen=True)
class Grid:
    """A Grid holds rows that are already split into cells. It is read as a CsvFile is."""

    cells: Sequence[CsvRow]

    def opening(self, delimiter: str) -> list[CsvRow]:
        return list(self.cells[:OPENING_ROWS])

    def rows(self, delimiter: str) -> Iterator[CsvRow]:
        return iter(self.cells)


@dataclass(frozen=True)
class Sheet:
    content: CsvFile | Grid
    delimiters: Sequence[str] = ("",)
    """The cells may be split at any one of these."""
    name: str = ""
    """This is set where several sheets number their rows alike."""
    titles: tuple[str, ...] = ()
    """These stand above the sheet, the outermost first."""
    starts_with_header: bool = False


class TableFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._content = read_bytes(path, "table", MAX_TABLE_BYTES)
        self._is_workbook = self._content.startswith(ZIP_MAGIC)
        self.text = "" if self._is_workbook else decoded_text(self._content, str(path), "table")

    @cached_property
    def has_markdown_table(self) -> bool:
        rules = _RULE_ROW.finditer(self.text)
        return any("|" in rule[0] and "-" in rule[0] for rule in rules)

    def sheets(self) -> list[Sheet]:
        if self._is_workbook:
            found = self._worksheets()
        else:
            found = (
                list(islice(self._markdown_tables(), MAX_SHEETS + 1))
                if self.has_markdown_table
                else []
            )
        if len(found) > MAX_SHEETS:
            raise InputError(
                f"{self.path} is over the limit of {MAX_SHEETS} tables or sheets.",
                "Keep only those that you need.",
            )
        return found or [Sheet(CsvFile(self.path, self.text), DELIMITERS)]

    def _markdown_tables(self) -> Iterator[Sheet]:
        from markdown_it import MarkdownIt

        check_size(self.path, "Markdown page", len(self._content), MAX_MARKDOWN_BYTES)
        if self.text.count("\n") > 2 * MAX_TABLE_ROWS:
            raise InputError(
                f"{self.path} is over the limit of {2 * MAX_TABLE_ROWS:,} lines for Markdown.",
                "Keep only the tables that you need.",
            )
        tokens = MarkdownIt("commonmark").enable("table").parse(_GAP.sub(_close_gap, self.text))
        headings, caption, count = [""] * 6, "", 0
        rows: list[CsvRow] = []
        for before, token in pairwise(tokens):
            if token.type == "tr_open" and token.map:
                rows.append(CsvRow(token.map[0] + 1, []))
            elif token.type == "table_close":
                count += 1
                filled = [row for row in rows if any(row.cells)]
                yield Sheet(
                    Grid(filled),
                    starts_with_header=True,
                    titles=(*headings, caption, f"table {count}"),
                )
                rows, caption = [], ""
            elif token.type == "inline":
                text, tag = _plain_text(token.children or ()), before.tag
                if tag in ("td", "th"):
                    rows[-1].cells.append(text)
                elif tag.startswith("h"):
                    level = int(tag[1])
                    headings, caption = [*headings[: level - 1], text, *[""] * (6 - level)], ""
                else:
                    caption = text.rstrip(":.") if len(text) <= _MAX_CAPTION else ""

    def _worksheets(self) -> list[Sheet]:
        import openpyxl

        try:
            with zipfile.ZipFile(io.BytesIO(self._content)) as archive, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # It remarks on styles and on extensions.
                size = sum(one.file_size for one in archive.infolist() if ".xml" in one.filename)
                check_size(self.path, "workbook, unpacked", size, MAX_TABLE_BYTES)
                book = openpyxl.load_workbook(
                    io.BytesIO(self._content), read_only=True, data_only=True
                )
                shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                return [
                    Sheet(
                        self._grid(sheet),
                        name=sheet.title * (len(shown) > 1),
                        titles=(sheet.title,),
                    )
                    for sheet in shown[: MAX_SHEETS + 1]
                ]
        except InputError:
            raise
        except Exception as error:  # The parsers of zip and XML raise many kinds.
            raise InputError(
                f"{self.path} is not an .xlsx workbook that can be read ({error}).",
                "Save the table as .xlsx or as CSV.",
            ) from None

    def _grid(self, sheet: Any) -> Grid:
        sheet.reset_dimensions()  # Some programs state a wrong size, or the largest there is.
        rows = []
        # Empty rows may be formatted, and so be stored.
        for number, cells in enumerate(sheet.iter_rows(max_row=2 * MAX_TABLE_ROWS), 1):
            if any(texts := list(map(_cell_text, cells[:MAX_WORKBOOK_COLUMNS]))):
                rows.append(CsvRow(number, texts))
        return Grid(rows)


def _close_gap(blank_lines: re.Match[str]) -> str:
    """Keep the rows after a blank line in their table, which Markdown would end there."""
    return "|\n" * len(blank_lines[0])


def _plain_text(tokens: Sequence[Any]) -> str:
    """Return the words of a Markdown cell or line, without emphasis, links, tags or footnotes."""
    words, raised = [], False
    for token in tokens:
        if token.type == "html_inline":
            raised = token.content == "<sup>"
        if token.type in ("text", "code_inline"):
            words.append("" if raised else token.content)
        elif token.type.endswith("break") or token.content.startswith("<br"):
            words.append("\n")
    # A space between two numbers would make them one.
    return re.sub(r"(?<=\d)\s*\n\s*(?=\d)", "; ", "".join(words)).replace("\n", " ").strip()


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f} s"
    if isinstance(value, float | int) and "%" in cell.number_format:
        return f"{100 * value:.10f}%"
    # As text, 1.234 could be read as a thousand and more.
    return (
        re.sub(r"\.\d{3}$", r"\g<0>0", repr(value))
        if isinstance(value, float)
        else str("" if value is None else value).strip()
    )
