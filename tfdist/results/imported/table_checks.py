"""Refuse or warn of numbers that can be read, but may not mean what tfdist takes them for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from tfdist.results.imported import measures
from tfdist.results.imported.column_choice import columns_flag, normalise_name
from tfdist.results.imported.outside_row import OutsideRow
from tfdist.results.imported.table_numbers import is_given
from tfdist.results.imported.table_plan import Plan
from tfdist.results.imported.tabular import FoundTable, TableRow, quoted
from tfdist.util.errors import InputError

Results = Sequence[tuple[TableRow, OutsideRow]]

_PER_WORKER = re.compile(r"(gpu|device)sper(worker|rank|process)")
_COLLAPSE = 20
"""Throughput does not fall this many times as devices are added."""
_GAIN = 1.3
"""Speed does not rise this much when the same devices are spread over more nodes."""


def refuse_estimates(table: FoundTable) -> None:
    """Refuse the output of `tfdist shortlist` and of `tfdist predict`."""
    if "basis" in table.header:
        column = table.header.index("basis")
        if any(row.cells[column] in ("estimated", "predicted") for row in table.rows):
            raise InputError(
                f"{table.where} holds estimates, and not measurements.",
                "Measure those machines or sizes, and give the results.",
            )


def measured_rows(
    table: FoundTable, keys: Sequence[str], warn: Callable[[str], None]
) -> FoundTable:
    """Return the rows with a value under any of `keys`."""
    kept: list[TableRow] = []
    left: list[TableRow] = []
    for row in table.rows:
        if re.match(r"cpu\b", table.text(row, "devices") or "", re.IGNORECASE):
            warn(f"{table.place(row, 'devices')} counts no GPUs, so it is left out.")
        else:
            (kept if any(is_given(table.text(row, key)) for key in keys) else left).append(row)
    if not kept:
        raise table.error(
            table.rows[0], keys[0], "gives no result", "Give one in at least one row."
        )
    if left:
        more = f", with {len(left) - 1} more like it" if left[1:] else ""
        warn(f"{table.place(left[0], keys[0])} has no number, so it is left out{more}.")
    return replace(table, rows=kept)


def check_meaning(
    plan: Plan, table: FoundTable, lead: str, results: Results, warn: Callable[[str], None]
) -> None:
    """Check a column of the kind `lead`, which gave these results."""
    heading = table.header[table.columns[lead]]
    _check_split_numbers(table, lead, results)
    if "devices" in table.columns:
        _check_workers(table)
        _check_spread(table, results, warn)
    if plan.chosen:
        return
    _check_equal_work(table, lead, results)
    for title in (*table.sheet.titles, *table.rows[0].titles) if lead == measures.RATE else ():
        said = measures.measure_of(title, prose=True)
        if said and said.kind == measures.DEVICE_RATE:
            warn(
                f"{table.where} says {quoted(title)}, but its rates are read as over all devices. "
                f"If they are not, give {columns_flag([(said.kind, heading)])}."
            )


def _speed(result: OutsideRow) -> float:
    return result.images_per_second or (result.pace.value if result.pace else 0)


def _check_spread(table: FoundTable, results: Results, warn: Callable[[str], None]) -> None:
    for (_, a), (row, b) in pairwise(results):
        spread = a.devices == b.devices and (b.nodes or 0) > (a.nodes or a.devices)
        if spread and _speed(b) > _GAIN * _speed(a):
            flag = columns_flag([("devices_per_node", table.header[table.columns["devices"]])])
            warn(
                f"{table.place(row, 'devices')} is read as the devices of all nodes together, "
                f"though more nodes are faster. If it counts one node's, give {flag}."
            )
            return


def _check_workers(table: FoundTable) -> None:
    workers = table.header[table.columns["devices"]]
    if not re.search("worker|rank|process", normalise_name(workers)):
        return
    for index, heading in enumerate(table.header):
        for row in table.rows if _PER_WORKER.search(normalise_name(heading)) else ():
            if row.cells[index] not in ("", "1"):
                problem = f"counts workers, and {quoted(heading)} is not 1"
                flag = columns_flag([("nodes", workers), ("devices_per_node", heading)])
                raise table.error(row, "devices", problem, f"If each is a node, give {flag}.")


def _check_equal_work(table: FoundTable, lead: str, results: Results) -> None:
    """Refuse total times that stay level, as those of equal steps do under weak scaling."""
    timed = [one for _, one in results if one.pace and not (one.pace.per_step or one.epochs)]
    if lead not in (measures.TOTAL_TIME, measures.WALL_TIME) or not timed:
        return
    fewest = min(one.devices for one in timed)
    base = [_speed(one) for one in timed if one.devices == fewest]
    larger = [one for one in timed if one.devices > fewest]
    if larger and all(one.mode == "weak" and _speed(one) < 1.05 * max(base) for one in larger):
        heading = table.header[table.columns[lead]]
        raise InputError(
            f"{table.where}: under weak scaling, {quoted(heading)} could be the time of equal "
            "steps or of equal epochs, and it does not fall as devices are added.",
            f"For equal steps give {columns_flag([('steps', 'N')])}, and for equal epochs "
            f"{columns_flag([(lead, heading)])}.",
        )


def _check_split_numbers(table: FoundTable, lead: str, results: Results) -> None:
    """Refuse an unquoted 1,438, which has no cell too many if the last column is left empty."""
    index = table.columns[lead]
    neighbours = [*pairwise(results), *pairwise(reversed(results))]
    for (beside, _), (row, _) in (
        neighbours if table.delimiter == "," and table.header[index + 1 :] else ()
    ):
        whole = ",".join(row.cells[index : index + 2])
        other = re.fullmatch(r"\d+(\.\d+)?", beside.cells[index])
        if (
            re.fullmatch(r"\d{1,3},\d{3}(\.\d+)?", whole, re.ASCII)
            and not re.fullmatch(r"[\d.]+", beside.cells[index + 1])
            and other
            and int(row.cells[index]) * _COLLAPSE < float(other[0])
        ):
            fix = f'Put quotes around a number that holds a comma, as in "{whole}".'
            raise table.error(row, lead, f"could be the start of {whole}", fix)
