"""Define the columns of a table, and those that several tables share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tfdist.report import numbers
from tfdist.util.wording import printable

UNKNOWN = "–"
MOST_SPAN_IN_ONE_UNIT = 60

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Column:
    """A Column says how one key of the rows is headed and formatted for people.

    `show` is never called with None. A newline in `header` stacks it in the text table.
    """

    key: str
    header: str
    show: Callable[[Any], str] = str
    numeric: bool = False
    usual: Any = None
    """This value goes without saying, as one node does."""
    spare: bool = False
    """A spare column is left out of a table that is too wide for the terminal."""

    def value(self, row: Row) -> Any:
        return finite(row.get(self.key))

    def tells(self, rows: Sequence[Row]) -> bool:
        return any(self.value(row) not in (None, self.usual) for row in rows)

    def fitted(self, rows: Sequence[Row]) -> Self:
        """Return this column with one unit of time for all `rows`, unless they lie far apart."""
        if not isinstance(self.show, numbers.Duration):
            return self
        times = sorted(filter(None, (finite(row.get(self.key)) for row in rows)))
        if not times or times[-1] > MOST_SPAN_IN_ONE_UNIT * times[0]:
            return self
        return replace(self, show=self.show.in_unit_of(times[len(times) // 2]))

    def cell(self, row: Row) -> str:
        value = self.value(row)
        if value is None:
            return UNKNOWN if self.numeric else ""
        return printable(self.show(value))


@dataclass(frozen=True)
class Interval(Column):
    """An Interval shows the keys KEY_low and KEY_high, unless they are equal."""

    numeric: bool = True

    def value(self, row: Row) -> tuple[float, float] | None:
        low, high = finite(row.get(f"{self.key}_low")), finite(row.get(f"{self.key}_high"))
        return None if low is None or high is None or low == high else (low, high)

    def cell(self, row: Row) -> str:
        ends = self.value(row)
        return numbers.interval(*ends, self.show, finite(row.get(self.key))) if ends else UNKNOWN


def number(key: str, header: str, show: Callable[[Any], str] = numbers.short) -> Column:
    return Column(key, header, show, numeric=True)


def throughput(key: str, unit: str, show: Callable[[Any], str] = numbers.significant) -> Column:
    """Return a column headed "Images/s" or "Examples/s"."""
    return number(key, f"{unit.capitalize()}/s", show)


def per_million(unit: str) -> Column:
    return number("cost_usd_per_million_images", f"Per million\n{unit}", numbers.dollars)


def metric(key: str, name: str) -> Column:
    return number(key, printable(name), numbers.metric)


def finite(value: Any) -> Any:
    """Return `value` with None for every NaN and infinity, which JSON does not have."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return value


SIZE = [number("devices", "Devices"), Column("nodes", "Nodes", numeric=True, usual=1)]
GLOBAL_BATCH = number("global_batch_size", "Global\nbatch")
REPEATS = Column("repeats", "Repeats", numeric=True, usual=1)
STEP_TIME = number("step_seconds", "Step\ntime", numbers.milliseconds)
COLLECTIVE = Column("effective_collective", "Collective", usual="none")
FOOTNOTES = Column("footnotes", "Notes")
