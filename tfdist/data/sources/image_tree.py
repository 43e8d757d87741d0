"""Look at a tree of folders: where its images are, and which image a list's name stands for."""

import operator
import os
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from tfdist.data.listing import named_as_image

# Operating systems and network disks leave these among people's files.
_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "lost+found")
_SAMPLE = 100_000
_MOST_COMPARED = 200


class Folder:
    """A Folder remembers what it holds, but not the names of its images, which may be millions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name

    @cached_property
    def subfolders(self) -> list["Folder"]:
        here = f"{os.path.realpath(self.path)}{os.sep}"
        return [
            Folder(Path(entry.path))
            for entry in entries(self.path)
            if entry.is_dir()
            and not (entry.is_symlink() and here.startswith(os.path.realpath(entry) + os.sep))
        ]

    @cached_property
    def holds_images(self) -> bool:
        return self.is_flat or any(map(named_as_image, files_below(self.path)))

    @cached_property
    def is_flat(self) -> bool:
        """Tell whether images lie in the folder itself."""
        with os.scandir(self.path) as found:
            return any(named_as_image(entry.name) and _is_shown(entry) for entry in found)

    @cached_property
    def with_images(self) -> list["Folder"]:
        return [one for one in self.subfolders if one not in self.copies and one.holds_images]

    @cached_property
    def copies(self) -> list["Folder"]:
        """Return the folders that hold all the others again, as some archives on Kaggle do."""
        names = {folder.name for folder in self.subfolders}
        return [
            folder
            for folder in (self.subfolders if 2 < len(names) <= _MOST_COMPARED else ())
            if not folder.is_flat
            and names - {folder.name} <= {inner.name for inner in folder.subfolders}
        ]

    def below(self, path: Path) -> "Folder":
        """Return the folder at `path`, as this tree already knows it if it lies within."""
        inner = next((one for one in self.subfolders if path.is_relative_to(one.path)), None)
        return self if path == self.path else inner.below(path) if inner else Folder(path)

    @property
    def unwrapped(self) -> "Folder":
        """Return the folder inside any wrappers, as train/train is after unpacking an archive."""
        wraps = len(self.with_images) == 1 and not self.is_flat
        return self.with_images[0].unwrapped if wraps else self

    @property
    def class_names(self) -> set[str]:
        """Return the names of the folders inside, if there are enough of them to be classes."""
        inner = self.unwrapped.with_images
        return {folder.name for folder in inner} if len(inner) > 1 else set()

    def some_images(self) -> list[str]:
        """Return enough of the images to judge the folder by."""
        return list(islice(filter(named_as_image, files_below(self.path)), _SAMPLE))

    def matching(self, name: str) -> list[str]:
        """Return the images that `name` may mean.

        It may lack its extension, its leading zeros or some of its folders, or have more of them.
        """
        wanted, start = _parts(name), len(str(self.path))
        return [
            path
            for path in self._by_stem.get(wanted[-1], ())
            if len(wanted) == 1
            or all(map(operator.eq, reversed(wanted), reversed(_parts(path[start:]))))
        ]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem: dict[str, list[str]] = {}
        for path in filter(named_as_image, files_below(self.path)):
            by_stem.setdefault(_parts(path.rpartition(os.sep)[2])[-1], []).append(path)
        return by_stem


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        return sorted(filter(_is_shown, found), key=lambda entry: entry.name)


def files_below(folder: str | Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield the files at any depth. Links are followed, but never round in a circle."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in entries(folder):
            if entry.is_dir():
                yield from files_below(entry.path, above | {real})
            else:
                yield entry.path


def _is_shown(entry: os.DirEntry[str]) -> bool:
    return not entry.name.startswith(".") and entry.name.lower() not in _LITTER


def _parts(path: str) -> list[str]:
    *folders, file = unicodedata.normalize("NFC", path).lower().split("/")
    stem = file.rpartition(".")[0] if named_as_image(file) else file
    stem = stem.lstrip("0") or "0" if stem.isdecimal() else stem  # Spreadsheets drop the zeros.
    return [*(folder for folder in folders if folder not in ("", ".", "..")), stem]
