"""Call the user's dataset function, and sort what it returns into splits."""

import random
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfdist.data.sources.split_names import by_split
from tfdist.usercode.importer import UserCode
from tfdist.util.errors import InputError

FIT_ARGUMENTS = ("class_weight", "steps_per_epoch", "validation_steps", "shuffle")
FORMS = (
    "Return ((x_train, y_train), (x_test, y_test)) as keras.datasets does, "
    "or tf.data datasets, PyDatasets or generators of (x, y)."
)


@dataclass(frozen=True)
class UserSplits:
    parts: list[Any]
    """These are the training split, and then the validation split if there is one."""
    fit_arguments: dict[str, Any] = field(default_factory=dict)


def call_dataset(user: UserCode, name: str, data_dir: Path | None, seed: int = 0) -> UserSplits:
    """Call the function, seeded so that one which shuffles gives every host the same.

    `seed` is TensorFlow's alone, so it changes a pipeline's order and never the arrays.
    """
    if data_dir and not user.takes(name, "data_dir"):
        raise InputError(
            f"{name} takes no data_dir.", "Add that argument, or leave out --data-dir."
        )
    random.seed(0)
    np.random.seed(0)
    user.get(name)
    if seeded := "tensorflow" in sys.modules:
        sys.modules["tensorflow"].random.set_seed(seed)
    splits = _sort(user.call(name, {"data_dir": data_dir}, {"data_dir": "Give --data-dir."}))
    if not seeded and any(map(is_dataset, splits.parts)):  # It imported TensorFlow when called.
        return call_dataset(user, name, data_dir, seed)
    return splits


def call_again(user: UserCode, name: str, data_dir: Path | None) -> UserSplits:
    """Call the function with the same seeds, but leave the random state as training has it."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        return _sort(user.call(name, {"data_dir": data_dir}, {}))
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _sort(result: Any) -> UserSplits:
    if isinstance(result, Mapping) and "train" in result:
        named = {str(key): part for key, part in result.items() if part is not None}
        arguments = {name: named[name] for name in FIT_ARGUMENTS if name in named}
        return UserSplits(list(by_split(named).values()), arguments)
    if isinstance(result, tuple | list) and len(result) in (2, 3):
        parts = [part for part in result if part is not None]
        if parts and all(map(_is_split, parts)) and (len(result) == 2 or pipeline_kind(parts[0])):
            return UserSplits(parts[:2])
    return UserSplits([result])


def _is_split(part: Any) -> bool:
    weighted = isinstance(part, tuple) and len(part) == 3
    return is_pair(part) or weighted or bool(pipeline_kind(part))


def is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def is_dataset(value: Any) -> bool:
    return hasattr(value, "element_spec")


def pipeline_kind(part: Any) -> str | None:
    """Name the kind of input that makes its batches as training goes, or return None for arrays."""
    if is_dataset(part):
        return "tf.data dataset"
    if any(kind.__name__ == "PyDataset" for kind in type(part).__mro__):
        return "PyDataset"
    return "generator" if isinstance(part, Iterator) else None
