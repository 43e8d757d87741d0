"""Find the columns of an outside table that describe its rows, whatever shape its header has."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tfdist.results.imported import measures
from tfdist.results.imported.column_choice import ColumnChoice, normalise_name
from tfdist.results.imported.headings import Headings, present, with_columns
from tfdist.results.imported.measures import measure_of
from tfdist.results.imported.table_units import rough_number, worded_count
from tfdist.results.imported.tabular import SURE, FoundTable, TableRow, quoted, spanned
from tfdist.util.durations import UNIT
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined

_NUMBER_OF = r"(total)?((number|num|no|nr|nb|count)(of)?|n)?"
_DEVICE = r"(gpu|device|replica|accelerator|tpu|card)"
_COUNTED = r"(used|total|n|num|number|count)?"
_NODE = r"(node|host|machine|server|vm|instance)"
_BATCH = r"(train(ing)?|mini)?batch(size)?"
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
    "global_batch_size": (
        rf"(global|total|effective|overall)({_BATCH}|bs)|gbs",
        rf"{_BATCH}(global|total|all{_DEVICE}s)",
    ),
    "devices_per_node": (rf"{_NUMBER_OF}{_DEVICE}s?{_COUNTED}per{_NODE}|nprocpernode",),
    "nodes": (rf"{_NUMBER_OF}{_NODE}s|{_NODE}(count|num|number)|(number|num|n){_NODE}",),
    "epochs": (rf"{_NUMBER_OF}epochs", "epoch"),
    "steps": (rf"{_NUMBER_OF}(steps|iterations)",),
    "time_unit": ("units?",),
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
SIZES = ("devices", "nodes", "devices_per_node")
_DEVICE_COUNT = re.compile(
    rf"(?<![\w.-])(\d{{1,6}}( ?[x×] ?\d+)?|single) ?[-x×]? ?{_DEVICE}s?\b"
    rf"|^\d{{1,6}} ?[x×] ?(?=[a-z])",
    re.I,
)


def header_score(cells: list[str], choice: ColumnChoice) -> int:
    if sum(map(bool, cells)) < 2:
        return 0
    if len(_counts_across(cells, choice)) > 1:
        return 1
    sizes = present(cells, HEADINGS, SIZES, choice)
    measured = any(key in measures.KINDS for key, _ in choice.columns(cells))
    if not (sizes or len(cells) < 50):
        return 0
    measured = measured or any(measure_of(cell) for cell in cells if not cell[:1].isdigit())
    return SURE if sizes and measured else int(bool(sizes or measured))


def with_known_columns(table: FoundTable, choice: ColumnChoice) -> FoundTable:
    """Return the table with a row for each result, and with the columns of HEADINGS found."""
    table = _with_whole_headings(table, choice)
    if len(across := _counts_across(table.header, choice)) > 1:
        choice.columns(table.header)  # A heading that was chosen is gone once the table is turned.
        table = _turned(table, across)
    return _checked_by_cells(with_columns(table, HEADINGS, choice))


def has_device_batch(table: FoundTable) -> bool:
    """Tell whether a heading says that the batch is each device's, which "batch" alone does not."""
    heading = table.header[table.columns["batch_size"]] if "batch_size" in table.columns else ""
    return bool(re.fullmatch(HEADINGS["batch_size"][0], normalise_name(heading)))


def size_columns(table: FoundTable) -> list[tuple[str, str]]:
    return [(key, table.header[table.columns[key]]) for key in SIZES if key in table.columns]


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
    for index, name in enumerate(header):
        if not name and any(re.match(r"[^\W\d]", row.cells[index]) for row in table.rows):
            header[index] = f"column {index + 1}"
    # Under a header of several rows, pandas gives the name of the index a row of its own.
    index_name = list(table.rows[0].titles[-1:])
    if present(index_name, HEADINGS, ["devices"], choice) and not present(
        header, HEADINGS, SIZES, choice
    ):
        header[:1] = index_name
    return replace(table, header=header)


def _counts_across(cells: Sequence[str], choice: ColumnChoice) -> dict[int, tuple[str, str]]:
    """Return the device count and the other words of each heading such as "8 GPUs (img/s)"."""
    filled = [cell for cell in cells if cell]
    numbered = len(filled) > 2 and all(cell.isdecimal() for cell in filled[1:])
    if numbered and present(filled[:1], HEADINGS, ["devices"], choice):
        return {index: (cell, "") for index, cell in enumerate(cells) if cell.isdecimal()}
    found = {}
    for index, cell in enumerate(cells):
        if words := _DEVICE_COUNT.search(cell[: measures.MAX_HEADING]):
            count = worded_count(words[0] if words[1] else f"{words[0]}gpu")
            rest = re.sub(r"\d+ nodes?|\( *\)", "", cell.replace(words[0], " "), flags=re.I)
            rest = " ".join(rest.split()).strip(" ,()")
            if count and (not rest or measure_of(rest) or measures.may_name_a_series(rest)):
                found[index] = (str(count[0]), rest)
    return found if len({count for count, _ in found.values()}) > 1 else {}


def _turned(table: FoundTable, across: dict[int, tuple[str, str]]) -> FoundTable:
    """Turn a table with a column for each size, so that it has a row for each."""
    described, lines = range(min(across)), table.rows
    columns = [spanned([row.cells[index] for row in lines]) for index in described]
    names = [joined(*cells) for cells in zip(*columns, strict=True)]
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
    left = [
        name
        for at, name in enumerate(table.header)
        if name and at > min(across) and at not in across
    ]
    remarks = [f"{table.where}: the column {quoted(name)} is left out." for name in left[:1]]
    header.insert(0, "devices")
    return replace(table, header=header, rows=rows, turned=True, remarks=table.remarks + remarks)


def _checked_by_cells(table: FoundTable) -> FoundTable:
    """Settle the headings that have two meanings, such as "GPU", by what their columns hold."""
    columns = dict(table.columns)
    names = {key: normalise_name(table.header[index]) for key, index in columns.items()}
    if "time_unit" in columns and not all(
        re.fullmatch(UNIT, table.text(row, "time_unit") or "s", re.I) for row in table.rows
    ):
        del columns["time_unit"]
    if re.search("worker|rank|proc", names.get("devices", "")) and columns.keys() >= {*SIZES}:
        del columns["devices"]
    # A log has a row for each epoch, and a table of results the one at which a run ended.
    sizes = {tuple(table.text(row, key) for key in SIZES) for row in table.rows}
    if names.get("epochs") == "epoch" and len(sizes) < len(table.rows):
        del columns["epochs"]

    def counts(key: str) -> bool:
        cells = [table.text(row, key) or "" for row in table.rows]
        return any(rough_number(cell) is not None or worded_count(cell) for cell in cells)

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
