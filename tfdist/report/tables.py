"""Columns, and rows laid out under them as Markdown."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfdist.report import numbers
from tfdist.util.wording import printable

UNKNOWN = "–"

Row = Mapping[str, Any]

# An underscore inside a word, as in fashion_mnist, is not markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Column:
    """One column of the formats for people.

    `show` is never called with None. A newline in `header` stacks it in the text table.
    """

    key: str
    header: str
    show: Callable[[Any], str] = str
    numeric: bool = False
    usual: Any = None
    """A value that goes without saying, such as one node."""

    def value(self, row: Row) -> Any:
        return finite(row.get(self.key))

    def tells(self, rows: Sequence[Row]) -> bool:
        return any(self.value(row) not in (None, self.usual) for row in rows)

    def cell(self, row: Row) -> str:
        value = self.value(row)
        if value is None:
            return UNKNOWN if self.numeric else ""
        return printable(self.show(value))


@dataclass(frozen=True)
class Interval(Column):
    """Shows the keys KEY_low and KEY_high, unless they are the same."""

    numeric: bool = True

    def value(self, row: Row) -> tuple[float, float] | None:
        low, high = finite(row.get(f"{self.key}_low")), finite(row.get(f"{self.key}_high"))
        return None if low is None or high is None or low == high else (low, high)

    def cell(self, row: Row) -> str:
        ends = self.value(row)
        return numbers.interval(*ends, self.show) if ends else UNKNOWN


def number(key: str, header: str, show: Callable[[Any], str] = numbers.short) -> Column:
    return Column(key, header, show, numeric=True)


def markdown_table(rows: Sequence[Row], columns: Sequence[Column]) -> str:
    lines = [
        [escape_markdown(column.header) for column in columns],
        ["---:" if column.numeric else "---" for column in columns],
        *([escape_markdown(column.cell(row)) for column in columns] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def finite(value: Any) -> Any:
    """`value` with None for every NaN and infinity, which JSON does not have."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return value
