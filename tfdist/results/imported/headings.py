"""Match a table's headings to the columns that a reader needs."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfdist.results.imported.column_choice import IGNORE, ColumnChoice, columns_flag, normalise_name
from tfdist.results.imported.sheets import TableFile
from tfdist.results.imported.tabular import SURE, FoundTable, TableRow, find_tables, quoted
from tfdist.util.errors import InputError
from tfdist.util.wording import listed

Headings = Mapping[str, Sequence[str]]
"""Headings maps each column to patterns for its normalised heading, the surest first."""

_OTHER_UNIT = re.compile(
    r"(/|\bper) ?(gpu|device|worker|replica|rank|node|min|month|day)|[€£]"
    r"|\b(k|thousands?|ms|steps?|it|iter(ation)?s?|batch(es)?|tokens?|eur|gbp)\b",
    re.I,
)


def present(
    cells: Sequence[str], headings: Headings, keys: Collection[str], choice: ColumnChoice
) -> set[str]:
    """Return those of `keys` that a header with these cells would give."""
    names = set(map(normalise_name, cells))
    given = {key for key, _ in choice.columns(cells)} | choice.constants(cells).keys()
    patterns = {key: re.compile("|".join((normalise_name(key), *headings[key]))) for key in keys}
    return {key for key in keys if key in given or any(map(patterns[key].fullmatch, names))}


def with_columns(
    table: FoundTable, headings: Headings, choice: ColumnChoice, *, flag: bool = True
) -> FoundTable:
    """Return the table with its columns found, and a column added for each constant chosen."""
    chosen = choice.columns(table.header)
    columns = {key: index for key, index in chosen if key in headings}
    if constants := choice.constants(table.header):
        columns |= {key: len(table.header) + index for index, key in enumerate(constants)}
        rows = [replace(row, cells=[*row.cells, *constants.values()]) for row in table.rows]
        table = replace(table, header=[*table.header, *constants.values()], rows=rows)
    taken = {*columns.values(), *(index for _, index in chosen)}
    names = {i: normalise_name(name) for i, name in enumerate(table.header) if i not in taken}
    for key, patterns in headings.items():
        for pattern in () if key in columns else (normalise_name(key), *patterns):
            found = [index for index, name in names.items() if re.fullmatch(pattern, name)]
            if len(found) > 1:
                raise rivals(table, key, found, flag=flag)
            if found:
                columns[key] = found[0]
                del names[found[0]]
                break
    return replace(table, columns=columns)


def rivals(table: FoundTable, key: str, found: Sequence[int], *, flag: bool = True) -> InputError:
    both = " and ".join(f"{i + 1} ({quoted(table.header[i])})" for i in found[:2])
    first, second = (table.header[index] for index in found[:2])
    fix = f"Give one of them, and only one, the heading {key}."
    if flag and first != second:
        fix = f"Choose one, as in {columns_flag([(key, first), (IGNORE, second)])}."
    return InputError(
        f"{table.where}, row {table.number}: columns {both} could both be {key}.", fix
    )


def read_table(
    path: Path,
    headings: Headings,
    required: Mapping[str, str],
    warn: Callable[[str], None],
    choice: ColumnChoice | None = None,
) -> FoundTable:
    """Return the file's first table that has the `required` columns, which it maps to meanings.

    Without a `choice`, the command has no --columns.
    """
    chosen = choice or ColumnChoice()

    def score(cells: list[str]) -> int:
        found = present(cells, headings, required, chosen)
        return SURE if len(found) == len(required) else int(bool(found))

    tables = [one for sheet in TableFile(path).sheets() for one in find_tables(path, sheet, score)]
    if not tables:
        raise InputError(f"{path} is empty.", f"It needs the columns {listed(required)}.")
    table = max(tables, key=lambda one: score(one.header))
    found = present(table.header, headings, required, chosen)
    if missing := [key for key in required if key not in found]:
        meanings = listed(f"{key} for {required[key]}" for key in missing)
        example = columns_flag((key, "HEADING") for key in missing)
        fix = f"If it has them, name its columns with {example}: {meanings}. {chosen.unfound}"
        raise table.lacks(" or ".join(missing), fix.strip() if choice else f"It needs {meanings}.")
    rows: list[TableRow] = []
    for one in tables:
        if one.sheet.name == table.sheet.name and one.header == table.header:
            rows += one.rows
            for remark in one.remarks:
                warn(remark)
        elif score(one.header) == SURE:
            warn(f"{one.where}, row {one.number} starts another table, which is left out.")
    if not rows:
        raise no_rows(table)
    table = with_columns(replace(table, rows=rows), headings, chosen, flag=bool(choice))
    _check_units(table, required, warn)
    return table


def no_rows(table: FoundTable) -> InputError:
    if len(table.header) == 1:
        return InputError(
            f"{table.where} holds no table: row {table.number} is {quoted(table.header[0])}.",
            "Save it as CSV, TSV, a Markdown table or .xlsx, with a header row.",
        )
    return InputError(f"{table.where} has no rows under its header.", "Add one row for each entry.")


def _check_units(table: FoundTable, keys: Collection[str], warn: Callable[[str], None]) -> None:
    if not table.below:
        return
    units = TableRow(table.number + 1, table.below + [""] * len(table.header))
    for key in keys:
        if _OTHER_UNIT.search(table.text(units, key) or ""):
            problem = "is not a number, nor the unit that tfdist reads"
            raise table.error(units, key, problem, "Convert the column, and remove this row.")
    text = quoted(" ".join(filter(None, table.below)))
    warn(f"{table.where}, row {units.number} is not an entry, and is left out: {text}.")
