"""Read throughput that was measured outside tfdist, as in a paper or by another framework."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from tfdist.results.table_numbers import is_given, read_numbers
from tfdist.results.tabular import CsvTable, Headings, TableRow, normalise_name, quoted, read_table
from tfdist.util.errors import InputError
from tfdist.util.wording import joined

MAX_COUNT = 10**9
RATES = (1e-6, 1e12)

_NUMBER_OF = r"(total)?((number|num|no|nr|nb|count)(of)?|n)?"
_DEVICE = r"(gpu|device|replica|accelerator|tpu)"
_RATE = r"((images?|imgs?|ims?|samples?|examples?)(pers|(per)?sec(ond)?s?)|ips)"
_WHOLE = r"(total|global|aggregate|overall|mean|average|avg|measured|train(ing)?)*"
_BATCH = r"(mini)?batch(size)?"
_EACH = rf"per({_DEVICE}|worker)"

HEADINGS: Headings = {
    "devices": (
        rf"{_NUMBER_OF}{_DEVICE}s(used|total|n|number|count)?",
        rf"(number|num|no|n)(of)?{_DEVICE}|{_DEVICE}(count|number|num)|worldsize",
        rf"{_NUMBER_OF}(workers|ranks|processes)",
        _DEVICE,
    ),
    "images_per_second": (
        rf"{_WHOLE}((throughput|speed|performance)(in)?)?{_RATE}{_WHOLE}",
        rf"{_WHOLE}throughput",
    ),
    "series": ("seriesname", "label", "name", "experiment", "config(uration)?", "setup"),
    "mode": (r"scaling(mode|type)?",),
    "batch_size": (rf"{_BATCH}{_EACH}|({_EACH}|local){_BATCH}", rf"{_BATCH}|bs"),
    "global_batch_size": (rf"(global|total|effective){_BATCH}",),
    "devices_per_node": (rf"{_NUMBER_OF}{_DEVICE}sper(node|host|machine|server|vm)",),
    "nodes": (rf"{_NUMBER_OF}(nodes|hosts|machines|servers)|nodecount",),
    "strategy": ("distributionstrategy", "method"),
    "framework": (r"library",),
    "model": ("modelname", "network", "architecture"),
    "dataset": (r"data",),
    "precision": (r"dtype",),
    "hardware": (f"{_DEVICE}model", f"{_DEVICE}name", f"{_DEVICE}type", _DEVICE),
    "source": ("reference", "citation"),
}
_COUNTS = ("devices", "batch_size", "global_batch_size", "devices_per_node", "nodes")
_TEXTS = ("strategy", "framework", "model", "dataset", "precision", "hardware", "source")
_NAMES = ("series", "strategy", "framework", "model", "hardware")
_NO_RESULT = re.compile(r"oom|out of memory|failed|skipped", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class OutsideRow:
    """An OutsideRow is one result of an outside table. What the table does not say is None."""

    path: Path
    number: int
    devices: int
    images_per_second: float
    nodes: int | None = None
    devices_per_node: int | None = None
    series: str | None = None
    mode: str | None = None
    batch_size: int | None = None
    global_batch_size: int | None = None
    strategy: str | None = None
    framework: str | None = None
    model: str | None = None
    dataset: str | None = None
    precision: str | None = None
    hardware: str | None = None
    source: str | None = None
    unread: tuple[tuple[str, str], ...] = ()
    """These are the heading and text of each cell in a column that tfdist does not know."""


def read_outside(path: Path, warn: Callable[[str], None]) -> list[OutsideRow]:
    table = read_table(path, HEADINGS, ("devices", "images_per_second"), warn)
    table = measured_rows(_filled_down(table, warn), warn)
    rates = read_numbers(table, "images_per_second", "rate", warn)
    counts = {key: read_numbers(table, key, "count", warn) for key in _COUNTS}
    unread = [i for i, name in enumerate(table.header) if name and i not in table.columns.values()]
    rows = []
    for row in table.rows:
        if not RATES[0] <= rates[row.number] <= RATES[1]:
            fix = "Give images per second over all devices, or leave the cell empty."
            raise table.error(row, "images_per_second", "cannot be a throughput", fix)
        sizes = {key: int(col[row.number]) for key, col in counts.items() if row.number in col}
        _check_sizes(table, row, sizes)
        rows.append(
            OutsideRow(
                path=path,
                number=row.number,
                images_per_second=rates[row.number],
                series=table.text(row, "series"),
                mode=_mode(table, row),
                unread=tuple((table.header[index], row.cells[index]) for index in unread),
                **sizes,  # type: ignore[arg-type]
                **{key: table.text(row, key) for key in _TEXTS},  # type: ignore[arg-type]
            )
        )
    _check_meaning(table, rates, counts, warn)
    return _named_by_title(rows, [row.title for row in table.rows], warn)


def _named_by_title(
    rows: list[OutsideRow], titles: list[str | None], warn: Callable[[str], None]
) -> list[OutsideRow]:
    """Name series by their titles if only those tell rows apart, since such rows are no repeats."""
    seen: dict[OutsideRow, str | None] = {}
    for row, title in zip(rows, titles, strict=True):
        if seen.setdefault(replace(row, number=0, images_per_second=0, unread=()), title) != title:
            warn(f"{row.path}, row {row.number} is in another table, so titles name the series.")
            return [
                replace(row, series=joined(title, row.series) or None)
                for row, title in zip(rows, titles, strict=True)
            ]
    return rows


def _filled_down(table: CsvTable, warn: Callable[[str], None]) -> CsvTable:
    """Fill in merged cells, which are saved as a name in their first row and nothing below."""
    keys = ("series", *_TEXTS, "mode", "batch_size", "global_batch_size")
    described = [key for key in keys if key in table.columns]
    lead = next((key for key in described if key in _NAMES), None)
    rows = table.rows[:1]
    warned = False
    for row in table.rows[1:]:
        cells = {key: (table.text(rows[-1], key), table.text(row, key)) for key in described}
        empty = [key for key, (above, here) in cells.items() if above and not here]
        alike = all(here in (None, above) for above, here in cells.values())
        resized = table.text(row, "devices") != table.text(rows[-1], "devices")
        if lead in empty or (empty and alike and resized):
            if not warned and table.text(row, "images_per_second"):
                place = table.place(row, empty[0])
                warn(f"{place} is empty, so this row and any like it continue the one above.")
                warned = True
            filled = {table.columns[key]: cells[key][0] for key in empty}
            row = replace(row, cells=[filled.get(i) or cell for i, cell in enumerate(row.cells)])
        rows.append(row)
    return replace(table, rows=rows)


def measured_rows(table: CsvTable, warn: Callable[[str], None]) -> CsvTable:
    """Return the rows that give a speed, and refuse the output of `tfdist shortlist`."""
    if "basis" in table.header:
        column = table.header.index("basis")
        if any(row.cells[column] == "estimated" for row in table.rows):
            raise InputError(
                f"{table.path} holds estimates, and not measurements.",
                "Measure the machines that tfdist shortlist names, and give those results.",
            )
    kept: list[TableRow] = []
    left: list[TableRow] = []
    for row in table.rows:
        text = table.text(row, "images_per_second")
        (kept if text and is_given(text) and not _NO_RESULT.fullmatch(text) else left).append(row)
    if not kept:
        fix = "Give images per second in at least one row."
        raise table.error(left[0], "images_per_second", "gives no throughput", fix)
    if left:
        more = f", with {len(left) - 1} more like it" if left[1:] else ""
        warn(f"{table.place(left[0], 'images_per_second')} has no number, so it is left out{more}.")
    return replace(table, rows=kept)


def _check_sizes(table: CsvTable, row: TableRow, sizes: dict[str, int]) -> None:
    if "devices" not in sizes:
        raise table.error(row, "devices", "gives no device count", "Write the count there.")
    for key, size in sizes.items():
        if not 1 <= size <= MAX_COUNT:
            raise table.error(row, key, "is out of range", f"Give 1 to {MAX_COUNT:,}.")
    devices = sizes["devices"]
    fewest = math.ceil(devices / sizes.get("devices_per_node", devices))
    if not fewest <= sizes.get("nodes", fewest) <= devices:
        heading = quoted(table.header[table.columns["devices"]])
        fix = f"The column {heading} must count the devices of all nodes together."
        raise table.error(row, "nodes", f"does not fit a device count of {devices}", fix)


def _mode(table: CsvTable, row: TableRow) -> str | None:
    text = table.text(row, "mode")
    if not text or not is_given(text):
        return None
    mode = normalise_name(text).removesuffix("scaling")
    if mode not in ("strong", "weak"):
        raise table.error(row, "mode", "is not a scaling mode", "Write strong or weak.")
    return mode


ColumnValues = Mapping[int, float]
"""ColumnValues holds one column's numbers by row number."""
_PER_WORKER = re.compile(r"(gpu|device)sper(worker|rank|process)")
_RATE_PER_DEVICE = re.compile(r"(throughput|pers|sec|second)per(gpu|device|worker)")
_COLLAPSE = 20
"""Throughput does not fall this many times as devices are added."""
_GAIN = 1.3
"""Throughput does not rise this much when the same devices are spread over more nodes."""


