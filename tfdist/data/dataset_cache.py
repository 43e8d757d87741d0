"""Keep prepared datasets in the cache, as arrays.

Arrays live in a folder named after their content, so a running study never sees them change. One
manifest per source points at that folder. It is written last, so a crash leaves nothing half done.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tfdist.data.pixel_statistics import channel_statistics
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.prepared_data import SPLITS, Examples, PreparedData, Split, array_paths
from tfdist.util.cache import cache_dir, locked_cache
from tfdist.util.errors import InputError
from tfdist.util.files import atomic_write

FORMAT = 1  # Raise it when the same source would give other arrays.

Stamps = list[tuple[str, int, int, int]]


class ArrayManifest(BaseModel):
    """An ArrayManifest ties cached arrays to the state of the files that they came from."""

    data: PreparedData
    sources: Stamps
    arrays: Stamps


def dataset_folder(info: DatasetInfo) -> Path:
    return cache_dir() / "data" / info.name.replace(":", "-").replace("/", "-")


def locked(info: DatasetInfo, say: Callable[[str], None]) -> AbstractContextManager[None]:
    return locked_cache(dataset_folder(info) / "lock", f"preparing {info.name}", say)


@contextmanager
def reading_source() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be read: {error.strerror}.",
            "Check its permissions, or give another --data-dir.",
        ) from None


def stamp(paths: Iterable[Path]) -> Stamps:
    """Return each file's size and times. The change time catches copies that keep the rest."""
    stats = ((str(path), path.stat()) for path in paths)
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def look_up(info: DatasetInfo, slot: str, sources: Stamps | None) -> PreparedData | None:
    """Return what `slot` holds, if it is intact and came from `sources`. None admits any source."""
    try:
        manifest = ArrayManifest.model_validate_json(_manifest_path(info, slot).read_bytes())
        folder = dataset_folder(info) / manifest.data.fingerprint  # The cache may have been moved.
        data = manifest.data.model_copy(update={"folder": folder})
        fresh = sources is None or sources == manifest.sources
        return data if fresh and (_stamp_arrays(data) == manifest.arrays or _intact(data)) else None
    except (OSError, ValueError):
        return None


def store(
    info: DatasetInfo,
    slot: str,
    sources: Stamps,
    origin: str,
    splits: Mapping[Split, Examples],
    notes: Iterable[str] = (),
) -> PreparedData:
    """Keep `splits` in `slot`. The caller holds the dataset's lock."""
    splits = {split: _canonical_order(*splits[split]) for split in SPLITS}
    fingerprint = _fingerprint(splits)
    mean, std = channel_statistics(splits["train"][0])
    data = PreparedData(
        name=info.name,
        folder=dataset_folder(info) / fingerprint,
        shape=info.shape,
        classes=info.classes,
        train_size=len(splits["train"][1]),
        test_size=len(splits["test"][1]),
        mean=mean,
        std=std,
        fingerprint=fingerprint,
        origin=origin,
        notes=tuple(notes),
    )
    if not _intact(data):
        for split in SPLITS:
            image_path, label_path = array_paths(data.folder, split)
            with atomic_write(image_path) as image_file, atomic_write(label_path) as label_file:
                np.save(image_file, splits[split][0])
                np.save(label_file, splits[split][1])
    manifest = ArrayManifest(data=data, sources=sources, arrays=_stamp_arrays(data))
    with atomic_write(_manifest_path(info, slot)) as file:
        file.write(manifest.model_dump_json(indent=1).encode())
    return data


def _manifest_path(info: DatasetInfo, slot: str) -> Path:
    digest = hashlib.sha256(f"{FORMAT} {slot!a}".encode()).hexdigest()[:16]
    return dataset_folder(info) / f"source-{digest}.json"


def _stamp_arrays(data: PreparedData) -> Stamps:
    return stamp(path for split in SPLITS for path in array_paths(data.folder, split))


def _intact(data: PreparedData) -> bool:
    try:
        return _fingerprint({split: data.load(split) for split in SPLITS}) == data.fingerprint
    except (OSError, ValueError, EOFError):
        return False


def _canonical_order(images: NDArray[np.uint8], labels: NDArray[np.int32]) -> Examples:
    """Sort by a hash of each example: TFDS shuffles, and every origin must give one stream."""
    images = np.ascontiguousarray(images)
    keys = [
        (hashlib.sha256(image.data).digest(), label)
        for image, label in zip(images, labels.tolist(), strict=True)
    ]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return images[order], labels[order]


def _fingerprint(splits: Mapping[Split, Examples]) -> str:
    digest = hashlib.sha256()
    for split in SPLITS:
        for array in splits[split]:
            digest.update(f"{array.dtype.name} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:12]
