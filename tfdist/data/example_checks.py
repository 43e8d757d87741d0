"""What the examples of any file must satisfy, whatever its format."""

import numpy as np
from numpy.typing import NDArray

from tfdist.spec.datasets import DatasetInfo
from tfdist.util.errors import InputError

WRONG_FILES = "Check that --data-dir holds the files of the dataset named by --dataset."


def check_count(info: DatasetInfo, where: str, count: int, published: int) -> None:
    """Fewer examples than published make a sample. More make some other dataset."""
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
