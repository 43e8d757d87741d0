"""Yield the examples of a dataset of loose images, from folders or from lists."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from tfdist.data.listing import Item, Listing, named_as_image
from tfdist.data.sources.image_lists import ImageList, ListRow, class_in
from tfdist.data.sources.image_tree import Folder, entries, files_below
from tfdist.data.sources.split_names import VALIDATING, Role, role_of
from tfdist.spec.prepared_data import Split

NO_LABEL = ("", "nan", "na", "n/a", "#n/a", "null")


@dataclass(frozen=True)
class Labels:
    """Labels gives the label of an image, from its path and the cells of its row, if it has one."""

    source: str
    """This completes "The labels are from"."""
    of: Callable[[str, Sequence[str]], str]
    headings: tuple[str, ...] | None = None
    """Labels from a list's own cells have this. It is empty if the list has no header."""


def by_folder(classes_in: Sequence[Folder]) -> Labels:
    """Label an image by the folder that it is in or below, directly inside one of `classes_in`."""
    starts = [f"{folder.path}{os.sep}" for folder in classes_in]

    def label(path: str, cells: Sequence[str]) -> str:
        path = os.path.normpath(path)
        start = next((start for start in starts if path.startswith(start)), None)
        name, slash, _ = path.removeprefix(start or "").partition(os.sep)
        return name if start and slash else ""

    return Labels("the class folders", label)


def by_name(pattern: re.Pattern[str]) -> Labels:
    def label(path: str, cells: Sequence[str]) -> str:
        found = pattern.search(path.rpartition(os.sep)[2].rpartition(".")[0])
        return found[1] or "" if found else ""

    return Labels("the file names", label)


def by_columns(images: ImageList, columns: Sequence[int], classes: Collection[str] = ()) -> Labels:
    def label(path: str, cells: Sequence[str]) -> str:
        if len(columns) == 1:
            return class_in(cells[columns[0]], classes)
        marked = [column for column in columns if cells[column].removesuffix(".0") == "1"]
        return images.header[marked[0]] if len(marked) == 1 else ""

    return Labels(
        images.describe(columns), label, tuple(images.header[at] for at in columns if images.header)
    )


def by_other_list(images: ImageList, labels: Labels) -> Labels:
    """Label the images of one list as another list does."""
    known = {os.path.normpath(row.path): labels.of(row.path, row.cells) for row in images.rows()}
    return Labels(labels.source, lambda path, _: known.get(os.path.normpath(path), ""))


def renamed(labels: Labels, names: Mapping[int, str], how: str) -> Labels:
    def label(path: str, cells: Sequence[str]) -> str:
        return names.get(int(number), "") if (number := labels.of(path, cells)).isdecimal() else ""

    return replace(labels, source=f"{labels.source}, {how}", of=label)


class Part(Protocol):
    """A Part holds some of a dataset's examples."""

    @property
    def labels(self) -> Labels: ...

    @property
    def place(self) -> Path: ...

    def some_paths(self) -> Iterator[str]:
        """Yield enough paths to show in which folders its images lie."""

    def items(self, listing: Listing) -> Iterator[Item]: ...


@dataclass(frozen=True)
class FolderPart:
    folder: Folder
    split: Split
    labels: Labels
    without: Sequence[Path] = ()

    @property
    def place(self) -> Path:
        return self.folder.path

    def some_paths(self) -> Iterator[str]:
        yield str(self.folder.path)

    def items(self, listing: Listing) -> Iterator[Item]:
        ignored, example = 0, ""
        outside = [*self.without, *(copy.path for copy in self.folder.copies)]
        left_out = tuple(f"{path}{os.sep}" for path in outside)
        for entry in entries(self.folder.path):
            for path in files_below(entry.path) if entry.is_dir() else [entry.path]:
                if path.startswith(left_out):
                    continue
                name = path.removeprefix(f"{listing.location}{os.sep}")
                if named_as_image(name) and (label := self.labels.of(path, ())):
                    yield Item(name=name, path=path, split=self.split, label=label)
                else:
                    ignored, example = ignored + 1, example or name
        if ignored:
            listing.notes.append(
                f"files ignored as not images with a label: {ignored:,}, such as {example}"
            )


@dataclass(frozen=True)
class ListPart:
    images: ImageList
    split: Split
    labels: Labels
    folders: Sequence[Folder] = ()
    """A row with no split of its own is held out if its image lies in one of these."""
    within: Folder | None = None
    """If set, only the rows whose images lie in this folder count."""
    may_validate: bool = True
    """If not, the rows that are marked for validation are left out."""

    @property
    def place(self) -> Path:
        return self.images.path

    def some_paths(self) -> Iterator[str]:
        rows = self.images.rows_in(self.within)
        yield from {row.path.rpartition(os.sep)[0] for row in rows if self._split(row)}

    @cached_property
    def validating(self) -> Role | None:
        """Return the split of its own rows that is validated on, if they have one."""
        may_vary = self.may_validate and (self.images.split_column is not None or self.folders)
        roles = set(map(self._role, self.images.rows_in(self.within))) if may_vary else set()
        return next((role for role in VALIDATING if role in roles), None)

    def items(self, listing: Listing) -> Iterator[Item]:
        spellings: dict[str, str] = {}
        for row in self.images.rows_in(self.within):
            if not (split := self._split(row)):
                continue
            written = "" if row.fault else self.labels.of(row.path, row.cells)
            label = unicodedata.normalize("NFKC", written)
            if _as_seen(first := spellings.setdefault(label, written)) != _as_seen(written):
                listing.note_spellings(first, written, merged=True)
            yield Item(
                name=f"{row.name} (row {row.number:,} of {self.images.path.name})",
                path=row.path,
                split=split,
                label=label,
                fault=row.fault or ("it has no label" if label.lower() in NO_LABEL else ""),
            )

    def _split(self, row: ListRow) -> Split | None:
        """Return a row's split. A test split is left out if there is a validation split too."""
        role = self._role(row) if self.split == "train" else None
        return (
            self.split if role in (None, "train") else "test" if role == self.validating else None
        )

    def _role(self, row: ListRow) -> Role | None:
        around = (one for one in self.folders if row.path.startswith(f"{one.path}{os.sep}"))
        by_place = (role_of(folder.name) or "validation" for folder in around)
        return self.images.role_in(row) or next(by_place, None)


class LooseImages(Listing):
    """LooseImages lists the examples of its parts, and trains on none that it validates on."""

    def __init__(self, location: Path, parts: Sequence[Part], notes: Sequence[str]) -> None:
        self._has_lists = any(isinstance(part, ListPart) for part in parts)
        places = [str(part.place) for part in parts] if len(parts) < 3 else [str(location)]
        super().__init__(location, f"the images of {' and '.join(places)}")
        self.labels_from = " and ".join(dict.fromkeys(part.labels.source for part in parts))
        self.notes += notes
        self._parts = parts

    def states(self) -> Iterator[tuple[str, str]]:
        # The same files can be labelled and split in several ways.
        yield from ((item.path, f"{item.split} {item.label!a}") for item in self.items())

    def items(self) -> Iterator[Item]:
        # Only lists can name an image twice, and a set of all paths would not suit huge folders.
        later = self._parts[1:] if self._has_lists else ()
        held_out = {i.path for part in later for i in part.items(self) if i.split == "test"} - {""}
        twice = 0
        for part in self._parts:
            for item in part.items(self):
                if item.split == "train" and item.path in held_out:
                    twice += 1
                else:
                    yield item
        if twice:
            self.notes.append(f"images in both splits, which are only validated on: {twice:,}")


def _as_seen(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
