"""Find a dataset's original files under `--data-dir`, and check the examples read from them."""

import importlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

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
WRONG_FILES = "Check that --data-dir holds the files of the dataset named by --dataset."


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


def _originals(info: DatasetInfo, location: Path, files: tuple[Path, ...]) -> Source:
    """Describe one archive, or a folder's files in the order of `Reader.file_names`."""

    def read() -> dict[Split, Examples]:
        reader = reader_for(info)
        example_bytes = math.prod(info.shape) + SPARE_BYTES_PER_EXAMPLE
        limit = (info.train_size + info.test_size) * example_bytes + SPARE_BYTES_PER_FILE
        if files == (location,):
            return reader.read(info, _read_archive(info, location, limit))
        contents = [read_file(path, limit) for path in files]
        return reader.read(info, dict(zip(reader.file_names(info), contents, strict=True)))

    return Source(location, files, f"original files in {location}", read)


def _read_archive(info: DatasetInfo, archive: Path, max_bytes: int) -> dict[str, RawFile]:
    wanted = {plain_name(name): name for name in reader_for(info).file_names(info)}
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
    if len(files) < len(wanted):
        reader_for(info).refuse_other_formats(info, archive, seen)
        raise _incomplete(info, archive, files)
    return files


def find_originals(info: DatasetInfo, data_dir: Path) -> Source | None:
    """Find the files. Return None if there are none, and raise InputError if some are missing.

    This lists folders and opens nothing, so it is quick.
    """
    if data_dir.is_file():
        return _originals(info, data_dir, (data_dir,))
    reader = reader_for(info)
    names = reader.file_names(info)
    dataset_names = [plain_name(name) for name in (info.name, *info.aliases)]
    listings = dict(_walk(data_dir, dataset_names, MAX_DEPTH))

    found = {folder: _match(names, entries) for folder, entries in listings.items()}
    for folder, files in found.items():
        if len(files) == len(names):
            return _originals(info, folder, tuple(files.values()))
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
    for folder, entries in listings.items():
        reader.refuse_other_formats(info, folder, {path.name for path in entries if path.is_file()})
    return None


def _walk(folder: Path, dataset_names: list[str], depth: int) -> Iterator[tuple[Path, list[Path]]]:
    """Yield folders and their entries. One named after the dataset comes before its parent."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))

    def descend(names: Collection[str]) -> Iterator[tuple[Path, list[Path]]]:
        for path in entries:
            if depth and plain_name(path.name) in names and path.is_dir():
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


def check_count(info: DatasetInfo, where: str, count: int, published: int) -> None:
    """Refuse an empty split, or one larger than published. A smaller one is a sample."""
    if count == 0:
        raise InputError(f"{where} holds no examples.", WRONG_FILES)
    if count > published:
        raise InputError(
            f"{where} holds {count:,} examples, where {info.name} has {published:,}.", WRONG_FILES
        )


def check_labels(info: DatasetInfo, where: str, labels: NDArray[np.integer]) -> None:
    if (wrong := np.flatnonzero((labels < 0) | (labels >= info.classes))).size:
        raise InputError(
            f"{where} gives example {wrong[0]:,} the label {labels[wrong[0]]}, "
            f"but the labels of {info.name} are 0 to {info.classes - 1}.",
            WRONG_FILES,
        )
