"""Decide which columns of an outside table hold its measures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfdist.results.imported import measures
from tfdist.results.imported.column_choice import ColumnChoice, columns_flag
from tfdist.results.imported.column_trends import STEEP, fits, is_numeric, trend_of
from tfdist.results.imported.headings import no_rows, rivals
from tfdist.results.imported.measures import Measure, measure_of
from tfdist.results.imported.sheets import MAX_TABLE_ROWS
from tfdist.results.imported.table_advice import devices_advice, speed_advice
from tfdist.results.imported.table_header import has_device_batch, size_columns, with_known_columns
from tfdist.results.imported.table_numbers import is_given
from tfdist.results.imported.table_units import rough_number, unit_of
from tfdist.results.imported.tabular import FoundTable, quoted
from tfdist.util.errors import InputError
from tfdist.util.grouping import grouped

MAX_SERIES_COLUMNS = 200


@dataclass(frozen=True)
class Plan:
    table: FoundTable
    measured: dict[int, Measure]
    """This gives the measure of each such column, by its index."""
    unread: list[int]
    notes: tuple[str, ...] = ()
    chosen: bool = False
    """This says whether the user named the measures."""

    @cached_property
    def leading(self) -> dict[int, Measure]:
        """Return the columns that give the speed or else the accuracy, each for its own series."""
        kinds = {one.kind for one in self.measured.values()}
        # An epoch's time needs no guess of how the batch goes with the devices.
        sure = self.table.columns.keys() & {"mode", "global_batch_size"} or has_device_batch(
            self.table
        )
        if measures.EPOCH_TIME in kinds and not (sure or self.chosen):
            kinds -= {measures.STEP_TIME, measures.STEP_RATE}
        kind = min(kinds, key=measures.KINDS.index)
        return {index: one for index, one in self.measured.items() if one.kind == kind}

    @property
    def flag(self) -> str:
        named = [(one.kind, self.table.header[index]) for index, one in self.leading.items()]
        return columns_flag([*size_columns(self.table), *named])


def make_plan(table: FoundTable, choice: ColumnChoice) -> Plan:
    if not table.rows:
        raise no_rows(table)
    table = with_known_columns(table, choice)
    chosen = choice.columns(table.header)
    taken = {*table.columns.values(), *(index for _, index in chosen)}
    free = [index for index, name in enumerate(table.header) if name and index not in taken]
    given = {
        i: measures.chosen_measure(k, table.header[i]) for k, i in chosen if k in measures.KINDS
    }
    measured = _by_heading(table, free, list(given.values())) | given
    measured = {index: _by_unit(table, index, one) for index, one in measured.items()}
    free = [index for index in free if index not in measured]
    if "devices" not in table.columns and not table.columns.keys() >= {"nodes", "devices_per_node"}:
        raise table.lacks("devices", devices_advice(table, free, choice))
    _check_training(table, chosen=bool(given))
    notes: tuple[str, ...] = ()
    if not any(one.kind in measures.SPEEDS for one in measured.values()):
        bare, notes = _by_values(table, free)
        bare = bare or _given_speedup(table, free)
        measured, free = measured | bare, [index for index in free if index not in bare]
        numeric = [index for index in free if is_numeric(table, index)]
        if not measured:
            raise table.lacks(
                "a speed, a time or an accuracy", speed_advice(table, numeric, choice)
            )
        if numeric and not bare:
            table.remarks.append(str(table.lacks("a speed", speed_advice(table, numeric, choice))))
    for index, one in given.items():
        _check_direction(table, index, one)
    plan = Plan(table, measured, free, notes, bool(given))
    _check_size(table, len(plan.leading))
    variants = {"", *(one.variant.lower() for one in plan.leading.values())}
    for index, one in measured.items():
        if one.kind in measures.SPEEDS and one.variant.lower() not in variants and not given:
            heading = table.header[index]
            flag = columns_flag([(one.kind, heading)])
            table.remarks.append(
                f"{table.where}: {quoted(heading)} is left out. For it, give {flag}."
            )
    return plan


def _check_size(table: FoundTable, columns: int) -> None:
    if columns > MAX_SERIES_COLUMNS or columns * len(table.rows) > MAX_TABLE_ROWS:
        raise InputError(
            f"{table.where} is over the limit of {MAX_TABLE_ROWS:,} results in "
            f"{MAX_SERIES_COLUMNS} columns.",
            "Keep only those that you need.",
        )


def _check_training(table: FoundTable, *, chosen: bool) -> None:
    titles = [
        t
        for t in (*table.sheet.titles, *table.rows[0].titles)
        if re.search("(?i)inference|train", t)
    ]
    if titles and not (chosen or re.search("(?i)train", titles[-1])):
        raise InputError(
            f"{table.where}, row {table.number} stands under {quoted(titles[-1])}, and so is "
            "not of training.",
            "To read it all the same, name its measure with --columns.",
        )


def _given_speedup(table: FoundTable, free: Sequence[int]) -> dict[int, Measure]:
    """Take a column of speed-ups over the first row, for want of anything better."""
    named = [i for i in free if re.fullmatch(r"speed\W?up\W*x?\W*", table.header[i], re.I)]
    return {
        i: Measure(measures.SPEEDUP) for i in named[:1] if rough_number(table.rows[0].cells[i]) == 1
    }


def _by_heading(
    table: FoundTable, free: Sequence[int], given: Sequence[Measure]
) -> dict[int, Measure]:
    # A speed that the user has named must not give way to one of a better kind.
    best = min((measures.KINDS.index(one.kind) for one in given), default=0)
    barred = {*measures.SPEEDS[:best] * (best < len(measures.SPEEDS)), *(one.kind for one in given)}
    has_maximum = any(re.search(r"(?<![a-z])max", name.lower()) for name in table.header)
    found = {
        index: measure
        for index in free
        if (measure := measure_of(table.header[index])) and measure.kind not in barred
        if not (has_maximum and re.search(r"[ _]min$", table.header[index].lower()))
    }
    # tfdist's own CSV has every column, whether or not anything fills it.
    filled = {i: one for i, one in found.items() if any(is_given(r.cells[i]) for r in table.rows)}
    found = filled if filled or given else found
    means = {
        (one.kind, one.variant)
        for i, one in found.items()
        if "median" not in table.header[i].lower()
    }
    found = {
        i: one
        for i, one in found.items()
        if "median" not in table.header[i].lower() or (one.kind, one.variant) not in means
    }
    own = {found[i].kind: i for i in found if measures.OWN_KEYS.get(table.header[i])}
    found = {index: one for index, one in found.items() if own.get(one.kind, index) == index}
    leading = min(
        (one.kind for one in (*found.values(), *given)), key=measures.KINDS.index, default=""
    )
    for (kind, _), alike in grouped(
        found, lambda i: (found[i].kind, found[i].variant.lower())
    ).items():
        if alike[1:] and kind == leading:
            raise rivals(table, kind, alike)
    return found


def _by_unit(table: FoundTable, index: int, measure: Measure) -> Measure:
    """Let cells such as "250 ms/step" or "4 it/s" say more exactly what their column holds."""
    unit = unit_of(table.rows[0].cells[index])
    said = measure_of(unit) if "/" in unit else None
    return replace(measure, kind=said.kind) if said and said.kind != measures.RATE else measure


def _by_values(
    table: FoundTable, free: Sequence[int]
) -> tuple[dict[int, Measure], tuple[str, ...]]:
    """Find what columns with only a model's name hold, from their units, title or trend."""
    bare = [i for i in free if measures.may_name_a_series(table.header[i]) and is_numeric(table, i)]
    if not bare:
        return {}, ()
    _check_size(table, len(bare))
    trends = [trend for index in bare if (trend := trend_of(table, index)) is not None]
    units = {unit_of(row.cells[index]) for row in table.rows for index in bare} - {""}
    titles = [*table.sheet.titles, *table.rows[0].titles]
    hints = [
        *((unit, "their unit") for unit in sorted(units)),
        *((t, quoted(t)) for t in reversed(titles)),
    ]
    for text, source in hints:
        found = measure_of(text, prose=True)
        if found and all(fits(found.kind, trend) for trend in trends):
            return _as(table, bare, found, f"going by {source}")
    # Speed-ups start at 1, and are no throughputs.
    firsts = {rough_number(row.cells[index]) for row in table.rows for index in bare}
    other = any(map(measures.names_another_quantity, list(filter(None, titles))[-3:]))
    if trends and (bare[1:] or table.turned) and not (other or 1 in firsts):
        if min(trends) >= STEEP:
            return _as(table, bare, Measure(measures.RATE), "since they rise with the devices")
        if max(trends) <= -STEEP:
            return _as(
                table, bare, Measure(measures.TOTAL_TIME), "since they fall with the devices"
            )
    return {}, ()


def _as(
    table: FoundTable, bare: Sequence[int], measure: Measure, why: str
) -> tuple[dict[int, Measure], tuple[str, ...]]:
    example = columns_flag([(measure.kind, table.header[bare[0]])])
    note = (
        f"The headings do not say what the numbers are. They are read as {measure.kind}, {why}. "
        f"To say so or otherwise, give {example} and the like."
    )
    return {index: replace(measure, variant=table.header[index]) for index in bare}, (note,)


def _check_direction(table: FoundTable, index: int, measure: Measure) -> None:
    heading = table.header[index]
    said = measure_of(heading)
    if said and measures.inverts(said.kind, measure.kind):
        raise InputError(
            f"{table.where}: reading {quoted(heading)} as {measure.kind} would invert the result.",
            f"Give {columns_flag([(said.kind, heading)])}, or correct the heading.",
        )
