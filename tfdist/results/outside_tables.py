"""Throughput that was measured elsewhere, from a paper's table or another framework's run."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tfdist.results.outside_checks import check_meaning
from tfdist.results.table_numbers import is_given, read_numbers
from tfdist.results.tabular import Headings, Row, Table, read_table, shown, squash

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
    """None is what the table does not say."""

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
    """The heading and text of its other cells."""


def read_outside(path: Path, warn: Callable[[str], None]) -> list[OutsideRow]:
    table = read_table(path, HEADINGS, ("devices", "images_per_second"), warn)
    table = _measured(_filled_down(table, warn), warn)
    rates = read_numbers(table, "images_per_second", "rate", warn)
    counts = {key: read_numbers(table, key, "count", warn) for key in _COUNTS}
    unread = [i for i, name in enumerate(table.header) if name and i not in table.columns.values()]
    rows = []
    for row in table.rows:
        if not RATES[0] <= rates[row.number] <= RATES[1]:
            fix = "Give images per second over all devices, or leave the cell empty."
            raise table.error(row, "images_per_second", "cannot be a throughput", fix)
        sizes = {key: int(own[row.number]) for key, own in counts.items() if row.number in own}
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
    check_meaning(table, rates, counts, warn)
    return _named_by_title(rows, [row.title for row in table.rows], warn)


def _named_by_title(
    rows: list[OutsideRow], titles: list[str | None], warn: Callable[[str], None]
) -> list[OutsideRow]:
    """Rows that only their titles tell apart are from several tables, and are not repeats."""
    seen: dict[OutsideRow, str | None] = {}
    for row, title in zip(rows, titles, strict=True):
        if seen.setdefault(replace(row, number=0, images_per_second=0, unread=()), title) != title:
            warn(f"{row.path}, row {row.number} is in another table, so titles name the series.")
            return [
                replace(row, series=", ".join(filter(None, (title, row.series))) or None)
                for row, title in zip(rows, titles, strict=True)
            ]
    return rows


def _filled_down(table: Table, warn: Callable[[str], None]) -> Table:
    """Merged cells are saved as a name in their first row, and nothing in the others."""
    keys = ("series", *_TEXTS, "mode", "batch_size", "global_batch_size")
    described = [key for key in keys if key in table.columns]
    lead = next((key for key in described if key in _NAMES), None)
    rows = table.rows[:1]
    warned = False
    for row in table.rows[1:]:
        cells = {key: (table.text(rows[-1], key), table.text(row, key)) for key in described}
        empty = [key for key, (above, own) in cells.items() if above and not own]
        alike = all(own in (None, above) for above, own in cells.values())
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


def _measured(table: Table, warn: Callable[[str], None]) -> Table:
    kept: list[Row] = []
    left: list[Row] = []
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


def _check_sizes(table: Table, row: Row, sizes: dict[str, int]) -> None:
    if "devices" not in sizes:
        raise table.error(row, "devices", "gives no device count", "Write the count there.")
    for key, size in sizes.items():
        if not 1 <= size <= MAX_COUNT:
            raise table.error(row, key, "is out of range", f"Give 1 to {MAX_COUNT:,}.")
    devices = sizes["devices"]
    fewest = math.ceil(devices / sizes.get("devices_per_node", devices))
    if not fewest <= sizes.get("nodes", fewest) <= devices:
        heading = shown(table.header[table.columns["devices"]])
        fix = f"The column {heading} must count the devices of all nodes together."
        raise table.error(row, "nodes", f"does not fit a device count of {devices}", fix)


def _mode(table: Table, row: Row) -> str | None:
    text = table.text(row, "mode")
    if not text or not is_given(text):
        return None
    mode = squash(text).removesuffix("scaling")
    if mode not in ("strong", "weak"):
        raise table.error(row, "mode", "is not a scaling mode", "Write strong or weak.")
    return mode