def _check_meaning(
    table: CsvTable,
    rates: ColumnValues,
    counts: Mapping[str, ColumnValues],
    warn: Callable[[str], None],
) -> None:
    """Refuse or warn of numbers that can be read, but may not mean what tfdist takes them for."""
    _check_workers(table)
    devices, nodes = counts["devices"], counts["nodes"]
    _check_split_numbers(table, rates, devices)
    for title in dict.fromkeys(row.title for row in table.rows):
        if title and _RATE_PER_DEVICE.search(normalise_name(title)):
            warn(f"{table.path} says {quoted(title)}, but its rates are read as over all devices.")
    for above, row in pairwise(table.rows):
        a, b = above.number, row.number
        spread = devices[a] == devices[b] and nodes.get(b, 0) > nodes.get(a, devices[a])
        if spread and rates[b] > _GAIN * rates[a]:
            warn(
                f"{table.place(row, 'devices')} is read as the devices of all nodes together, "
                "though more nodes are faster. If it counts one node's, multiply it by the nodes."
            )
            break


def _check_workers(table: CsvTable) -> None:
    if not re.search("worker|rank|process", normalise_name(table.header[table.columns["devices"]])):
        return
    for index, heading in enumerate(table.header):
        if _PER_WORKER.search(normalise_name(heading)):
            for row in table.rows:
                if row.cells[index] not in ("", "1"):
                    problem = f"counts workers, and {quoted(heading)} is not 1"
                    fix = "Add a column devices that counts them over all workers."
                    raise table.error(row, "devices", problem, fix)


def _check_split_numbers(table: CsvTable, rates: ColumnValues, devices: ColumnValues) -> None:
    """Refuse an unquoted 1,438, which has no cell too many if the last column is left empty."""
    index = table.columns["images_per_second"]
    for above, row in pairwise(table.rows if table.delimiter == "," else ()):
        whole = ",".join(row.cells[index : index + 2])
        if (
            re.fullmatch(r"\d{1,3},\d{3}(\.\d+)?", whole)
            and row.cells.count("") < above.cells.count("")
            and devices[row.number] > devices[above.number]
            and rates[row.number] * _COLLAPSE < rates[above.number]
        ):
            fix = f'Put quotes around a number that holds a comma, as in "{whole}".'
            raise table.error(row, "images_per_second", f"could be the start of {whole}", fix)
