"""Read a listing once, check every image, and write the index that workers stream from."""

import hashlib
import itertools
import json
import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfdist.data import index
from tfdist.data.dataset_cache import reading_source
from tfdist.data.images import Checked, check_image
from tfdist.data.listing import MAX_CLASSES, Item, Listing, held_out_count
from tfdist.data.pixel_statistics import histogram_statistics
from tfdist.spec.datasets import LARGE_SIDE
from tfdist.spec.prepared_data import SPLITS, PreparedData
from tfdist.util.errors import InputError
from tfdist.util.wording import printable

HOLD_OUT_SEED = b"tfdist hold-out 1"
COMMON_SIZE_SHARE = 0.9
NAMED_FAULTS = 20
PROGRESS_SECONDS = 15
_CHUNK_IMAGES = 128
_CHUNK_ROWS = 2**14
_SCANNED = np.dtype([("row", index.ROW), ("test", "?"), ("digest", "V32"), ("hold_out_key", "<u8")])


class Indexer:
    """An Indexer writes an index into `folder`.

    Rows go to disk as they come, so memory does not grow with their count.
    """

    def __init__(self, listing: Listing, folder: Path, say: Callable[[str], None]) -> None:
        self._listing = listing
        self._folder = folder
        self._say = say
        self._labels: dict[str, int] = {}
        self._small_sizes: Counter[tuple[int, int]] = Counter()
        self._histogram = np.zeros((3, 256), np.int64)
        self._grey = True
        self.faults: list[str] = []
        self._unreadable = 0

    def run(self, name: str) -> PreparedData:
        scratch = self._folder / "scanned.bin"
        self._scan(scratch)
        where = self._listing.location
        if not self._labels:
            raise InputError(
                f"{where} holds no image that can be read."
                + "".join(f"\n  {f}" for f in self.faults),
                "Check --data-dir, and the paths if it is a CSV file.",
            )
        names, numbers = self._listing.classes(self._labels)
        if not 2 <= len(names) <= MAX_CLASSES:
            raise InputError(
                f"{where} has {len(names):,} class{'es' * (len(names) > 1)}, such as {names[0]!r}, "
                f"and training takes 2 to {MAX_CLASSES:,}.",
                "Check --data-dir, or say where the labels are with --labels.",
            )
        (self._folder / index.CLASSES).write_text(json.dumps(names))
        scanned = np.memmap(scratch, _SCANNED, mode="r")
        classes = np.array([numbers[label] for label in self._labels], np.int32)
        counts, fingerprint = self._write_splits(scanned, self._test_mask(scanned), classes, names)
        scratch.unlink()
        if 2 * int((counts.sum(axis=0) == 1).sum()) > len(names):
            self._listing.notes.append("most classes have only one image, so check the labels")
        train_size, test_size = counts.sum(axis=1).tolist()
        size = self._common_size(train_size + test_size)
        channels = 1 if self._grey else 3
        mean, std = histogram_statistics(self._histogram[:channels])
        return PreparedData(
            name=name,
            folder=self._folder,
            shape=(*(size or (LARGE_SIDE, LARGE_SIDE)), channels),
            classes=len(names),
            train_size=train_size,
            test_size=test_size,
            mean=mean,
            std=std,
            fingerprint=fingerprint,
            origin=printable_name(self._listing.origin),
            streamed=True,
            own_size=size is not None,
            unreadable=self._unreadable,
        )

    def _scan(self, scratch: Path) -> None:
        with (
            scratch.open("wb") as rows,
            (self._folder / index.PATHS).open("wb") as paths,
            (self._folder / index.CONVERTED).open("wb") as converted,
            (self._folder / index.UNREADABLE).open("w", encoding="utf-8") as unreadable,
        ):
            last_path, path_place = None, (0, 0)
            for item, image in self._checked():
                if isinstance(image, str):
                    fault = printable_name(f"{item.name}: {image}")
                    print(fault, file=unreadable)
                    self._unreadable += 1
                    if len(self.faults) < NAMED_FAULTS:
                        self.faults.append(fault)
                    continue
                if item.path != last_path:
                    last_path = item.path
                    path_place = (paths.tell(), paths.write(os.fsencode(item.path)))
                place = (*path_place, item.offset)
                if image.converted:
                    place = (0, 0, converted.tell())
                    converted.write(image.converted)
                label = self._labels.setdefault(item.label, len(self._labels))
                hold_out_key = hashlib.sha256(HOLD_OUT_SEED + image.digest).digest()[:8]
                row = (*place, image.length, image.size, label)
                scanned = (row, item.split == "test", image.digest, int.from_bytes(hold_out_key))
                rows.write(np.array(scanned, _SCANNED).tobytes())
                self._count(item, image)

    def _checked(self) -> Iterator[tuple[Item, Checked | str]]:
        items, done, reported = self._items(), 0, time.monotonic()
        with warnings.catch_warnings(), ThreadPoolExecutor(min(os.cpu_count() or 1, 32)) as pool:
            warnings.simplefilter("ignore")  # Pillow remarks on odd metadata and on large images.
            while chunk := list(itertools.islice(items, _CHUNK_IMAGES)):
                yield from zip(chunk, pool.map(check_image, chunk), strict=True)
                done += len(chunk)
                if time.monotonic() - reported > PROGRESS_SECONDS:
                    self._say(f"Checked {done:,} images")
                    reported = time.monotonic()

    def _items(self) -> Iterator[Item]:
        with reading_source():  # Otherwise the cache would get the blame.
            yield from self._listing.items()

    def _count(self, item: Item, image: Checked) -> None:
        self._grey &= image.grey
        if item.split == "train":
            self._histogram += image.histogram
        if max(image.size) <= LARGE_SIDE:
            self._small_sizes[image.size] += 1

    def _test_mask(self, scanned: NDArray[np.void]) -> NDArray[np.bool_]:
        """Mark the given test split, or else a tenth of the images.

        The tenth is chosen by content, which keeps duplicates together.
        """
        if scanned["test"].all() or len(scanned) < 2:
            raise InputError(
                f"{self._listing.location} has too few training images that can be read.",
                "Check --data-dir.",
            )
        if scanned["test"].any():
            keys, is_test = scanned["hold_out_key"], np.asarray(scanned["test"])
            if copies := int(np.isin(keys[is_test], keys[~is_test]).sum()):
                self._listing.notes.append(
                    f"validation images that are copies of training images: {copies:,}"
                )
            return is_test
        count = held_out_count(len(scanned))
        self._listing.notes.append(
            f"there is no validation split, so {count:,} of the {len(scanned):,} images are held "
            "out, the same ones in every run"
        )
        mask = np.zeros(len(scanned), bool)
        mask[np.argsort(scanned["hold_out_key"], kind="stable")[:count]] = True
        return mask

    def _write_splits(
        self,
        scanned: NDArray[np.void],
        is_test: NDArray[np.bool_],
        classes: NDArray[np.int32],
        names: list[str],
    ) -> tuple[NDArray[np.int64], str]:
        """Write each split's rows.

        Return the count of each class in each split, and a hash of the bytes, labels and order.
        """
        counts = np.zeros((len(SPLITS), len(names)), np.int64)
        digest = hashlib.sha256(f"{len(names)} classes".encode())
        for number, split in enumerate(SPLITS):
            digest.update(split.encode())
            with index.rows_path(self._folder, split).open("wb") as file:
                for start in range(0, len(scanned), _CHUNK_ROWS):
                    part = slice(start, start + _CHUNK_ROWS)
                    chunk = scanned[part][is_test[part] == (split == "test")]
                    rows = chunk["row"].copy()
                    rows["label"] = classes[rows["label"]]
                    file.write(rows.tobytes())
                    digest.update(chunk["digest"].tobytes() + rows["label"].tobytes())
                    counts[number] += np.bincount(rows["label"], minlength=len(names))
        if (unseen := np.flatnonzero((counts[0] == 0) & (counts[1] > 0))).size:
            if scanned["test"].any() and not (counts > 0).all(axis=0).any():
                raise InputError(
                    f"the validation and training images of {self._listing.location} share no "
                    f"class: only the first have {names[unseen[0]]!r}, for one.",
                    "Name the classes alike in both, or give --validate-on none.",
                )
            self._listing.notes.append(
                f"classes with validation images but none to train on: {unseen.size:,}, "
                f"such as {names[unseen[0]]!r}"
            )
        return counts, digest.hexdigest()[:12]

    def _common_size(self, total: int) -> tuple[int, int] | None:
        """Return the size that nearly all images have, if there is one and it is small."""
        for (height, width), count in self._small_sizes.most_common(1):
            if count >= COMMON_SIZE_SHARE * total:
                if count < total:
                    self._listing.notes.append(
                        f"images resized and cropped to the {height}×{width} of the rest: "
                        f"{total - count:,}"
                    )
                return height, width
        return None


def printable_name(text: str) -> str:
    """Escape a file name's control characters, and its bytes that are in no encoding."""
    return printable(text).encode(errors="backslashreplace").decode()
