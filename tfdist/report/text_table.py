"""Lay a table out as aligned plain text. No cell is ever cut, however narrow the terminal.

rich's Table more than doubles the time of a large report, and breaks numbers to make them fit.
Neither it nor tabulate can span a heading across columns, or split a table that is too wide.
"""

import sys
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from tfdist.report.tables import Column, Row
from tfdist.util.wording import printable

GAP = "  "
NARROWEST_TEXT = 24
"""A column wider than this is text. It is wrapped beside its row or, with less room, below it."""

Section = tuple[str, Sequence[Row]]
"""A Section is a heading, which may be empty, and the rows under it."""


def text_table(sections: Sequence[Section], columns: Sequence[Column], width: int | None) -> str:
    """Return the table's text. If too wide, it is split into tables that share column one."""
    room = width or sys.maxsize
    headers = _headers(columns)
    bodies = [[[column.cell(row) for column in columns] for row in rows] for _, rows in sections]
    every_line = [*headers, *(cells for body in bodies for cells in body)]
    widths = [max(map(cell_len, cells)) for cells in zip(*every_line, strict=True)]
    spare = [column for column in columns if column.spare]
    if spare and sum(widths) + len(GAP) * (len(widths) - 1) > room:
        return text_table(sections, [one for one in columns if one is not spare[-1]], width)

    def lay_out(part: Sequence[int]) -> Iterator[str]:
        def row(cells: Sequence[str]) -> list[str]:
            return _row([_padded(cells[i], widths[i], columns[i].numeric) for i in part], room)

        for cells in headers:
            yield from filter(None, row(cells))  # Only other parts may have stacked headers.
        yield GAP.join("─" * widths[i] for i in part)[:room].rstrip()
        for (heading, _), body in zip(sections, bodies, strict=True):
            yield from wrap(heading, room, later=GAP)
            for cells in body:
                yield from row(cells)

    return "\n\n".join("\n".join(lay_out(part)) for part in _parts(widths, room))


def wrap(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    """Wrap text into lines that begin with `first` and `later`, never inside a word or flag."""
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _headers(columns: Sequence[Column]) -> list[Sequence[str]]:
    stacked = [column.header.split("\n") for column in columns]
    height = max(map(len, stacked), default=0)
    return list(zip(*([""] * (height - len(parts)) + parts for parts in stacked), strict=True))


def _parts(widths: Sequence[int], width: int) -> Iterator[list[int]]:
    """Split the columns into parts that fit `width`, each beginning with the first column."""
    part: list[int] = []
    for column, needed in enumerate(widths):
        room = width - sum(widths[one] + len(GAP) for one in part)
        wraps = needed > NARROWEST_TEXT and room >= -len(GAP)
        if len(part) > 1 and needed > room and not wraps:
            yield part
            part = [0]
        part.append(column)
    yield part


def _row(cells: Sequence[str], width: int) -> list[str]:
    """Return the lines of one row, wrapping its last cell if it does not fit."""
    line = GAP.join(cells).rstrip()
    if cell_len(line) <= width:
        return [line]
    start, last = GAP.join([*cells[:-1], ""]), cells[-1].strip()
    room = width - cell_len(start)
    if last and room >= NARROWEST_TEXT:
        first, *rest = wrap(last, room)
        return [start + first, *(" " * cell_len(start) + line for line in rest)]
    return wrap(start.rstrip(), width, later=GAP) + wrap(last, width, GAP * 2, GAP * 2)


def _padded(cell: str, width: int, numeric: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if numeric else cell + padding
