"""Read the cells of a table that have units or words: device counts, times and percentages."""

import re
from collections.abc import Callable
from dataclasses import replace

from tfdist.results.imported.table_numbers import (
    MAX_CELL,
    UNITS,
    bare_number,
    read_numbers,
    readings_of,
)
from tfdist.results.imported.tabular import FoundTable
from tfdist.util.durations import UNIT, duration_seconds, unit_seconds

_TIMES = r" ?[x×*] ?"
_DEVICES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<n>\d{{1,6}})(?: nodes?)?{_TIMES}(?P<each>[1-9]|1[0-6])(?: ?gpus?)?",
        r"\d+ nodes?\W+(?P<n>\d{1,6}) ?gpus?\W*",
        rf"(?P<n>\d{{1,6}})(?:{_TIMES}(?=\w)|[ -]?(?=gpu|device)| (?=[a-z(]))(?!node)(?P<kind>.+)",
        r"(?P<kind>[a-z].*?) ?[x×*] ?(?P<n>\d{1,6})",
    )
]
"""These are 2x8, "2 nodes (16 GPUs)", 8xV100 and "V100 x 8"."""
_TWO_PARTS = re.compile(r"(\d{1,6}):([0-5]\d(?:\.\d+)?)")


def device_counts(table: FoundTable, warn: Callable[[str], None]) -> dict[int, float]:
    """Return each row's devices: from their column, or as the nodes times the devices of each."""
    if "devices" not in table.columns:
        nodes, each = (read_numbers(table, k, "count", warn) for k in ("nodes", "devices_per_node"))
        return {number: count * each[number] for number, count in nodes.items() if number in each}
    worded = {row.number: worded_count(table.text(row, "devices")) for row in table.rows}
    plain = replace(table, rows=[row for row in table.rows if not worded[row.number]])
    for row in plain.rows:
        if "node" in (table.text(row, "devices") or "").lower():
            raise table.error(row, "devices", "counts no devices", "Write their number there.")
    counts = {number: found[0] for number, found in worded.items() if found}
    return read_numbers(plain, "devices", "count", warn) | counts


def worded_count(text: str | None) -> tuple[int, str | None] | None:
    """Return the count and any kind of device in text such as 2x8 or 8xV100."""
    text = re.sub(r"^single\b", "1", (text or "")[:MAX_CELL], flags=re.IGNORECASE)
    if not (found := next(filter(None, (form.fullmatch(text) for form in _DEVICES)), None)):
        return None
    parts = found.groupdict()
    kind = re.sub(
        r"\b(gpu|device)s?\b|\([^()]*node[^()]*\)", "", parts.get("kind") or "", flags=re.I
    )
    return int(parts["n"]) * int(parts.get("each") or 1), kind.strip() or None


def read_times(
    table: FoundTable, key: str, unit: float | None, warn: Callable[[str], None]
) -> tuple[dict[int, float], bool]:
    """Return a column's times, and whether they are in seconds or in some unit that is unknown."""
    texts = {row.number: bare_number(table.text(row, key)) for row in table.rows}
    stated = {row.number: table.text(row, "time_unit") or "" for row in table.rows}
    units = {
        number: unit or (unit_seconds(text) if re.fullmatch(UNIT, text, re.I) else None)
        for number, text in stated.items()
    }
    # 5:09 is minutes and seconds beside a time such as 1:05:09, and otherwise may be either.
    heading = table.header[table.columns[key]].lower()
    in_hours, in_minutes = "h:mm" in heading and "ss" not in heading, "m:ss" in heading
    in_minutes |= any(text.count(":") == 2 for text in texts.values())
    clock_unit = 3600 if in_hours else 60 if in_minutes else None
    found: dict[int, tuple[float, float | None]] = {}
    for number, text in texts.items():
        if clock := _TWO_PARTS.fullmatch(text):
            found[number] = (
                int(clock[1]) + float(clock[2]) / 60,
                clock_unit or (units[number] if units[number] in (60, 3600) else None),
            )
        elif not readings_of(UNITS["time"].sub("", text).strip()) and (
            whole := duration_seconds(text)
        ):
            found[number] = whole, 1
    single = replace(table, rows=[row for row in table.rows if row.number not in found])
    for number, value in read_numbers(single, key, "time", warn).items():
        own = UNITS["time"].search(texts[number])
        found[number] = value, unit_seconds(own[1]) if own else units[number]
    unknown = [row for row in table.rows if row.number in found and not found[row.number][1]]
    if unknown and len({(scale, ":" in texts[number]) for number, (_, scale) in found.items()}) > 1:
        problem = "has no unit, and is not written as the rest of its column"
        raise table.error(unknown[0], key, problem, "Write one, as in 90 s or 1h30min.")
    return {number: value * (scale or 1) for number, (value, scale) in found.items()}, not unknown


def read_fractions(table: FoundTable, key: str, warn: Callable[[str], None]) -> dict[int, float]:
    """Return a column of accuracies or errors. It is in percent if it says so or passes 1."""
    values = read_numbers(table, key, "fraction", warn)
    texts = [table.header[table.columns[key]], *(table.text(row, key) or "" for row in table.rows)]
    whole = 100 if any("%" in text for text in texts) or max(values.values(), default=0) > 1 else 1
    for row in table.rows:
        if not 0 <= values.get(row.number, 0) <= whole:
            raise table.error(
                row, key, "is not from 0 to 100%", "Write a percentage or a fraction."
            )
    return {number: round(value / whole, 12) for number, value in values.items()}


def rough_number(cell: str) -> float | None:
    """Return the size of a cell that starts with a number, well enough to see a column's trend."""
    text = bare_number(cell)
    if clock := _TWO_PARTS.fullmatch(text):
        return 60 * int(clock[1]) + float(clock[2])
    start = re.match(r"[\d.,' ]*", text)
    readings = readings_of(text) or readings_of(start[0].strip() if start else "")
    value = duration_seconds(text) or next(iter(readings.values()), None)
    return value if value is None or value >= 0 else None


def unit_of(cell: str) -> str:
    """Return words for what a cell's own unit shows it to be, or nothing."""
    text = bare_number(cell)
    if (unit := UNITS["rate"].search(text) or UNITS["time"].search(text)) and "/" in unit[0]:
        return unit[0]
    return "time" if unit or duration_seconds(text) or _TWO_PARTS.fullmatch(text) else ""
