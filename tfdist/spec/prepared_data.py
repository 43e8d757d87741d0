"""A dataset as workers read it: plain arrays or an index in a folder, which need no TFDS."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from tfdist.spec.stored import Stored
from tfdist.spec.user_facts import Example

Split = Literal["train", "test"]
SPLITS: tuple[Split, ...] = ("train", "test")
Examples = tuple[NDArray[np.uint8], NDArray[np.int32]]


class PreparedData(BaseModel):
    """Where a prepared dataset is on this host, and what it holds."""

    model_config = ConfigDict(frozen=True)

    name: str
    folder: Path
    shape: tuple[int, ...]
    classes: int
    train_size: int
    test_size: int
    mean: tuple[float, ...]  # per channel, of the training pixels, on the 0..255 scale
    std: tuple[float, ...]  # likewise, and never 0
    fingerprint: str  # of the examples alone, so equal on every host and at every path
    origin: str
    streamed: bool = False  # `folder` holds an index of encoded images, and no arrays to `load`
    own_size: bool = True  # False for large or mixed sizes, which are cropped to `shape`
    unreadable: int = 0  # images that were left out
    example: Example | None = (
        None  # of the user's own dataset, whose arrays `load_user_arrays` gives
    )

    def load(self, split: Split) -> Examples:
        """NHWC images and their labels, memory-mapped so that workers on a host share one copy."""
        images, labels = array_paths(self.folder, split)
        return np.load(images, mmap_mode="r"), np.load(labels, mmap_mode="r")

    def load_user_arrays(self, split: Split) -> list[NDArray[Any]]:
        """An array for each input, and then for each label."""
        fields = (*self.example.inputs.fields, *self.example.labels.fields) if self.example else ()
        paths = (user_array_path(self.folder, split, index) for index in range(len(fields)))
        return [np.load(path, mmap_mode="r") for path in paths]


def user_array_path(folder: Path, split: Split, index: int) -> Path:
    return folder / f"{split}-{index}.npy"


def array_paths(folder: Path, split: Split) -> tuple[Path, Path]:
    """The files that hold a split's images and labels."""
    return folder / f"{split}-images.npy", folder / f"{split}-labels.npy"


class DataSummary(Stored):
    shape: tuple[int, ...]
    """As stored, before any resizing. Of several inputs, the first."""
    classes: int
    """0 where the labels are not classes."""
    train_size: int
    test_size: int
    fingerprint: str
    """A hash of the examples, so that the same files at another path are the same data.

    After a + comes a hash of the user's model and loss, so whatever keeps data apart does them too.
    """

    @property
    def data_digest(self) -> str:
        return self.fingerprint.partition("+")[0]

    @property
    def code_digest(self) -> str:
        return self.fingerprint.partition("+")[2]
