"""A Document holds what a command has to say, before `export` gives it a format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfdist.report.tables import Column, Row


@dataclass(frozen=True)
class Paragraphs:
    lines: Sequence[str]


@dataclass(frozen=True)
class Items:
    title: str
    lines: Sequence[str]
    numbered: bool = False


@dataclass(frozen=True)
class Code:
    """Code holds shell commands. They are never wrapped, so that they can be pasted."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Row]
    columns: Sequence[Column]
    by_series: bool = True
    """If this is true, each row's "series" is shown, as a heading or as the first column."""
    series_header: str = "Series"

    @property
    def shown(self) -> list[Column]:
        """Return the columns in which some row has a value other than the usual one."""
        if not self.rows:
            return list(self.columns)
        return [column.fitted(self.rows) for column in self.columns if column.tells(self.rows)]

    @property
    def shown_with_series(self) -> list[Column]:
        series = Column("series", self.series_header)
        return [series, *self.shown] if self.by_series else self.shown


Block = Paragraphs | Items | Code | Table
"""A Block is one part of a document. One with no lines is left out."""


@dataclass(frozen=True)
class Details:
    """Details holds the blocks that --details adds, and the shorter ones that they replace."""

    blocks: Iterable[Block]
    in_brief: Iterable[Block] = ()


Part = Block | Details


@dataclass(frozen=True, kw_only=True)
class Document:
    blocks: Iterable[Part]
    """These make the formats for people, and open with the answer.

    With a generator, JSON and CSV skip that work.
    """
    json: Mapping[str, Any]
    csv: Sequence[Row]
    columns: Sequence[Column] = ()
    """The keys of these columns head a CSV file that has no rows."""
    more: str = ""
    """This closing line says what --details adds."""

    def shown(self, details: bool) -> Iterator[Block]:
        """Yield the blocks that have something to show, in full or in brief."""
        for part in self.blocks:
            blocks: Iterable[Block]
            if isinstance(part, Details):
                blocks = part.blocks if details else part.in_brief
            else:
                blocks = [part]
            yield from (block for block in blocks if isinstance(block, Table) or block.lines)
        if self.more and not details:
            yield Paragraphs([self.more])


def rows_document(
    rows: Sequence[Row], columns: Sequence[Column], *, json_key: str, answer: Sequence[str] = ()
) -> Document:
    """Return a document of one table. JSON and CSV hold every key of the rows, unformatted."""
    blocks: list[Block] = [Paragraphs(answer), Table("", rows, columns, by_series=False)]
    return Document(blocks=blocks, json={json_key: rows}, csv=rows, columns=columns)
