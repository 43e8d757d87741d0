"""Word the --columns that would settle a table, with the table's own headings."""

from collections.abc import Sequence

from tfdist.results.imported import measures
from tfdist.results.imported.column_choice import ColumnChoice, columns_flag
from tfdist.results.imported.column_trends import STEEP, fits, trend_of
from tfdist.results.imported.measures import measure_of
from tfdist.results.imported.table_header import size_columns
from tfdist.results.imported.tabular import FoundTable, quoted

_MEANINGS = {
    measures.RATE: "examples per second, over all devices",
    measures.TOTAL_TIME: "the time of equal work",
    measures.EPOCH_TIME: "the time of an epoch",
    measures.STEP_TIME: "the time of a step",
    measures.STEP_RATE: "steps per second",
    measures.DEVICE_RATE: "examples per second on each device",
}
_MOST_COLUMNS = 8


def devices_advice(table: FoundTable, free: Sequence[int], choice: ColumnChoice) -> str:
    def counts_devices(index: int) -> bool:
        cells = {row.cells[index] for row in table.rows}
        counts = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 6]
        return len(counts) == len(cells) and 2 * sum(n.bit_count() == 1 for n in counts) > len(
            counts
        )

    if "nodes" in table.columns:
        flag = columns_flag([*size_columns(table), ("devices_per_node", "N")])
        fix = f"Say how many devices a node has, with {flag}."
    elif table.header[0] and table.header[2:] and all(map(str.isdecimal, table.header[1:])):
        fix = (
            f"If those numbers count devices, give {columns_flag([('devices', table.header[0])])}."
        )
    elif (index := next(filter(counts_devices, free), None)) is not None:
        flag = columns_flag([("devices", table.header[index])])
        fix = f"Name the column that counts the devices of all nodes, as in {flag}."
    else:
        fix = "Name it with --columns devices=HEADING, or give all rows one count, as in devices=8."
    return f"{fix} {choice.unfound}".strip()


def speed_advice(table: FoundTable, numeric: Sequence[int], choice: ColumnChoice) -> str:
    """Offer only the readings that the numbers allow, since a wrong one inverts the result."""
    if not numeric:
        example = columns_flag([*size_columns(table), ("KEY", "HEADING")])
        return f"Add one, or name it with {example}. KEY is one of {', '.join(_MEANINGS)}."
    said = {index: measure_of(table.header[index], prose=True) for index in numeric}
    likely = [
        i for i in numeric if said[i] or measures.may_name_a_series(table.header[i])
    ] or numeric
    first, trend = said[likely[0]], trend_of(table, likely[0])
    kinds = [kind for kind in _MEANINGS if trend is None or fits(kind, trend)]
    if first and first.kind in measures.SPEEDS:
        alike = (kind for kind in kinds if not measures.inverts(kind, first.kind))
        kinds = list(dict.fromkeys([first.kind, *alike]))
    # Columns that go alike are likely the same measure, of other models.
    headings = [
        table.header[index]
        for index in likely[:_MOST_COLUMNS]
        if said[index] == first and abs((trend_of(table, index) or 0) - (trend or 0)) < STEEP / 2
    ]
    lines = [f"Say what {quoted(headings[0])} holds. {choice.unfound}".strip()]
    for kind in kinds:
        flag = columns_flag([*size_columns(table), *((kind, heading) for heading in headings)])
        lines.append(f"  If it is {_MEANINGS.get(kind, kind)}: {flag}")
    return "\n".join(lines)
