"""Read a file that lists images, perhaps with their labels and splits, as people save it."""

import os
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

from tfdist.data.listing import named_as_image
from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.list_naming import (
    DELIMITERS,
    LABEL_COLUMNS,
    MAX_COLUMNS,
    ImageNaming,
    find_header,
    find_naming,
    heading_key,
    look_up,
    parent_name,
    slashed,
)
from tfdist.data.sources.split_names import Role, is_only_a_role, role_of
from tfdist.util.csv_file import TRUTH_WORDS, CsvFile, CsvRow
from tfdist.util.errors import InputError
from tfdist.util.text_files import MIB

MAX_BYTES = 1024 * MIB
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_REMARKS = re.compile(r"(remark|note|comment)s?")
FORMAT_FIX = "Each row needs an image's path or name, and a label: cats/1.jpg,cat."


class ListRow(NamedTuple):
    number: int
    name: str
    cells: list[str]
    path: str
    fault: str


class ImageList:
    def __init__(
        self, file: CsvFile, naming: ImageNaming, scope: Folder, role: Role | None
    ) -> None:
        self.path = file.path
        self.role = role
        self._file, self._naming, self._scope = file, naming, scope
        opening = file.opening(naming.delimiter)
        heading_row, first = find_header(opening[: naming.start]), opening[naming.start]
        self.header = heading_row.cells if heading_row else []
        self._keys = list(map(heading_key, self.header))
        self._first_row = heading_row.number + 1 if heading_row else first.number
        self._width = max(len(self.header or first.cells), naming.column + 1)
        # A label of several words, after a space, makes the rows differ in length.
        widths = {len(row.cells) for row in opening[naming.start :]}
        self._has_phrases = naming.delimiter == " " and not self.header and len(widths) > 1
        self._width = naming.column + 2 if self._has_phrases else self._width
        self.sample = [row for row in map(self._row, opening[naming.start :]) if not row.fault]
        self._sampled = sum(row.number >= self._first_row for row in opening)
        self.split_column = self._find_splits()
        self._others = [
            column
            for column, cell in enumerate(
                (self.header or first.cells)[: min(self._width, MAX_COLUMNS)]
            )
            if cell and column not in (naming.column, self.split_column)
            if not (self.header and _REMARKS.fullmatch(heading_key(cell)))
        ]

    @classmethod
    def read(cls, file: CsvFile, scope: Folder, role: Role | None) -> "ImageList | None":
        """Return the list in `file`, or None if it names no image of `scope`."""
        naming = find_naming(file, scope)
        return cls(file, naming, scope, role) if naming else None

    @cached_property
    def found_in_sample(self) -> int:
        return sum(os.path.isfile(row.path) for row in self.sample)  # noqa: PTH113

    @property
    def finds_all(self) -> bool:
        return self.found_in_sample == self._sampled

    @property
    def has_label_column(self) -> bool:
        return not all(map(self._counts_rows, self._others))

    @property
    def names_its_labels(self) -> bool:
        """Tell whether a heading or the file's name says that it holds labels."""
        in_name = re.search("label|annot|truth|train", self.path.stem, re.IGNORECASE)
        return bool(in_name) or self.named_label is not None

    @property
    def named_label(self) -> int | None:
        # Faces are listed by path with their ages. Medical tables give ages beside the label.
        label, age = self._named(LABEL_COLUMNS), self._named(["age"])
        return age if label is None and self._naming.base else label

    def numbers(self) -> set[int]:
        """Return the labels, if they are in one column and are all whole numbers."""
        column = self._others[0] if len(self._others) == 1 else self.named_label
        if column is None or self._counts_rows(column):
            return set()
        values = {row.cells[column] for row in self.rows() if not row.fault}
        return (
            set(map(int, values)) if all(v.isdecimal() and len(v) < 10 for v in values) else set()
        )

    def rows(self) -> Iterator[ListRow]:
        delimiter = self._naming.delimiter
        for row in self._file.rows(delimiter):
            if any(_holds_a_row(cell, delimiter) for cell in row.cells if "\n" in cell):
                raise self._file.unclosed_quote(row.number, "runs on into the rows below it")
            # Joining files repeats the header, and people leave comments.
            if row.number >= self._first_row and (
                not (found := self._row(row)).fault
                or not (
                    row.cells[0].startswith("#") or [*map(heading_key, found.cells)] == self._keys
                )
            ):
                yield found

    def rows_in(self, folder: Folder | None) -> Iterator[ListRow]:
        start = f"{folder.path}{os.sep}" if folder else ""
        return (row for row in self.rows() if row.path.startswith(start))

    def role_in(self, row: ListRow) -> Role | None:
        """Return the split that a row's own column gives it."""
        if self.split_column is None or row.fault:  # It may be a row of totals.
            return None
        value = row.cells[self.split_column]
        marked = role_of(self.header[self.split_column]) if self.header else None
        if marked and (is_so := _truth(value)) is not None:
            return marked if is_so else "validation" if marked == "train" else "train"
        if not (role := role_of(value)):
            raise InputError(
                f"{self.path}, row {row.number} is in the split {value!r}.",
                "Use train, validation or test, or rename the column to have it ignored.",
            )
        return role

    def column_named(self, text: str) -> int | None:
        """Find the column that the user has named by its heading or its number."""
        exact = self.header.index(text) if text in self.header else self._named([heading_key(text)])
        numbered = text.isdecimal() and 0 < int(text[:9]) <= self._width
        return int(text) - 1 if exact is None and numbered else exact

    def column_of(self, classes: Collection[str]) -> int | None:
        """Find the column that mostly holds these names, perhaps with more words after them."""
        for column in self._others:
            values = (class_in(value, classes) for value in self._values(column))
            if 2 * sum(value in classes for value in values) > len(self.sample):
                return None if self._counts_rows(column) else column
        return None

    def label_columns(self) -> list[int]:
        """Return the column of labels, or each class's column of 0 and 1, or none if it has none.

        Raise InputError if several could be the label.
        """
        if (named := self.named_label) is not None:
            return [named]
        others = [column for column in self._others if not self._counts_rows(column)]
        if len(others) < 2:
            return others
        marks = ([row.cells[column].removesuffix(".0") for column in others] for row in self.sample)
        one_hot = (row.count("1") == 1 and row.count("0") == len(row) - 1 for row in marks)
        if self.header and self.sample and all(one_hot):
            return others
        for column in others:
            if self.sample and all(
                row.cells[column] == parent_name(row.path) for row in self.sample
            ):
                return [column]
        fewest = min(others, key=lambda column: len(set(self._values(column))))
        names = self.header or self.sample[0].cells if self.header or self.sample else []
        example = shlex.quote(self.header[fewest] if self.header else str(fewest + 1))
        raise InputError(
            f"{self.path} has the columns {shorten(', '.join(names), 300)}, "
            "and none is clearly the label.",
            f"Name it by its heading or number, as in --labels {example}. "
            "Or give --labels folders or --labels names.",
        )

    def describe(self, columns: Sequence[int]) -> str:
        if len(columns) > 1:
            return f"the columns of 0 and 1 in {self.path.name}"
        name = repr(self.header[columns[0]]) if self.header else columns[0] + 1
        return f"column {name} of {self.path.name}"

    def _row(self, row: CsvRow) -> ListRow:
        cells = row.cells + [""] * (self._width - len(row.cells))
        if self._has_phrases:
            cells[self._width - 1 :] = [" ".join(cells[self._width - 1 :])]
        name = cells[self._naming.column]
        if base := self._naming.base:
            path = os.path.join(base, slashed(name))  # noqa: PTH118
            fault = "" if named_as_image(name) else "it is not named as an image"
        else:
            found = look_up(self._scope, name, cells)
            path = found[0] if len(found) == 1 else ""
            fault = "" if path else f"{'several images have' if found else 'no image has'} its name"
        if not fault and any(cells[self._width :]):
            fault = "its row has too many cells"
        return ListRow(row.number, name, cells, path, fault)

    def _values(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.sample]

    def _named(self, names: Sequence[str]) -> int | None:
        return next((self._keys.index(name) for name in names if name in self._keys), None)

    def _counts_rows(self, column: int) -> bool:
        """Tell whether a column with no heading only numbers the rows, as in ImageNet's lists."""
        values = [int(v) for v in self._values(column) if v.isdecimal() and len(v) < 19]
        whole = not self.header and len(values) == len(self.sample) > 3
        return whole and values[0] == 1 and all(b == a + 1 for a, b in pairwise(values))

    def _find_splits(self) -> int | None:
        """Find a column of splits by its heading, by its values, or as in is_valid by both."""
        if (named := self._named(SPLIT_COLUMNS)) is not None:
            return named
        for column in range(min(self._width, MAX_COLUMNS) if self.sample else 0):
            heading, values = "".join(self.header[column : column + 1]), self._values(column)
            marks = is_only_a_role(heading) and None not in map(_truth, values)
            is_label = column == self._naming.column or heading_key(heading) in LABEL_COLUMNS
            # A sorted list of vehicles may start with nothing but trains.
            if marks or (
                not is_label and all(map(is_only_a_role, values)) and self._all_roles(column)
            ):
                return column
        return None

    def _all_roles(self, column: int) -> bool:
        return all(map(is_only_a_role, {row.cells[column] for row in self.rows() if not row.fault}))


def names_files(path: Path) -> bool:
    opening = open_list(path).opening
    return any(any(map(named_as_image, row.cells)) for one in DELIMITERS for row in opening(one))


def open_list(path: Path) -> CsvFile:
    return CsvFile.read(path, "list of images", MAX_BYTES)


def class_in(cell: str, classes: Collection[str]) -> str:
    """Return the class that a cell starts with, as in "n01440764 85 1 499 272", or the cell."""
    cell = unicodedata.normalize("NFC", cell)
    first = cell.partition(" ")[0]
    return first if cell not in classes and first in classes else cell


def _truth(cell: str) -> bool | None:
    return TRUTH_WORDS.get(cell.lower().removesuffix(".0"))


def _holds_a_row(cell: str, delimiter: str) -> bool:
    """Tell whether a quote was left open, so that the cell has taken in the row below it."""
    return named_as_image(cell.partition("\n")[2].partition(delimiter)[0])
