"""Read CSV files of image path and label, as people and spreadsheets save them."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten

from tfdist.data.listing import SPLIT_NAMES, Item, Listing, named_as_image
from tfdist.spec.prepared_data import SPLITS, Split
from tfdist.util.csv_file import CsvFile, CsvRow
from tfdist.util.errors import InputError
from tfdist.util.text_files import MIB

# The comma comes late, since it also turns up in numbers and names.
DELIMITERS = "\t;|, "
MAX_BYTES = 1024 * MIB
PATH_COLUMNS = ("path", "filepath", "fullpath", "imagepath", "file", "filename", "image")
LABEL_COLUMNS = ("label", "class", "age", "category", "target", "labels", "classname")
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
NO_LABEL = ("", "nan", "na", "n/a", "#n/a", "null")
FORMAT_FIX = "Each row needs an image's path, with its extension, and a label: cats/1.jpg,cat."


@dataclass(frozen=True, kw_only=True)
class _CsvFormat:
    delimiter: str
    header: list[str]
    first_row: int
    width: int
    path: int
    label: int
    split: int | None
    base: Path


class CsvListing(Listing):
    def __init__(self, location: Path, tables: Mapping[Split, CsvFile]) -> None:
        names = " and ".join(str(table.path) for table in tables.values())
        super().__init__(location, f"the images listed in {names}")
        self._tables = {split: (table, _detect_format(table)) for split, table in tables.items()}

    def files(self) -> Iterator[str]:
        yield from (str(table.path) for table, _ in self._tables.values())
        yield from super().files()

    def items(self) -> Iterator[Item]:
        for split, (table, form) in self._tables.items():
            splits = _splits(table, form)
            for row in _data_rows(table, form):
                name = row.cells[form.path]
                row_split = (
                    split if form.split is None else splits.get(row.cells[form.split].lower())
                )
                if row_split is None and named_as_image(name):
                    continue  # It is in a test split, and there is a validation split too.
                label = unicodedata.normalize("NFKC", row.cells[form.label])
                yield Item(
                    name=f"{name} (row {row.number:,} of {table.path.name})",
                    path=os.path.join(form.base, _slashed(name)),  # noqa: PTH118
                    split=row_split or split,
                    label=label,
                    fault=_fault(name, label, row.cells[form.width :]),
                )


def read_label_file(path: Path) -> CsvFile:
    return CsvFile(path, "list of images", MAX_BYTES)


def lists_images(table: CsvFile) -> bool:
    return _opening(table) is not None


def _fault(name: str, label: str, extra_cells: Sequence[str]) -> str:
    if not named_as_image(name):
        return "it is not named as an image"
    if any(extra_cells):
        return "its row has too many cells"
    return "it has no label" if label.lower() in NO_LABEL else ""


def _detect_format(table: CsvFile) -> _CsvFormat:
    if not (opening := _opening(table)):
        raise InputError(
            f"{table.path} does not start as a CSV file of path and label.", FORMAT_FIX
        )
    delimiter, rows, start = opening
    first, heading_row = rows[start], _header(rows[:start])
    header = heading_row.cells if heading_row else []
    columns = header or first.cells
    keys = [_key(cell) for cell in header]

    def named(names: Sequence[str]) -> int | None:
        return next((keys.index(name) for name in names if name in keys), None)

    paths = [column for column, cell in enumerate(first.cells) if named_as_image(cell)]
    path = next((column for column in paths if column == named(PATH_COLUMNS)), paths[0])
    split, label = named(SPLIT_COLUMNS), named(LABEL_COLUMNS)
    if label is None:
        others = [i for i, cell in enumerate(columns) if cell and i not in (path, split)]
        if len(others) != 1:
            raise InputError(
                f"{table.path} has the columns {shorten(', '.join(columns), 300)}, "
                "and none is clearly the label.",
                "Put `label` at the head of the column to train on.",
            )
        label = others[0]
    sample = [_slashed(row.cells[path]) for row in rows[start:] if len(row.cells) > path]
    return _CsvFormat(
        delimiter=delimiter,
        header=keys,
        first_row=heading_row.number + 1 if heading_row else first.number,
        width=max(len(columns), path + 1),
        path=path,
        label=label,
        split=split,
        base=_base(table.path, sample),
    )


def _opening(table: CsvFile) -> tuple[str, list[CsvRow], int] | None:
    """Find the delimiter that sets an image's name apart, or return None if none does.

    With it come the file's first rows, and the index of the first that names an image.
    """
    for delimiter in DELIMITERS:
        rows = table.opening(delimiter)
        for index, row in enumerate(rows):
            if len(row.cells) > 1 and any(map(named_as_image, row.cells)):
                return delimiter, rows, index
    return None


def _header(above: Sequence[CsvRow]) -> CsvRow | None:
    """Pick the header from these rows. Titles may stand above it, and pathless rows below."""
    wide = [row for row in reversed(above) if sum(map(bool, row.cells)) > 1]
    known = [row for row in wide if {*map(_key, row.cells)} & {*PATH_COLUMNS, *LABEL_COLUMNS}]
    return next(iter(known or wide), None)


def _base(table: Path, sample: Sequence[str]) -> Path:
    """Return the folder that the paths are relative to, which is where most of them are found."""
    bases = (table.parent, table.parent / "images", table.with_suffix(""))
    # Path.is_file would raise for a name that is too long.
    return max(bases, key=lambda base: sum(os.path.isfile(base / name) for name in sample))  # noqa: PTH113


def _splits(table: CsvFile, form: _CsvFormat) -> dict[str, Split]:
    """Map the split column's values to splits. A test split gives way to a validation split."""
    if form.split is None:
        return {}
    seen = set()
    for row in _data_rows(table, form):
        if not named_as_image(row.cells[form.path]):  # It may be a row of totals.
            continue
        seen.add(value := row.cells[form.split].lower())
        if not any(value in names for names in SPLIT_NAMES.values()):
            raise InputError(
                f"{table.path}, row {row.number} is in the split {row.cells[form.split]!r}.",
                "Use train, validation or test, or rename the column to have it ignored.",
            )
    validation = [name for name in SPLIT_NAMES["test"] if name in seen][:1]
    used = {**SPLIT_NAMES, "test": tuple(validation)}
    return {name: split for split in SPLITS for name in used[split]}


def _data_rows(table: CsvFile, form: _CsvFormat) -> Iterator[CsvRow]:
    """Yield the rows of examples, each padded to at least as many cells as the header."""
    for row in table.rows(form.delimiter):
        if any(_holds_a_row(cell, form.delimiter) for cell in row.cells if "\n" in cell):
            raise table.unclosed_quote(row.number, "runs on into the rows below it")
        if row.number < form.first_row:
            continue
        cells = row.cells + [""] * (form.width - len(row.cells))
        # Joining files repeats the header, and people leave comments.
        if named_as_image(cells[form.path]) or not (
            cells[0].startswith("#") or [*map(_key, cells)] == form.header
        ):
            yield CsvRow(row.number, cells)


def _holds_a_row(cell: str, delimiter: str) -> bool:
    """Tell whether a quote was left open, so that the cell has taken in the row below it."""
    return named_as_image(cell.partition("\n")[2].partition(delimiter)[0])


def _key(heading: str) -> str:
    """Keep a heading's letters and digits, less any unit in brackets: "Age (years)" is `age`."""
    return re.sub(r"\([^()]*\)|[\W_]", "", heading.lower())


def _slashed(path: str) -> str:
    return path.replace("\\", "/")
