"""Read the index of a streamed dataset, which gives each image's place, size and label.

A folder's files and the images inside TFRecords are alike here: a path, an offset and a length.
"""

import mmap
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfdist.spec.prepared_data import Split

FORMAT = 1
ROW = np.dtype(
    [
        ("path_offset", "<u8"),  # It points into PATHS. A path of no length means CONVERTED.
        ("path_length", "<u4"),
        ("offset", "<u8"),
        ("length", "<u4"),
        ("size", "<i4", 2),  # These are height and width.
        ("label", "<i4"),
    ]
)
PATHS = "paths.bin"
CONVERTED = "converted.bin"  # It holds the images that TensorFlow would not read as they were.
CLASSES = "classes.json"
UNREADABLE = "unreadable.txt"


def rows_path(folder: Path, split: Split) -> Path:
    return folder / f"{split}-rows.bin"


class Index:
    """An Index reads one split. It is memory-mapped, so a host's workers share its pages."""

    def __init__(self, folder: Path, split: Split) -> None:
        self._rows = np.memmap(rows_path(folder, split), ROW, mode="r")
        with (folder / PATHS).open("rb") as file:
            self._paths = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._converted = os.fsencode(folder / CONVERTED)

    def fetch(
        self, indices: NDArray[np.int32]
    ) -> tuple[NDArray[np.object_], NDArray[np.int32], NDArray[np.int32]]:
        """Return the encoded images at `indices`, their sizes and their labels."""
        rows = np.array(self._rows[indices])
        places = rows[["path_offset", "path_length", "offset", "length"]].tolist()
        files = np.array([self._read(*place) for place in places], object)
        return files, rows["size"].copy(), rows["label"].copy()

    def _read(self, path_offset: int, path_length: int, offset: int, length: int) -> bytes:
        path = self._paths[path_offset : path_offset + path_length] or self._converted
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                content = os.pread(descriptor, length, offset)
            finally:
                os.close(descriptor)
            if len(content) < length:
                raise OSError(0, "it has become shorter")
        except OSError as error:
            # Skipping it would put this worker out of step with the others.
            raise RuntimeError(
                f"{os.fsdecode(path)} could be read before training, but not now: "
                f"{error.strerror}. Leave the dataset alone while it is in use."
            ) from None
        return content
