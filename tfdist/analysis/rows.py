"""Turn a dataclass into a row of plain values, for JSON, CSV or a DataFrame.

The reference of keys is generated from such classes. A field's docstring also covers the fields
just above it that have none.
"""

from dataclasses import fields
from functools import cache
from typing import Any

from tfdist.analysis.statistics import Estimate, estimate_keys


def plain_row(item: Any, before: str | None = None) -> dict[str, Any]:
    """Return the fields of `item`, or those `before` one. An Estimate gives three keys."""
    row: dict[str, Any] = {}
    kind: type = type(item)
    for name, has_interval in row_fields(kind, before):
        value = getattr(item, name)
        if has_interval:
            row |= estimate_keys(name, value)
        else:
            row[name] = value
    return row


@cache
def row_fields(kind: type, before: str | None = None) -> list[tuple[str, bool]]:
    """Return the name of each field, and whether it has an interval."""
    found = [(one.name, one.type in (Estimate, Estimate | None)) for one in fields(kind)]
    return found[: [name for name, _ in found].index(before)] if before else found
