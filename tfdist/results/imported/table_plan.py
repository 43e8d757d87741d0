"""Decide what each column of an outside table holds, or say how --columns would tell."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfdist.results.imported import measures
from tfdist.results.imported.column_choice import ColumnChoice, columns_flag
from tfdist.results.imported.headings import Headings, no_rows, present, rivals, with_columns
from tfdist.results.imported.measures import Measure, measure_of
from tfdist.results.imported.table_numbers import device_counts, is_given, rough_number, unit_of
from tfdist.results.imported.tabular import SURE, FoundTable, TableRow, quoted, spanned
from tfdist.util.errors import InputError
from tfdist.util.grouping import grouped

_NUMBER_OF = r"(total)?((number|num|no|nr|nb|count)(of)?|n)?"
_DEVICE = r"(gpu|device|replica|accelerator|tpu|card)"
_COUNTED = r"(used|total|n|num|number|count)?"
_NODE = r"(node|host|machine|server|vm|instance)"
_BATCH = r"(mini)?batch(size)?"
_EACH = rf"per({_DEVICE}|worker)"

HEADINGS: Headings = {
    "devices": (
        rf"{_NUMBER_OF}{_DEVICE}s{_COUNTED}",
        rf"(number|num|no|n)(of)?{_DEVICE}|{_DEVICE}(count|number|nums?)|worldsize",
        rf"{_NUMBER_OF}(workers|ranks|processes|procs)|np",
        _DEVICE,
    ),
    "series": ("seriesname", "label", "name", "experiment", "config(uration)?", "setup"),
    "mode": (r"scaling(mode|type)?",),
    "batch_size": (rf"({_BATCH}|bs){_EACH}|({_EACH}|local)({_BATCH}|bs)", rf"{_BATCH}|bs"),
    "global_batch_size": (rf"(global|total|effective)({_BATCH}|bs)|{_BATCH}(global|total)|gbs",),
    "devices_per_node": (rf"{_NUMBER_OF}{_DEVICE}s?{_COUNTED}per{_NODE}|nprocpernode",),
    "nodes": (rf"{_NUMBER_OF}{_NODE}s|{_NODE}(count|num|number)|(number|num|n){_NODE}",),
    "epochs": (rf"{_NUMBER_OF}epochs",),
    "steps": (rf"{_NUMBER_OF}(steps|iterations)",),
    "time_unit": (),
    "strategy": ("distributionstrategy", "method"),
    "framework": (r"library",),
    "model": ("modelname", "network", "architecture"),
    "dataset": (r"data",),
    "precision": (r"dtype",),
    "hardware": (f"{_DEVICE}model", f"{_DEVICE}name", f"{_DEVICE}type", _DEVICE),
    "source": ("reference", "citation"),
}
KEYS = (*HEADINGS, *measures.KINDS)
"""These are the keys of --columns."""
STEEP = 0.5
"""A throughput rises with at least this power of the devices, and a time falls with it."""

_SIZES = ("devices", "nodes", "devices_per_node")
_DEVICE_COUNT = re.compile(
    rf"(?<![\w.-])(\d{{1,6}}) ?[-x×]? ?{_DEVICE}s?\b|^(\d{{1,6}}) ?[x×] ?(?=[a-z])", re.I
)


@dataclass(frozen=True)
class Plan:
    table: FoundTable
    measured: dict[int, Measure]
    """This gives the measure of each such column, by its index."""
    unread: list[int]
    notes: tuple[str, ...] = ()
    chosen: bool = False
    """This says whether the user named the measures."""

    @property
    def leading(self) -> dict[int, Measure]:
        """Return the columns that give the speed or else the accuracy, each for its own series."""
        kind = min((one.kind for one in self.measured.values()), key=measures.KINDS.index)
        return {index: one for index, one in self.measured.items() if one.kind == kind}

    @property
    def flag(self) -> str:
        named = [(one.kind, self.table.header[index]) for index, one in self.leading.items()]
        return columns_flag([*_sizes(self.table), *named])


def header_score(cells: list[str], choice: ColumnChoice) -> int:
    if sum(map(bool, cells)) < 2:
        return 0
    if len(_counts_across(cells)) > 1:
        return 1
    sizes = present(cells, HEADINGS, _SIZES, choice)
    measured = any(key in measures.KINDS for key, _ in choice.columns(cells))
    if not (sizes or len(cells) < 50):
        return 0
    measured = measured or any(measure_of(cell) for cell in cells if not cell[:1].isdigit())
    return SURE if sizes and measured else int(bool(sizes or measured))


def make_plan(table: FoundTable, choice: ColumnChoice) -> Plan:
    if not table.rows:
        raise no_rows(table)
    table = _with_whole_headings(table, choice)
    if len(across := _counts_across(table.header)) > 1:
        table = _turned(table, across)
    table = _with_devices_in_numbers(with_columns(table, HEADINGS, choice))
    chosen = choice.columns(table.header)
    taken = {*table.columns.values(), *(index for _, index in chosen)}
    free = [index for index, name in enumerate(table.header) if name and index not in taken]
    given = {
        i: measures.chosen_measure(k, table.header[i]) for k, i in chosen if k in measures.KINDS
    }
    measured = _by_heading(table, free, list(given.values())) | given
    free = [index for index in free if index not in measured]
    if "devices" not in table.columns and not table.columns.keys() >= {"nodes", "devices_per_node"}:
        raise _no_devices(table, free, choice)
    notes: tuple[str, ...] = ()
    if not any(one.kind in measures.SPEEDS for one in measured.values()):
        bare, notes = _by_values(table, free, alone=not measured)
        measured, free = measured | bare, [index for index in free if index not in bare]
    if not measured:
        raise table.lacks("a speed, a time or an accuracy", _advice(table, free, choice))
    for index, one in given.items():
        _check_direction(table, index, one)
    return Plan(table, measured, free, notes, bool(given))


# The header


def _with_whole_headings(table: FoundTable, choice: ColumnChoice) -> FoundTable:
    """Join to each heading the cells above and below it, as far as they are part of it."""
    names, blanks = list(filter(None, table.header)), [""] * len(table.header)
    above = spanned((table.above if len(set(names)) < len(names) else []) + blanks)
    own = spanned(table.header) if table.below else table.header
    header = []
    for top, name, unit in zip(above, own, table.below + blanks, strict=False):
        plain = present([name], HEADINGS, HEADINGS, ColumnChoice()) or choice.columns([name])
        whole = " ".join(filter(None, (top, name, unit))) if name or unit else ""
        header.append(name if plain and name not in header else whole)
    return replace(table, header=header)


def _counts_across(cells: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Return the device count and the other words of each heading such as "8 GPUs (img/s)"."""
    filled = [cell for cell in cells if cell]
    numbered = len(filled) > 2 and all(cell.isdecimal() for cell in filled[1:])
    if numbered and present(filled[:1], HEADINGS, ["devices"], ColumnChoice()):
        return {index: (cell, "") for index, cell in enumerate(cells) if cell.isdecimal()}
    found = {}
    for index, cell in enumerate(cells):
        if count := _DEVICE_COUNT.search(cell[: measures.MAX_HEADING]):
            rest = " ".join(cell.replace(count[0], " ").split()).strip(" ,()")
            if not rest or measure_of(rest) or measures.may_name_a_series(rest):
                found[index] = (count[1] or count[3], rest)
    return found if len({count for count, _ in found.values()}) > 1 else {}


