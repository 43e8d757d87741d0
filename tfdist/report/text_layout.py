"""The exporters for people: a document's blocks as plain text, or as Markdown."""

from collections.abc import Iterator

from tfdist.analysis.grouping import grouped
from tfdist.report.document import Block, Code, Document, Items, Paragraphs, Table
from tfdist.report.tables import escape_markdown, markdown_table
from tfdist.util.wording import printable

PROSE_WIDTH = 100


def as_text(document: Document, width: int | None = None) -> str:
    """`width` is a terminal's. Without one, each row of a table stays on one line."""
    return "\n\n".join(part for block in _filled(document) for part in _text(block, width))


def as_markdown(document: Document) -> str:
    return "\n\n".join(part for block in _filled(document) for part in _markdown(block))


def _filled(document: Document) -> Iterator[Block]:
    return (block for block in document.blocks if isinstance(block, Table) or block.lines)


def _text(block: Block, width: int | None) -> Iterator[str]:
    # Not at the top, where it would slow down --help.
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
            # Indented and not fenced, since the user's own text could close a fence.
            yield "\n".join(f"    {printable(line)}".rstrip() for line in lines)
        case Table():
            yield markdown_table(block.rows, block.shown_with_series)


def _with_bullets(items: Items) -> list[tuple[str, str]]:
    numbered = enumerate(items.lines, start=1)
    return [(f"{number}." if items.numbered else "-", line) for number, line in numbered]
