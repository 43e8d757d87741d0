"""Prepare a dataset that stays where it is: the cache holds only its index.

An index's folder is named after the state of the source files, so a running study never sees it
change. It gets that name only once it is complete.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from pydantic import BaseModel

from tfdist.data import dataset_cache, index
from tfdist.data.indexing import Indexer, printable_name
from tfdist.data.listing import Listing
from tfdist.data.sources import tfds_source
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.labelling import Labelling
from tfdist.spec.prepared_data import PreparedData
from tfdist.util.digests import file_digest
from tfdist.util.errors import InputError
from tfdist.util.files import atomic_write
from tfdist.util.wording import counted, listed

MANIFEST = "manifest.json"
FIRST_CLASSES = 5
Say = Callable[[str], None]
Finder = Callable[[DatasetInfo, Path | None, bool, Labelling], Listing | None]
"""`DatasetInfo.reader` names such a function.

If its third argument allows a download, it may return None to have TFDS make one.
"""


class IndexManifest(BaseModel):
    """An IndexManifest describes a complete index, and what was noticed while it was written."""

    format_version: int = index.FORMAT
    data: PreparedData
    notes: list[str]
    faults: list[str]
    files: dict[str, tuple[int, int, str]]  # Each has a size, a modification time and a hash.


def prepare_streamed(
    info: DatasetInfo, data_dir: Path | None, say: Say, download: bool, labelling: Labelling
) -> PreparedData:
    listing = _find(info, data_dir, download, labelling)
    if listing is None:
        into = data_dir or tfds_source.download_dir()
        with dataset_cache.locked(info, say):
            if not _find(info, data_dir, download, labelling):
                tfds_source.download(info, into, say)
        return prepare_streamed(info, into, say, False, labelling)
    folder = _index_folder(info, listing)
    manifest = _look_up(folder)
    if manifest is None:
        with dataset_cache.locked(info, say):
            manifest = _look_up(folder) or _write_index(info, listing, folder, say)
    data = _described(manifest.data, listing)
    names = listed(
        [*data.first_classes, *[""] * (data.classes - len(data.first_classes))], FIRST_CLASSES + 1
    )
    say(
        f"Found {data.train_size:,} training and {data.test_size:,} validation images in "
        f"{data.classes:,} classes: {names}. The labels are from {data.labels_from}"
    )
    for note in manifest.notes:
        say(f"Note: {note}")
    if count := manifest.data.unreadable:
        say(f"Warning: left out {counted(count, 'unreadable image')}:")
        for fault in manifest.faults:
            say(f"  {fault}")
        if count > len(manifest.faults):
            say(f"  All are named in {folder / index.UNREADABLE}")
    return data


def find_streamed(
    info: DatasetInfo, data_dir: Path | None, labelling: Labelling
) -> PreparedData | None:
    listing = _find(info, data_dir, False, labelling)
    manifest = _look_up(_index_folder(info, listing)) if listing else None
    return _described(manifest.data, listing) if listing and manifest else None


def _described(data: PreparedData, listing: Listing) -> PreparedData:
    names = json.loads((data.folder / index.CLASSES).read_text())
    # One name more is shown, where "and 1 more" would take its place.
    first = names[: FIRST_CLASSES + (len(names) == FIRST_CLASSES + 1)]
    found = {"labels_from": printable_name(listing.labels_from)}
    return data.model_copy(update=found | {"first_classes": tuple(map(printable_name, first))})


def _find(
    info: DatasetInfo, data_dir: Path | None, download: bool, labelling: Labelling
) -> Listing | None:
    if data_dir and not download and not os.path.exists(data_dir):  # noqa: PTH110
        raise InputError(f"--data-dir {data_dir} does not exist.", "Check the path.")
    finder: Finder = resolve_name(info.reader)
    with dataset_cache.reading_source():
        return finder(info, data_dir, download or data_dir is None, labelling)


def _index_folder(info: DatasetInfo, listing: Listing) -> Path:
    digest = hashlib.sha256(f"{index.FORMAT} {listing.origin!a}".encode())
    with dataset_cache.reading_source():
        for path, use in listing.states():
            try:
                status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call itself)
                state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            except (OSError, ValueError):
                state = None
            digest.update(f"{path!a} {state}{use}".encode())
    return dataset_cache.dataset_folder(info) / f"index-{digest.hexdigest()[:16]}"


def _look_up(folder: Path) -> IndexManifest | None:
    try:
        manifest = IndexManifest.model_validate_json((folder / MANIFEST).read_bytes())
        for name, (size, time, digest) in manifest.files.items():
            status = (folder / name).stat()
            touched = (status.st_size, status.st_mtime_ns) != (size, time)
            if touched and file_digest(folder / name) != digest:
                return None
    except (OSError, ValueError):
        return None
    # The cache may have been moved.
    manifest.data = manifest.data.model_copy(update={"folder": folder})
    return manifest if manifest.format_version == index.FORMAT else None


def _write_index(info: DatasetInfo, listing: Listing, folder: Path, say: Say) -> IndexManifest:
    """Index the listing into `folder`. The caller holds the dataset's lock."""
    say(f"Preparing {info.name} from {printable_name(listing.origin)}")
    partial = folder.with_name("index.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        indexer = Indexer(listing, partial, say)
        data = indexer.run(info.name).model_copy(update={"folder": folder})
        manifest = IndexManifest(
            data=data,
            notes=[printable_name(note) for note in dict.fromkeys(listing.notes)],
            faults=indexer.faults,
            files={
                path.name: (path.stat().st_size, path.stat().st_mtime_ns, file_digest(path))
                for path in partial.iterdir()
            },
        )
        with atomic_write(partial / MANIFEST) as file:
            file.write(manifest.model_dump_json(indent=1).encode())
        shutil.rmtree(folder, ignore_errors=True)  # A damaged index may be there.
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return manifest
