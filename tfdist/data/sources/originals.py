"""Find a dataset's original files under `--data-dir`, or else a copy in another format."""

import importlib
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Protocol, cast

from tfdist.data.sources.array_copies import BYTES_PER_PIXEL, choose_copy, read_copy
from tfdist.data.sources.example_checks import check_identity
from tfdist.data.sources.unpack import (
    ARCHIVE_SUFFIX,
    RawFile,
    open_archive,
    plain_name,
    read_file,
    read_stream,
)
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.prepared_data import Examples, Split
from tfdist.util.errors import InputError

# Only folders named after the dataset, and these, are searched: --data-dir may hold millions of
# other files, and a sibling folder may hold another dataset under the very same file names.
NEUTRAL_FOLDERS = ("raw", "data", "datasets")
MAX_DEPTH = 3
# The limit on a file's size makes these generous allowances for labels and headers.
SPARE_BYTES_PER_EXAMPLE = 16
SPARE_BYTES_PER_FILE = 2**20
_KERAS_SUFFIX = re.compile(r"(target|extracted)?(archive)?$")
_MOST_FOLDERS = 1000


class Reader(Protocol):
    """The module that `DatasetInfo.reader` names defines these functions."""

    def file_names(self, info: DatasetInfo) -> tuple[str, ...]:
        """Return the files that make up the dataset, as published but without `.gz`."""

    def refuse_other_formats(self, info: DatasetInfo, where: Path, seen: Collection[str]) -> None:
        """Raise InputError if the file names `seen` show a format that is known and not read."""

    def read(self, info: DatasetInfo, files: Mapping[str, RawFile]) -> dict[Split, Examples]:
        """Parse `files`, keyed as in `file_names`. Raise InputError that names a file at fault."""


def reader_for(info: DatasetInfo) -> Reader:
    return cast(Reader, importlib.import_module(info.reader))


@dataclass(frozen=True)
class Source:
    """A Source is a dataset on disk that has been found and not yet read into arrays."""

    location: Path
    files: tuple[Path, ...]
    origin: str
    read: Callable[[], dict[Split, Examples]]
    notes: list[str] = field(default_factory=list)  # Reading adds to these.


def _originals(info: DatasetInfo, location: Path, files: tuple[Path, ...]) -> Source:
    """Describe one archive, or a folder's files in the order of `Reader.file_names`."""
    reader, notes = reader_for(info), list[str]()

    def read() -> dict[Split, Examples]:
        if files != (location,):
            contents = [read_file(path, _limit(info)) for path in files]
            return reader.read(info, dict(zip(reader.file_names(info), contents, strict=True)))
        found, seen = _read_archive(location, reader.file_names(info), _limit(info))
        if len(found) == len(reader.file_names(info)):
            return reader.read(info, found)
        if names := choose_copy(info, seen):
            found, _ = _read_archive(location, names, BYTES_PER_PIXEL * _limit(info))
            return _read_copy(info, {name: found[name] for name in names}, notes)
        reader.refuse_other_formats(info, location, seen)
        raise _incomplete(info, location, found)

    return Source(location, files, f"original files in {location}", read, notes)


def _copy(info: DatasetInfo, folder: Path, names: Sequence[str]) -> Source:
    paths, notes = tuple(folder / name for name in names), list[str]()

    def read() -> dict[Split, Examples]:
        limit = BYTES_PER_PIXEL * _limit(info)
        return _read_copy(info, {path.name: read_file(path, limit) for path in paths}, notes)

    return Source(paths[0], paths, " and ".join(map(str, paths)), read, notes)


def _read_copy(
    info: DatasetInfo, files: Mapping[str, RawFile], notes: list[str]
) -> dict[Split, Examples]:
    splits = read_copy(info, files, BYTES_PER_PIXEL * _limit(info), notes.append)
    check_identity(info, next(iter(files.values())).where, splits["train"][1])
    return splits


def _limit(info: DatasetInfo) -> int:
    example_bytes = math.prod(info.shape) + SPARE_BYTES_PER_EXAMPLE
    return (info.train_size + info.test_size) * example_bytes + SPARE_BYTES_PER_FILE


