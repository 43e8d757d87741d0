"""Find the files around a dataset's images that may list them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from tfdist.data.sources.folder_structure import FolderRoles
from tfdist.data.sources.image_lists import ImageList, names_files, open_list
from tfdist.data.sources.image_tree import Folder, entries
from tfdist.data.sources.split_names import Role, role_of, words_of
from tfdist.util.errors import InputError
from tfdist.util.text_files import read_text

TABLE_SUFFIXES = (".csv", ".tsv")
MAX_DEPTH = 2
MAX_PER_FOLDER = 100
"""A folder with more text files than this has one for each image, and they are no lists."""
_MAX_FOLDERS = 20
# Kaggle's sample submission has made-up labels, and a training leaves its own beside the data.
_NO_TRUTH = re.compile(r"submissions?|results?|logs?|history|misclassified|errors|scores")


class SideFiles:
    """SideFiles finds the candidates at once, and reads each only if it is asked for."""

    def __init__(self, structure: FolderRoles, *, look: bool = True) -> None:
        self._structure = structure
        self._parts = [structure.train, *structure.validating]
        self.paths = list(dict.fromkeys(self._find())) if look else []
        self.read = cache(self._read)

    def role(self, path: Path) -> Role | None:
        """Return the split that the file's name stands for, or else the split that it lies in."""
        if any(map(_NO_TRUTH.fullmatch, words_of(path.stem))):
            return "unlabelled"
        part = self._part_around(path)
        return role_of(path.stem) or (self._role_of_part(part) if part else None)

    def is_table_at_top(self, path: Path) -> bool:
        on_top = any(path.parent == folder.path for folder in self._structure.way_down)
        return on_top and path.suffix.lower() in TABLE_SUFFIXES

    def has_paths(self, path: Path) -> bool:
        """Tell whether a table names images with their extensions, without looking for them."""
        with _reading(path, strict=False):
            return names_files(path)
        return False

    def first_words(self, path: Path) -> list[str]:
        """Return the first word of each line of a short text file, which may list the classes."""
        with suppress(InputError):
            lines = read_text(path, "list of classes").split("\n")
            return [words[0] for words in map(str.split, lines) if words]
        return []

    def _read(
        self, path: Path, scope: Folder | None = None, *, strict: bool = False
    ) -> ImageList | None:
        role, found = self.role(path), list[ImageList]()
        with _reading(path, strict=strict):
            file = open_list(path)
            for folder in [scope] if scope else self._scopes(path, role):
                found += filter(None, [ImageList.read(file, folder, role)])
                if found and found[-1].finds_all:
                    break
        best = max(found, key=lambda images: images.found_in_sample, default=None)
        if best and best.found_in_sample:
            return best
        # Each of its rows is then named as missing, which shows what is wrong with the paths.
        return best if strict or (self.is_table_at_top(path) and not scope) else None

    def _scopes(self, path: Path, role: Role | None) -> list[Folder]:
        """Return the folders in which a list's images are looked for. Splits may share names."""
        structure = self._structure
        if part := self._part_around(path):
            return [part]
        if role is None:
            return list(dict.fromkeys([structure.top, structure.train]))
        named = [part for part in structure.validating if role_of(part.name) == role]
        return list(dict.fromkeys([*named, structure.train, structure.top]))

    def _role_of_part(self, part: Folder) -> Role:
        return "train" if part is self._structure.train else role_of(part.name) or "validation"

    def _part_around(self, path: Path) -> Folder | None:
        parts = (part for part in self._parts if part is not self._structure.top)
        return next((part for part in parts if path.is_relative_to(part.path)), None)

    def _find(self) -> Iterator[Path]:
        splits = [folder for part in self._parts for folder in (part, part.unwrapped)]
        for folder in dict.fromkeys([*self._structure.way_down, *splits]):
            yield from _text_files(folder, 0)
            for beside in [one for one in folder.subfolders if not one.holds_images][:_MAX_FOLDERS]:
                yield from _text_files(beside, MAX_DEPTH - 1)
        for folder in self._structure.others:
            if not role_of(folder.name):  # Annotations may lie among masks.
                yield from _text_files(folder, 0)


@contextmanager
def _reading(path: Path, *, strict: bool) -> Iterator[None]:
    """Pass over a text file that cannot be read. A table may hold the labels, so it is an error."""
    try:
        yield
    except InputError as error:
        if strict:
            raise
        if path.suffix.lower() in TABLE_SUFFIXES:
            fix = f"{error.fix} If it does not list images, give --labels folders."
            raise InputError(error.cause, fix) from None


def _text_files(folder: Folder, depth: int) -> Iterator[Path]:
    for suffixes in (TABLE_SUFFIXES, (".txt", ".lst")):
        found = [
            Path(entry.path)
            for entry in entries(folder.path)
            if entry.name.lower().endswith(suffixes) and entry.is_file()
        ]
        yield from found if len(found) <= MAX_PER_FOLDER else ()
    if depth and len(folder.subfolders) <= _MAX_FOLDERS:
        for inner in folder.subfolders:
            yield from _text_files(inner, depth - 1)
