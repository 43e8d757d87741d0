"""Lay a document's blocks out for people, as plain text or as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tfdist.report.document import Block, Code, Items, Paragraphs, Table
from tfdist.report.tables import Column, Row
from tfdist.util.grouping import grouped
from tfdist.util.wording import printable

PROSE_WIDTH = 100


def as_text(blocks: Iterable[Block], width: int | None = None) -> str:
    """Fit blocks to a terminal's `width`. Without one, each table row stays on one line."""
    return "\n\n".join(part for block in blocks for part in _text(block, width))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(part for block in blocks for part in _markdown(block))


def _text(block: Block, width: int | None) -> Iterator[str]:
    # At the top of the file, this import would slow down --help.
    from tfdist.report.text_table import text_table, wrap

    def filled(text: str, first: str = "", later: str = "  ") -> str:
        return "\n".join(wrap(text, min(width or PROSE_WIDTH, PROSE_WIDTH), first, later))

    match block:
        case Paragraphs(lines):
            yield "\n".join(map(filled, lines))
        case Items(title):
            items = _with_bullets(block)
            indent = max(len(bullet) for bullet, _ in items) + 3
            shown = [
                filled(line, f"{bullet} ".rjust(indent), " " * indent) for bullet, line in items
            ]
            yield "\n".join([filled(title), *shown] if title else shown)
        case Code(lines):
            yield "\n".join(map(printable, lines))
        case Table(title, rows):
            if title:
                yield filled(title)
            sections = grouped(rows, lambda row: row["series"] if block.by_series else "")
            yield text_table(list(sections.items()), block.shown, width)


def _markdown(block: Block) -> Iterator[str]:
    if isinstance(block, Items | Table) and block.title:
        yield f"### {escape_markdown(block.title)}"
    match block:
        case Paragraphs(lines):
            yield from map(escape_markdown, lines)
        case Items():
            items = _with_bullets(block)
            yield "\n".join(f"{bullet} {escape_markdown(line)}" for bullet, line in items)
        case Code(lines):
            # The code is indented and not fenced, since the user's text could close a fence.
            yield "\n".join(f"    {printable(line)}".rstrip() for line in lines)
        case Table():
            yield markdown_table(block.rows, block.shown_with_series)


def _with_bullets(items: Items) -> list[tuple[str, str]]:
    numbered = enumerate(items.lines, start=1)
    return [(f"{number}." if items.numbered else "-", line) for number, line in numbered]


# An underscore inside a word, as in fashion_mnist, is not markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")


def markdown_table(rows: Sequence[Row], columns: Sequence[Column]) -> str:
    lines = [
        [escape_markdown(column.header) for column in columns],
        ["---:" if column.numeric else "---" for column in columns],
        *([escape_markdown(column.cell(row)) for column in columns] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
