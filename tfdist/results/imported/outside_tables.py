"""Read the results in a table from elsewhere, as in a paper, a README or a workbook."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from tfdist.results.imported.column_choice import ColumnChoice
from tfdist.results.imported.outside_row import OutsideRow
from tfdist.results.imported.sheets import TableFile
from tfdist.results.imported.table_checks import refuse_estimates
from tfdist.results.imported.table_header import header_score
from tfdist.results.imported.table_plan import make_plan
from tfdist.results.imported.table_results import Titles, Warn, table_results
from tfdist.results.imported.tabular import MAX_TITLES, find_tables
from tfdist.util.errors import InputError
from tfdist.util.grouping import grouped


def read_outside(file: TableFile, choice: ColumnChoice, warn: Warn) -> list[OutsideRow]:
    def score(cells: list[str]) -> int:
        return header_score(cells, choice)

    sheets = file.sheets()
    tables = [table for sheet in sheets for table in find_tables(file.path, sheet, score)]
    if not tables:
        raise InputError(f"{file.path} is empty.", "It needs a column of devices and one of speed.")
    tables = [table for table in tables if score(table.header)] or tables[:1]
    found: list[tuple[Titles, OutsideRow]] = []
    refusals: list[InputError] = []
    headers = list(dict.fromkeys(tuple(table.header) for table in tables))
    for table in sorted(tables, key=lambda table: -score(table.header)):
        refuse_estimates(table)
        remarks: list[str] = []
        # Tables that follow each other with no title are told apart if their headers differ.
        other = f"table {headers.index(tuple(table.header)) + 1}"
        try:
            plan = make_plan(table, choice)
            rows = list(table_results(plan, remarks.append))
        except InputError as error:
            if len(sheets) == 1 and table.rows:
                raise
            refusals.append(error)
            continue
        found += [((*table.sheet.titles, *_padded(titles), other), row) for titles, row in rows]
        for remark in dict.fromkeys([*plan.table.remarks, *remarks]):
            warn(remark)
    if not found:
        raise refusals[0]
    for refusal in refusals:
        warn(f"{refusal.cause} That table is left out. {refusal.fix}")
    return _named_by_titles(found, in_one_sheet=len(sheets) == 1, warn=warn)


def _padded(titles: Titles) -> Titles:
    return (*titles, *[""] * MAX_TITLES)[:MAX_TITLES]


def _named_by_titles(
    found: list[tuple[Titles, OutsideRow]], *, in_one_sheet: bool, warn: Warn
) -> list[OutsideRow]:
    """Make a series of each table, with the titles that tell it from the others as its name."""
    sections = grouped(found, lambda pair: pair[0])
    sizes = [{(row.devices, row.nodes) for _, row in rows} for rows in sections.values()]
    # A remark among a table's rows is no title, if the sizes only go on below it.
    untitled = (
        not any(next(iter(sections))[-MAX_TITLES - 1 : -1])
        and len({titles[-1] for titles in sections}) == 1
    )
    goes_on = in_one_sheet and untitled and sum(map(len, sizes)) == len(set().union(*sizes))
    if len(sections) == 1 or goes_on:
        return [row for _, row in found]
    if in_one_sheet:
        warn(f"{found[0][1].path} has several tables, so their titles name the series.")
    names = dict(_distinct(list(sections), 0))
    return [replace(row, parts=(*names[titles], *row.parts)) for titles, row in found]


def _distinct(all_titles: Collection[Titles], level: int) -> Iterator[tuple[Titles, Titles]]:
    if len(all_titles) == 1:
        yield from ((titles, ()) for titles in all_titles)
        return
    groups = grouped(all_titles, lambda titles: titles[level])
    for word, group in groups.items():
        for titles, words in _distinct(group, level + 1):
            yield titles, (word, *words) if word and len(groups) > 1 else words
