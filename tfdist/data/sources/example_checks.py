"""Check the examples that were read from a published dataset's files."""

import numpy as np
from numpy.typing import NDArray

from tfdist.spec.datasets import DATASETS, DatasetInfo
from tfdist.util.errors import InputError

WRONG_FILES = "Check that --data-dir holds the files of the dataset named by --dataset."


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


def check_identity(info: DatasetInfo, where: str, training_labels: NDArray[np.int32]) -> None:
    """Refuse the files of a dataset that has the same names, shapes and sizes.

    Checksums would tell them apart only until they are unpacked or compressed again, as Debian's.
    """
    for other in DATASETS.values():
        opening = tuple(training_labels[: len(other.first_labels)])
        if opening and opening == other.first_labels and other.name != info.name:
            raise InputError(
                f"{where} belongs to {other.name}, not to {info.name}.",
                f"Use --dataset {other.name}, or give --data-dir the files of {info.name}.",
            )
