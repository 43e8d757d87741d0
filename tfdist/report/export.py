"""Turn a Document into the text of each --format. No text ends with a newline."""

import csv
import io
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tfdist.report.document import Document
from tfdist.report.tables import finite
from tfdist.report.text_layout import as_markdown, as_text
from tfdist.util.errors import InputError, suggest
from tfdist.util.wording import printable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def as_json(document: Document) -> str:
    return json.dumps(finite(document.json), indent=2, allow_nan=False, default=str)


def as_csv(document: Document) -> str:
    rows = document.csv
    keys = list(dict.fromkeys(key for row in rows for key in row))
    keys = keys or [column.key for column in document.columns]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_cell, keys))
    writer.writerows([_csv_cell(finite(row.get(key))) for key in keys] for row in rows)
    return text.getvalue().removesuffix("\n")


class View(NamedTuple):
    """A View says how people will read a document. JSON and CSV take no notice of it."""

    width: int | None = None
    details: bool = False


EXPORTERS: dict[str, Callable[[Document, View], str]] = {
    "table": lambda document, view: as_text(document.shown(view.details), view.width),
    "json": lambda document, view: as_json(document),
    "csv": lambda document, view: as_csv(document),
    "markdown": lambda document, view: as_markdown(document.shown(view.details)),
}
FORMATS = tuple(EXPORTERS)
FIGURE_FORMATS = ("png", "svg", "pdf")


def export(
    document: Document, format: str, width: int | None = None, *, details: bool = False
) -> str:
    """Return `document` in `format`. Only the format "table" is fitted to `width`."""
    if format not in EXPORTERS:
        raise InputError(f"there is no format named {format!r}.", suggest(format, FORMATS))
    return EXPORTERS[format](document, View(width, details))


def _csv_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | dict):
        return json.dumps(value, default=str)
    if isinstance(value, int | float):
        return str(value)
    text = " | ".join(map(str, value)) if isinstance(value, list) else str(value)
    # A leading apostrophe is how spreadsheets mark text that would otherwise be a formula.
    return ("'" if _FORMULA.match(text) else "") + printable(text)
