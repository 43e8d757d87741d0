"""Read the rows of a CSV or TSV file as people save it, whatever its columns mean."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tfdist.util.errors import InputError
from tfdist.util.text_files import read_text

OPENING_ROWS = 100
"""Titles may stand above the header, which is looked for in this many rows."""
MAX_LINE = 2**20
INVISIBLE = "\u200b\u200e\u200f"
"""Text that is copied from a web page brings these characters along."""
TRUTH_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

_LINE = re.compile(r".*\n|.+")
_END = "\0"  # No text holds this character.


@dataclass(frozen=True)
class CsvRow:
    number: int
    """Rows are numbered as a spreadsheet numbers them."""
    cells: list[str]
    """Each cell is stripped of the space around it."""


class CsvFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._text = text

    @classmethod
    def read(cls, path: Path, kind: str, max_bytes: int) -> "CsvFile":
        return cls(path, read_text(path, kind, max_bytes))

    def opening(self, delimiter: str) -> list[CsvRow]:
        """Return the first rows as far as `delimiter` can read them, to judge if it is right."""
        rows: list[CsvRow] = []
        with suppress(InputError):  # If the delimiter is right, `rows` raises this again.
            rows.extend(self.rows(delimiter, last=OPENING_ROWS))
        return rows

    def rows(self, delimiter: str, last: int | None = None) -> Iterator[CsvRow]:
        """Yield the rows that are not blank, up to row number `last`."""
        reader = csv.reader(self._lines(), delimiter=delimiter, skipinitialspace=True)
        for number in range(1, last + 1) if last else count(1):
            try:
                cells = next(reader)
            except csv.Error as error:
                raise self.unclosed_quote(number, f"cannot be read: {error}") from None
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise self.unclosed_quote(number, "runs on to the end of the file")
            if any(cells := [cell.strip().strip(INVISIBLE).strip() for cell in cells]):
                yield CsvRow(number, cells)

    def unclosed_quote(self, number: int, problem: str) -> InputError:
        return InputError(
            f"{self.path}, row {number} {problem}.", "Look for a quote that is never closed."
        )

    def _lines(self) -> Iterator[str]:
        for line in _LINE.finditer(self._text):
            if line.end() - line.start() > MAX_LINE:
                raise InputError(
                    f"{self.path} has a line of over {MAX_LINE:,} characters.",
                    "Check that it is the right file.",
                )
            yield line[0]
        yield _END  # A quote that is never closed takes this into its cell.