def _turned(table: FoundTable, across: dict[int, tuple[str, str]]) -> FoundTable:
    """Turn a table with a column for each size, so that it has a row for each."""
    described, lines = range(min(across)), table.rows
    columns = [spanned([row.cells[index] for row in lines]) for index in described]
    names = [", ".join(filter(None, cells)) for cells in zip(*columns, strict=True)]
    rests = list(dict.fromkeys(rest for _, rest in across.values()))
    header = [
        " ".join(filter(None, (name, rest))) or f"row {row.number}"
        for rest in rests
        for name, row in zip(names or [""] * len(lines), lines, strict=True)
    ]
    rows = []
    for count, alike in grouped(across, lambda index: across[index][0]).items():
        by_rest = {across[index][1]: index for index in alike}
        cells = [row.cells[by_rest[r]] if r in by_rest else "" for r in rests for row in lines]
        rows.append(TableRow(alike[0] + 1, [count, *cells], lines[0].titles))
    return replace(table, header=["devices", *header], rows=rows, turned=True)


def _with_devices_in_numbers(table: FoundTable) -> FoundTable:
    """Take a column such as "GPU" for the hardware if it holds no counts, and the reverse."""
    columns = dict(table.columns)

    def counts(key: str) -> bool:
        return any(rough_number(table.text(row, key) or "") is not None for row in table.rows)

    named_gpu = "devices" in columns and re.fullmatch(
        _DEVICE, table.header[columns["devices"]].lower()
    )
    if named_gpu and not counts("devices") and "hardware" not in columns:
        columns["hardware"] = columns.pop("devices")
    elif "devices" not in columns and "nodes" not in columns:
        for key in {"hardware", "series"} & columns.keys():
            if all(_DEVICE_COUNT.match(table.text(row, key) or "") for row in table.rows):
                columns["devices"] = columns.pop(key)
                break
    return replace(table, columns=columns)


# The measures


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


