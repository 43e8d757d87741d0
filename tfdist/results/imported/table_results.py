"""Turn the rows of one outside table into results, once its columns are known."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tfdist.results.imported import measures
from tfdist.results.imported.column_choice import columns_flag, normalise_name
from tfdist.results.imported.measures import Measure
from tfdist.results.imported.outside_row import MAX_COUNT, RATE_RANGE, OutsideRow, Pace
from tfdist.results.imported.table_checks import check_meaning, measured_rows
from tfdist.results.imported.table_header import SIZES, has_device_batch
from tfdist.results.imported.table_numbers import is_given, read_numbers
from tfdist.results.imported.table_plan import Plan
from tfdist.results.imported.table_units import (
    device_counts,
    read_fractions,
    read_times,
    rough_number,
    worded_count,
)
from tfdist.results.imported.tabular import FoundTable, TableRow, quoted
from tfdist.util.errors import InputError
from tfdist.util.grouping import grouped

Warn = Callable[[str], None]
Titles = tuple[str, ...]
_COUNTS = ("batch_size", "global_batch_size", "devices_per_node", "nodes")
_TEXTS = ("strategy", "framework", "model", "dataset", "precision", "hardware", "source")
_NAMES = ("series", "strategy", "framework", "model", "hardware")
_NO_UNIT = (
    "Its times have no unit, so they give only speed-up. Give one, as in --columns time_unit=s."
)
_EQUAL_WORK = "Speed-up is the ratio of total times, so every row is taken to have done equal work."


def table_results(plan: Plan, warn: Warn) -> Iterator[tuple[Titles, OutsideRow]]:
    try:
        table = _filled_down(plan, warn)
        filled = [i for i in plan.leading if any(rough_number(row.cells[i]) for row in table.rows)]
        for index in filled or plan.leading:
            lead = plan.leading[index]
            columns = _columns_of(plan, index)
            indices = {kind: at for kind, (at, _) in columns.items()}
            part = replace(table, columns=table.columns | indices)
            named = len(plan.leading) > 1 or (lead.variant and not plan.chosen)
            for row, result in _Reading(plan, part, columns, warn).rows():
                yield row.titles, replace(result, parts=(lead.variant,) if named else ())
    except InputError as error:
        shown = "" if "--columns" in error.fix else f"\nThe table was read as by {plan.flag}."
        raise InputError(error.cause, error.fix + shown) from None


def _columns_of(plan: Plan, index: int) -> dict[str, tuple[int, Measure]]:
    """Return a leading column first, and then the other measures of the same model or setting."""
    lead = plan.measured[index]
    columns = {lead.kind: (index, lead)}
    for kind, alike in grouped(plan.measured.items(), lambda pair: pair[1].kind).items():
        variants = (normalise_name(lead.variant), "")
        own = [one for name in variants for one in alike if normalise_name(one[1].variant) == name]
        # An accuracy may be named after its dataset, and a column that was chosen after anything.
        lone = len(plan.leading) == 1 and (kind not in measures.SPEEDS or plan.chosen)
        if fitting := own or alike * lone:
            columns.setdefault(kind, fitting[0])
    return columns


class _Reading:
    """A _Reading turns one series of columns into results. Only the first column must be sound."""

    def __init__(
        self, plan: Plan, table: FoundTable, columns: Mapping[str, tuple[int, Measure]], warn: Warn
    ) -> None:
        self._plan, self._warn = plan, warn
        self._measures = {kind: measure for kind, (_, measure) in columns.items()}
        self._lead = next(iter(columns))
        scores = [kind for kind in columns if kind not in measures.SPEEDS]
        self._table = table = measured_rows(table, [self._lead, *scores], warn)
        self._counts = {key: read_numbers(table, key, "count", warn) for key in _COUNTS}
        self._counts["devices"] = device_counts(table, warn)
        self._has_device_batch = has_device_batch(table)
        self._in_seconds: set[str] = set()
        self._values = {key: self._read(key) for key in (*columns, "epochs", "steps")}

    def rows(self) -> list[tuple[TableRow, OutsideRow]]:
        found = [(row, self._result(row)) for row in self._table.rows]
        check_meaning(self._plan, self._table, self._lead, found, self._warn)
        return found

    def _read(self, key: str) -> dict[int, float]:
        table, warn = self._table, self._warn
        try:
            if key in measures.TIMES:
                values, in_seconds = read_times(table, key, self._measures[key].unit, warn)
                self._in_seconds |= {key} if in_seconds else set()
            elif key in measures.KINDS and key not in measures.RATES:
                return read_fractions(table, key, warn)
            else:
                values = read_numbers(table, key, "rate", warn)
            for row in table.rows:
                if not RATE_RANGE[0] <= values.get(row.number, 1) <= RATE_RANGE[1]:
                    what = "throughput" if key in measures.RATES else "time or a length"
                    fix = "Give a number above 0, or leave the cell empty."
                    raise table.error(row, key, f"cannot be a {what}", fix)
        except InputError as error:
            if key == self._lead:
                raise
            warn(f"{error.cause} The column is left out.")
            return {}
        return values

    def _result(self, row: TableRow) -> OutsideRow:
        table = self._table
        sizes = {k: int(col[row.number]) for k, col in self._counts.items() if row.number in col}
        _check_sizes(table, row, sizes)
        values = {k: col[row.number] for k, col in self._values.items() if row.number in col}
        for measure in self._measures.values():
            values |= [measure.length] if measure.length else []
        texts: dict[str, Any] = {key: table.text(row, key) for key in ("series", *_TEXTS)}
        worded = worded_count(table.text(row, "devices"))
        texts["hardware"] = texts["hardware"] or (worded and worded[1])
        if "batch_size" in sizes and self._has_device_batch:
            sizes.setdefault("global_batch_size", sizes["batch_size"] * sizes["devices"])
        speed, notes = self._speed(row, values, sizes)
        known: dict[str, Any] = sizes | texts | speed | self._times(values)
        return OutsideRow(
            path=table.path,
            number=row.number,
            mode=_mode(table, row),
            accuracy=_score(values, measures.ACCURACY, measures.ERROR),
            top5_accuracy=_score(values, measures.TOP5_ACCURACY, measures.TOP5_ERROR),
            unread=tuple((table.header[index], row.cells[index]) for index in self._plan.unread),
            notes=(*self._plan.notes, *notes),
            **known,
        )

    def _speed(
        self, row: TableRow, values: Mapping[str, float], sizes: Mapping[str, int]
    ) -> tuple[dict[str, Any], list[str]]:
        lead = self._lead
        if lead not in values or lead not in measures.SPEEDS:
            return {}, []
        value = values[lead]
        if lead == measures.RATE:
            return {"images_per_second": value}, []
        if lead in (measures.DEVICE_RATE, measures.NODE_RATE):
            parts = "devices" if lead == measures.DEVICE_RATE else "nodes"
            if parts not in sizes:
                fix = "Name their column with --columns nodes=HEADING."
                raise self._table.error(row, lead, "is per node, and the nodes are unknown", fix)
            heading = quoted(self._table.header[self._table.columns[lead]])
            note = f"The throughput is {heading} times the {parts}."
            return {"images_per_second": value * sizes[parts]}, [note]
        if lead == measures.SPEEDUP:
            return {"pace": Pace(value, False)}, []
        if lead == measures.STEP_RATE:
            return {"pace": Pace(value, True), "step_seconds": 1 / value}, []
        notes = [] if lead in self._in_seconds else [_NO_UNIT]
        if lead in (measures.STEP_TIME, measures.EPOCH_TIME):
            return {"pace": Pace(1 / value, lead == measures.STEP_TIME)}, notes
        if "epochs" in values or "steps" not in values:
            notes += [] if "epochs" in values else [_EQUAL_WORK]
            return {"pace": Pace(values.get("epochs", 1) / value, False)}, notes
        step = {} if notes else {"step_seconds": value / values["steps"]}
        return {"pace": Pace(values["steps"] / value, True), **step}, notes

    def _times(self, values: Mapping[str, float]) -> dict[str, Any]:
        seconds = {kind: values[kind] for kind in self._in_seconds if kind in values}
        epochs = values.get("epochs")
        total, epoch = seconds.get(measures.TOTAL_TIME), seconds.get(measures.EPOCH_TIME)
        times = {
            "step_seconds": seconds.get(measures.STEP_TIME),
            "epoch_seconds": epoch or (total and epochs and total / epochs),
            "train_seconds": total or (epoch and epochs and epoch * epochs),
            "wall_seconds": seconds.get(measures.WALL_TIME),
            "epochs": epochs,
        }
        return {name: value for name, value in times.items() if value}


def _score(values: Mapping[str, float], accuracy: str, error: str) -> float | None:
    return values.get(accuracy, round(1 - values[error], 12) if error in values else None)


def _filled_down(plan: Plan, warn: Warn) -> FoundTable:
    """Fill in merged cells, which are saved as a name in their first row and nothing below."""
    table = plan.table
    size = table.columns.get("devices", table.columns.get("devices_per_node", 0))
    others = {table.header[index]: index for index in plan.unread if index < size}
    keys = ("series", *_TEXTS, "mode", "batch_size", "global_batch_size", "nodes")
    described = others | {key: table.columns[key] for key in keys if key in table.columns}
    named = replace(table, columns=described)
    lead = next((key for key in (*_NAMES, *others) if key in described), None)
    rows = table.rows[:1]
    warned = False
    for row in table.rows[1:]:
        cells = {key: (rows[-1].cells[at], row.cells[at]) for key, at in described.items()}
        empty = [key for key, (above, here) in cells.items() if above and not here]
        alike = all(here in ("", above) for above, here in cells.values())
        other_words = any(row.cells[at] != rows[-1].cells[at] for at in plan.unread)
        if lead in empty or (empty and alike and row.cells[size] != rows[-1].cells[size]):
            if not warned and any(row.cells[index] for index in plan.leading):
                place = named.place(row, empty[0])
                warn(f"{place} is empty, so this row and any like it continue the one above.")
                warned = True
            filled = {described[key]: cells[key][0] for key in empty}
            row = replace(row, cells=[filled.get(i) or cell for i, cell in enumerate(row.cells)])
        elif not row.cells[size] and (other_words or not alike):  # The size is a merged cell.
            row = replace(
                row, cells=[*row.cells[:size], rows[-1].cells[size], *row.cells[size + 1 :]]
            )
        rows.append(row)
    return replace(table, rows=rows)


def _check_sizes(table: FoundTable, row: TableRow, sizes: dict[str, int]) -> None:
    for key, size in sizes.items():
        if key in table.columns and not 1 <= size <= MAX_COUNT:
            raise table.error(row, key, "is out of range", f"Give 1 to {MAX_COUNT:,}.")
    if "devices" not in sizes:
        key = next(k for k in SIZES if k in table.columns.keys() - sizes)
        raise table.error(row, key, "gives no device count", "Write the count there.")
    devices = sizes["devices"]
    fewest = math.ceil(devices / sizes.get("devices_per_node", devices))
    if not fewest <= sizes.get("nodes", fewest) <= devices:
        heading = table.header[table.columns["devices"]]
        fix = (
            f"The column {quoted(heading)} must count the devices of all nodes together. If it "
            f"counts one node's, give {columns_flag([('devices_per_node', heading)])}."
        )
        raise table.error(row, "nodes", f"does not fit a device count of {devices}", fix)


def _mode(table: FoundTable, row: TableRow) -> str | None:
    text = table.text(row, "mode")
    if not text or not is_given(text):
        return None
    mode = normalise_name(text).removesuffix("scaling")
    if mode not in ("strong", "weak"):
        raise table.error(row, "mode", "is not a scaling mode", "Write strong or weak.")
    return mode