def _read_archive(
    archive: Path, names: Sequence[str], max_bytes: int
) -> tuple[dict[str, RawFile], set[str]]:
    """Return those of the named files that an archive holds, and the names of all its files."""
    wanted = {plain_name(name): name for name in names}
    files: dict[str, RawFile] = {}
    seen = set()
    with open_archive(archive) as members:
        for member, stream in members:
            base = PurePosixPath(member).name
            seen.add(base)
            # macOS adds a `._NAME` of metadata beside each file.
            if base.startswith(".") or not (name := wanted.get(plain_name(base))):
                continue
            file = read_stream(stream, f"{member} in {archive}", max_bytes)
            if files.setdefault(name, file).content != file.content:
                raise InputError(
                    f"{files[name].where} and {member} have one name and different content.",
                    "Unpack the archive and give --data-dir the folder that you mean.",
                )
    return files, seen


def find_originals(info: DatasetInfo, data_dir: Path) -> Source | None:
    """Find the files. Return None if there are none, and raise InputError if some are missing.

    This lists folders and opens nothing, so it is quick.
    """
    reader = reader_for(info)
    if data_dir.is_file():
        reader.refuse_other_formats(info, data_dir, [data_dir.name])
        if not (copy := choose_copy(info, [data_dir.name], named=True)):
            return _originals(info, data_dir, (data_dir,))
        pair = choose_copy(info, [path.name for path in data_dir.parent.iterdir()])
        return _copy(info, data_dir.parent, pair if pair[:1] == copy[:1] else copy[:1])
    names = reader.file_names(info)
    dataset_names = [plain_name(name) for name in (info.name, *info.aliases)]
    listings = dict(_walk(data_dir, dataset_names, MAX_DEPTH))

    found = {folder: _match(names, entries) for folder, entries in listings.items()}
    for folder, files in found.items():
        if len(files) == len(names):
            return _originals(info, folder, tuple(files.values()))
    for folder, entries in listings.items():
        if copy := choose_copy(info, [path.name for path in entries if path.is_file()]):
            return _copy(info, folder, copy)
    archives = {
        plain_name(ARCHIVE_SUFFIX.sub("", path.name)): path
        for entries in listings.values()
        for path in entries
        if ARCHIVE_SUFFIX.search(path.name) and path.is_file()
    }
    # In this order, a format that is read wins over one that is refused.
    for name in dataset_names:
        if name in archives:
            return _originals(info, archives[name], (archives[name],))

    fullest = max(found, key=lambda folder: len(found[folder]))
    if found[fullest]:
        raise _incomplete(info, fullest, found[fullest])
    _refuse_anywhere(info, data_dir)
    return None


def _refuse_anywhere(info: DatasetInfo, data_dir: Path) -> None:
    """Name a format that is not read, in whichever of the nearest folders it lies."""
    folders = [data_dir]
    for folder in islice(folders, _MOST_FOLDERS):  # The list grows, so this goes level by level.
        _, below, names = next(os.walk(folder), ("", [], []))
        reader_for(info).refuse_other_formats(info, folder, set(names))
        folders += (folder / name for name in sorted(below))


def _walk(folder: Path, dataset_names: list[str], depth: int) -> Iterator[tuple[Path, list[Path]]]:
    """Yield folders and their entries. One named after the dataset comes before its parent."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))

    def descend(names: Collection[str]) -> Iterator[tuple[Path, list[Path]]]:
        for path in entries:
            # Keras unpacks an archive into a folder such as cifar-10-batches-py-target.
            if depth and _KERAS_SUFFIX.sub("", plain_name(path.name)) in names and path.is_dir():
                yield from _walk(path, dataset_names, depth - 1)

    yield from descend(dataset_names)
    yield folder, entries
    yield from descend(NEUTRAL_FOLDERS)


def _match(names: tuple[str, ...], entries: list[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for name in names:
        key = plain_name(name)
        paths = [path for path in entries if plain_name(path.name) == key]
        # Windows unpacks each .gz into a folder named after it.
        paths += [inner for path in paths if path.is_dir() for inner in sorted(path.iterdir())]
        for path in paths:
            if path.is_file() and plain_name(path.name) == key and not path.name.startswith("."):
                files.setdefault(name, path)
    return files


def _incomplete(info: DatasetInfo, where: Path, present: Collection[str]) -> InputError:
    missing = [name for name in reader_for(info).file_names(info) if name not in present]
    return InputError(
        f"{where} lacks {', '.join(missing)}, which {info.name} needs.",
        "Add what is missing, with or without .gz, or check --dataset and --data-dir.",
    )