def _by_values(
    table: FoundTable, free: Sequence[int], *, alone: bool
) -> tuple[dict[int, Measure], tuple[str, ...]]:
    """Find what columns with only a model's name hold, from their units, title or trend."""
    bare = [
        i for i in free if measures.may_name_a_series(table.header[i]) and _is_numeric(table, i)
    ]
    if not bare:
        return {}, ()
    trends = [trend for index in bare if (trend := _trend(table, index)) is not None]
    units = {unit_of(row.cells[index]) for row in table.rows for index in bare} - {""}
    titles = [*table.sheet.titles, *table.rows[0].titles]
    hints = [
        *((unit, "their unit") for unit in sorted(units)),
        *((t, quoted(t)) for t in reversed(titles)),
    ]
    for text, source in hints:
        found = measure_of(text, prose=True)
        if found and all(_fits(found.kind, trend) for trend in trends):
            return _as(table, bare, found, f"going by {source}")
    # Speed-ups start at 1, and are no throughputs.
    firsts = {rough_number(row.cells[index]) for row in table.rows for index in bare}
    if alone and trends and (bare[1:] or table.turned) and 1 not in firsts:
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


def _fits(kind: str, trend: float) -> bool:
    if kind == measures.RATE:
        return trend > 0
    return trend < 0 if kind in (measures.EPOCH_TIME, measures.TOTAL_TIME) else trend < STEEP


def _is_numeric(table: FoundTable, index: int) -> bool:
    cells = [row.cells[index] for row in table.rows if is_given(row.cells[index])]
    return 2 * sum(rough_number(cell) is not None for cell in cells) > len(cells)


def _trend(table: FoundTable, index: int) -> float | None:
    """Return the power of the device count with which a column's values go, if that shows."""
    devices = device_counts(table, lambda _: None)
    pairs = [
        (math.log(count), math.log(value))
        for row in table.rows
        if (count := devices.get(row.number, 0)) > 0 and (value := rough_number(row.cells[index]))
    ]
    if len({count for count, _ in pairs}) < 2:
        return None
    return statistics.linear_regression(*zip(*pairs, strict=True)).slope


def _check_direction(table: FoundTable, index: int, measure: Measure) -> None:
    heading = table.header[index]
    said = measure_of(heading)
    if (
        said
        and {said.kind, measure.kind} <= {*measures.SPEEDS}
        and (said.kind in measures.TIMES) != (measure.kind in measures.TIMES)
    ):
        raise InputError(
            f"{table.where}: reading {quoted(heading)} as {measure.kind} would invert the result.",
            f"Give {columns_flag([(said.kind, heading)])}, or correct the heading.",
        )


# Advice


def _sizes(table: FoundTable) -> list[tuple[str, str]]:
    return [(key, table.header[table.columns[key]]) for key in _SIZES if key in table.columns]


def _no_devices(table: FoundTable, free: Sequence[int], choice: ColumnChoice) -> InputError:
    whole = (i for i in free if all(row.cells[i].isdecimal() for row in table.rows))
    if "nodes" in table.columns:
        flag = columns_flag([*_sizes(table), ("devices_per_node", "N")])
        fix = f"Say how many devices a node has, with {flag}."
    elif (index := next(whole, None)) is not None:
        flag = columns_flag([("devices", table.header[index])])
        fix = f"Name the column that counts the devices of all nodes, as in {flag}."
    else:
        fix = "Name it with --columns devices=HEADING, or give all rows one count, as in devices=8."
    return table.lacks("devices", f"{fix} {choice.unfound}".strip())


def _advice(table: FoundTable, free: Sequence[int], choice: ColumnChoice) -> str:
    """Offer only the readings that the numbers allow, since a wrong one inverts the result."""
    numeric = [index for index in free if _is_numeric(table, index)]
    numeric = [i for i in numeric if measures.may_name_a_series(table.header[i])] or numeric
    if not numeric:
        example = columns_flag([*_sizes(table), ("KEY", "HEADING")])
        return f"Add one, or name it with {example}. KEY is one of {', '.join(measures.SPEEDS)}."

    def lines() -> Iterator[str]:
        yield f"Say what {quoted(table.header[numeric[0]])} holds. {choice.unfound}".strip()
        trend = _trend(table, numeric[0])
        said = measure_of(table.header[numeric[0]], prose=True)
        for kind, meaning in (
            (measures.RATE, "examples per second, over all devices"),
            (measures.TOTAL_TIME, "the time of equal work"),
            (measures.EPOCH_TIME, "the time of an epoch"),
            (measures.STEP_TIME, "the time of a step"),
        ):
            contrary = said and (said.kind in measures.TIMES) != (kind in measures.TIMES)
            if not contrary and (trend is None or said or _fits(kind, trend)):
                flag = columns_flag([*_sizes(table), (kind, table.header[numeric[0]])])
                yield f"  If it is {meaning}: {flag}"

    return "\n".join(lines())
