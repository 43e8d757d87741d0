"""Judge a column of an outside table by how its numbers go as devices are added."""

import math
import statistics
from contextlib import suppress
from dataclasses import replace

from tfdist.results.imported import measures
from tfdist.results.imported.table_numbers import is_given, read_numbers
from tfdist.results.imported.table_units import device_counts, rough_number
from tfdist.results.imported.tabular import FoundTable
from tfdist.util.errors import InputError

_SAMPLE = 100
STEEP = 0.5
"""A throughput rises with at least this power of the devices, and a time falls with it."""


def fits(kind: str, trend: float) -> bool:
    """Tell whether a measure of this kind could have this trend."""
    if kind == measures.RATE:
        return trend > 0
    if kind in measures.RATES:
        return abs(trend) < STEEP
    return trend < 0 if kind in (measures.EPOCH_TIME, measures.TOTAL_TIME) else trend < STEEP


def is_numeric(table: FoundTable, index: int) -> bool:
    cells = [row.cells[index] for row in table.rows[:_SAMPLE] if is_given(row.cells[index])]
    return 2 * sum(rough_number(cell) is not None for cell in cells) > len(cells)


def trend_of(table: FoundTable, index: int) -> float | None:
    """Return the power of the device count with which a column's values go, if that shows."""
    devices = device_counts(table, lambda _: None)
    values = {row.number: rough_number(row.cells[index]) for row in table.rows}
    with suppress(InputError):  # Only the whole column shows whether 1.131 is over a thousand.
        values |= read_numbers(replace(table, columns={"": index}), "", "rate", lambda _: None)
    pairs = [
        (math.log(count), math.log(value))
        for row in table.rows
        if (count := devices.get(row.number, 0)) > 0 and (value := values[row.number] or 0) > 0
    ]
    if len({count for count, _ in pairs}) < 2:
        return None
    return statistics.linear_regression(*zip(*pairs, strict=True)).slope
