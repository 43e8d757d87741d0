"""Describe a dataset as workers read it: plain arrays or an index, which need no TFDS."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tfdist.spec.stored import Stored
from tfdist.spec.user_facts import Example

Split = Literal["train", "test"]
SPLITS: tuple[Split, ...] = ("train", "test")
Examples = tuple[NDArray[np.uint8], NDArray[np.int32]]


class PreparedData(BaseModel, frozen=True):
    """A PreparedData says where a prepared dataset is on this host, and what it holds."""

    name: str
    folder: Path
    shape: tuple[int, ...]
    classes: int
    train_size: int
    test_size: int
    mean: tuple[float, ...]  # Each channel's training pixels have this mean, from 0 to 255.
    std: tuple[float, ...]  # These are their deviations, which are never 0.
    fingerprint: str  # This hashes only the examples, so it is equal on every host and path.
    origin: str
    streamed: bool = False  # If so, `folder` holds an index of images, and no arrays to `load`.
    own_size: bool = True  # If not, the images are large or mixed, and are cropped to `shape`.
    unreadable: int = 0  # This many images were left out.
    example: Example | None = None  # Only the user's dataset has this, and `load_user_arrays`.
    given_dtypes: tuple[str, ...] = ()  # The user's arrays had these types before they were stored.
    as_written: bool = False  # If so, nothing is stored or counted: workers call the function.
    data_dir: Path | None = None  # They give it this folder, which is --data-dir on this host.
    first_classes: tuple[str, ...] = ()  # Only streamed data has this and the next.
    labels_from: str | None = None
    notes: tuple[str, ...] = ()  # These say what was decided while arrays were read.

    def load(self, split: Split) -> Examples:
        """Return NHWC images and labels, memory-mapped so that a host's workers share one copy."""
        images, labels = array_paths(self.folder, split)
        return np.load(images, mmap_mode="r"), np.load(labels, mmap_mode="r")

    def load_user_arrays(self, split: Split) -> list[NDArray[Any]]:
        """Return the user's arrays: one for each input, and then one for each label."""
        fields = (*self.example.inputs.fields, *self.example.labels.fields) if self.example else ()
        paths = (user_array_path(self.folder, split, index) for index in range(len(fields)))
        return [np.load(path, mmap_mode="r") for path in paths]


def user_array_path(folder: Path, split: Split, index: int) -> Path:
    return folder / f"{split}-{index}.npy"


def array_paths(folder: Path, split: Split) -> tuple[Path, Path]:
    """Return the files that hold a split's images and labels."""
    return folder / f"{split}-images.npy", folder / f"{split}-labels.npy"


class DataSummary(Stored):
    shape: tuple[int, ...]
    """This is an example's shape before any resizing, or that of the first of several inputs."""
    classes: int
    """This is the number of classes, or 0 if the labels are not classes."""
    train_size: int
    """This is 0 where the user's input does not say how long an epoch is."""
    test_size: int
    fingerprint: str
    """This hashes the examples, so that the same files at another path are the same data.

    After a + comes a hash of the user's model and loss, so whatever keeps data apart does them too.
    """

    @property
    def data_digest(self) -> str:
        return self.fingerprint.partition("+")[0]

    @property
    def code_digest(self) -> str:
        return self.fingerprint.partition("+")[2]
