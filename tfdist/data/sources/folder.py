"""Find the images of `--dataset folder`, in class folders or in CSV files of path and label."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfdist.data.listing import Item, Listing, by_split, named_as_image
from tfdist.data.sources.label_csv import CsvListing, lists_images, read_label_file
from tfdist.data.sources.unpack import ARCHIVE_SUFFIX
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.prepared_data import Split
from tfdist.util.errors import InputError

_FOLDER_FIX = (
    "Give --data-dir a folder of train/CLASS/IMAGE and test/CLASS/IMAGE, a folder of CLASS/IMAGE, "
    "or a CSV file of path and label."
)
MAX_WRAPPERS = 3
# Operating systems and network disks leave these among people's files.
_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "lost+found")


class ClassFolders(Listing):
    def __init__(self, location: Path, splits: Mapping[Split, Path]) -> None:
        super().__init__(location, f"class folders in {location}")
        self._splits = splits

    def items(self) -> Iterator[Item]:
        ignored, example = 0, ""
        for split, folder in self._splits.items():
            for entry in _entries(folder):
                for path in _files(entry, frozenset()):
                    name = path.removeprefix(f"{self.location}{os.sep}")
                    if path != entry.path and named_as_image(name):
                        yield Item(name=name, path=path, split=split, label=entry.name)
                    else:
                        ignored, example = ignored + 1, example or name
        if ignored:
            self.notes.append(
                f"files ignored as not images in a class folder: {ignored:,}, such as {example}"
            )


def find_folder(info: DatasetInfo, data_dir: Path | None, may_download: bool) -> Listing:
    if data_dir is None:
        raise InputError(f"--dataset {info.name} needs --data-dir.", _FOLDER_FIX)
    if data_dir.is_file():
        if ARCHIVE_SUFFIX.search(data_dir.name):
            raise InputError(
                f"{data_dir} is an archive, and images cannot be streamed from one.",
                "Unpack it, and give --data-dir the folder.",
            )
        return CsvListing(data_dir, {"train": read_label_file(data_dir)})
    folder = data_dir
    for _ in range(MAX_WRAPPERS + 1):
        if listing := _csv_files(folder) or split_folders(folder):
            return listing
        inner = _folders(folder)
        if len(inner) > 1:
            return ClassFolders(folder, {"train": folder})
        if not inner:
            break
        folder = inner[0]  # An archive often unpacks into one wrapping folder.
    raise InputError(
        f"{data_dir} has neither two class folders nor a CSV file of labels.", _FOLDER_FIX
    )


def split_folders(folder: Path) -> Listing | None:
    """List the class folders under train/ and a validation folder, or else return None."""
    splits = by_split({path.name: path for path in _folders(folder)})
    if "train" not in splits or not _folders(splits["train"]):  # "train" may itself be a class.
        return None
    if "test" in splits and not _folders(splits["test"]):
        listing = ClassFolders(folder, {"train": splits["train"]})
        listing.notes.append(f"{splits['test']} is not used, since it has no class folders")
        return listing
    return ClassFolders(folder, splits)


def _csv_files(folder: Path) -> Listing | None:
    """List the images that the folder's CSV files name, or return None if none does.

    These come before class folders: IMDB-Wiki, for one, has folders that are not its classes.
    """
    tables = {}
    for entry in _entries(folder):
        if entry.name.lower().endswith((".csv", ".tsv")) and entry.is_file():
            try:
                table = read_label_file(Path(entry.path))
            except InputError as error:  # Passing over it could train on the wrong labels.
                fix = f"{error.fix} If it does not list images, move it out of the folder."
                raise InputError(error.cause, fix) from None
            if lists_images(table):
                tables[table.path.stem] = table
    if "train" in (splits := by_split(tables)):
        return CsvListing(folder, splits)
    if len(tables) > 1:
        names = ", ".join(table.path.name for table in tables.values())
        raise InputError(
            f"{folder} has several lists of images: {names}.",
            "Give --data-dir the one that you mean, or name them train.csv and test.csv.",
        )
    return next((CsvListing(table.path, {"train": table}) for table in tables.values()), None)


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _LITTER]
    return sorted(shown, key=lambda entry: entry.name)


def _folders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def _files(entry: os.DirEntry[str], above: frozenset[str]) -> Iterator[str]:
    """Yield the files at or below `entry`. Links are followed, but never round in a circle."""
    if not entry.is_dir():
        yield entry.path
    elif (real := os.path.realpath(entry.path)) not in above:
        for inner in _entries(entry.path):
            yield from _files(inner, above | {real})
