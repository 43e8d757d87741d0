"""Call the user's dataset function, and keep what it returns as arrays in the cache."""

import hashlib
import random
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfdist.data.listing import by_split
from tfdist.data.prepare import DatasetCall
from tfdist.spec.prepared_data import SPLITS, PreparedData, Split, user_array_path
from tfdist.spec.user_facts import Example, Field, Structure
from tfdist.usercode.importer import UserCode
from tfdist.util.cache import cache_dir, locked_cache
from tfdist.util.errors import InputError
from tfdist.util.files import atomic_write

MAX_CLASSES = 1_000_000
_MOST_INPUTS = 64
_FORMS = (
    "Return ((x_train, y_train), (x_test, y_test)) as keras.datasets does, "
    "or two finite tf.data datasets of (x, y)."
)
Arrays = list[NDArray[Any]]


def answer(request: str) -> str:
    """Answer `prepare_user_dataset`: take a DatasetCall as JSON, and return a PreparedData."""
    return load(DatasetCall.model_validate_json(request)).model_dump_json()


def load(call: DatasetCall) -> PreparedData:
    name, user = call.name, UserCode(call.code)
    if call.data_dir and not user.takes(name, "data_dir"):
        raise InputError(
            f"{name} takes no data_dir.", "Add that argument, or leave out --data-dir."
        )
    with user.blamed(name):
        read = [_read(name, part) for part in _call(user, name, call.data_dir)]
    example, train = read[0]
    if len(read) == 1:
        train, test = _hold_out(name, train)
    elif read[1][0] == example:
        test = read[1][1]
    else:
        sides = [f"{one.inputs} with labels {one.labels}" for one, _ in read]
        raise InputError(
            f"{name} gives training examples of {sides[0]}, and test examples of {sides[1]}.",
            "Give both the same shapes and types.",
        )
    return _store(name, example, {"train": train, "test": test}, held_out=len(read) == 1)


def _call(user: UserCode, name: str, data_dir: Path | None) -> list[Any]:
    """Return the function's splits, seeded so that one which shuffles gives every host the same."""
    random.seed(0)
    np.random.seed(0)
    user.get(name)
    if seeded := "tensorflow" in sys.modules:
        sys.modules["tensorflow"].random.set_seed(0)
    result = user.call(name, {"data_dir": data_dir}, {"data_dir": "Give --data-dir."})
    parts = [result]
    if isinstance(result, Mapping) and "train" in result:
        parts = list(by_split({str(key): part for key, part in result.items()}).values())
    elif _is_pair(result) and all(_is_pair(part) or _is_dataset(part) for part in result):
        parts = list(result)
    if not seeded and any(map(_is_dataset, parts)):  # It imported TensorFlow only when called.
        return _call(user, name, data_dir)
    return parts


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "element_spec")


def _read(name: str, part: Any) -> tuple[Example, Arrays]:
    if not _is_pair(shape := part.element_spec if _is_dataset(part) else part):
        many = isinstance(shape, tuple | list)
        found = f"{len(shape)} items" if many else f"a {type(shape).__name__}"
        raise InputError(f"{name} gives {found} where a pair of inputs and labels belongs.", _FORMS)
    if _is_dataset(part):
        from tfdist.data.user_tf_data import drain

        part = drain(name, part)
    (inputs, first), (labels, second) = _flatten(name, part[0]), _flatten(name, part[1])
    if len(counts := dict.fromkeys(len(array) for array in first + second)) > 1:
        raise InputError(
            f"{name} gives arrays of {' and '.join(f'{count:,}' for count in counts)} examples "
            "in one split.",
            _FORMS,
        )
    return Example(inputs=inputs, labels=labels), first + second


def _flatten(name: str, value: Any) -> tuple[Structure, Arrays]:
    kind: Literal["one", "list", "dict"] = "one"
    parts = [("", value)]
    if isinstance(value, Mapping) and value:
        kind, parts = "dict", [(str(key), value[key]) for key in sorted(value)]
    elif (
        isinstance(value, tuple | list)
        and 0 < len(value) <= _MOST_INPUTS
        and all(len(getattr(part, "shape", ())) for part in value)
    ):
        kind, parts = "list", [("", part) for part in value]
    arrays = [_array(name, part) for _, part in parts]
    fields = (
        Field(name=key, shape=array.shape[1:], dtype=array.dtype.name)
        for (key, _), array in zip(parts, arrays, strict=True)
    )
    return Structure(kind=kind, fields=tuple(fields)), arrays


def _array(name: str, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:  # The rows have different lengths.
        array = np.empty(1, object)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{name} gives text, objects or rows of different lengths.",
            "Return numbers: tokenise text, and pad sequences to one length.",
        )
    if not (array.ndim and array.size):
        raise InputError(f"{name} gives an array of shape {array.shape}, with no examples.", _FORMS)
    # TensorFlow keeps int32 on the host, which would cost a GPU a copy per step.
    wide = np.float32 if array.dtype.kind == "f" else np.int64
    array = np.ascontiguousarray(array, np.uint8 if array.dtype == np.uint8 else wide)
    if not np.isfinite([array.min(), array.max()]).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(
            f"example {row:,} of {name} holds NaN or infinity.", "Fill it in, or leave it out."
        )
    return array


def _hold_out(name: str, arrays: Arrays) -> tuple[Arrays, Arrays]:
    if (count := len(arrays[0])) < 2:
        raise InputError(f"{name} gives a single example.", _FORMS)
    held = np.random.RandomState(0).permutation(count) < max(1, count // 10)
    return [array[~held] for array in arrays], [array[held] for array in arrays]


def _classes(labels: Arrays) -> int:
    """Count the classes if the labels are class numbers or one-hot rows, and otherwise return 0."""
    both = np.concatenate(labels)
    if both.ndim > 2 or both.min() < 0 or both.max() >= MAX_CLASSES or (both % 1).any():
        return 0
    if both.size == len(both):
        return max(2, int(both.max()) + 1)
    return int(both.shape[1]) if (both.sum(axis=1) == 1).all() else 0


def _store(
    name: str, example: Example, splits: Mapping[Split, Arrays], *, held_out: bool
) -> PreparedData:
    digest = hashlib.sha256(example.model_dump_json().encode())
    for array in (array for split in SPLITS for array in splits[split]):
        digest.update(str(array.shape).encode())
        digest.update(array.data)
    fingerprint = digest.hexdigest()[:12]
    folder = cache_dir() / "own" / "data" / fingerprint
    with locked_cache(folder / "lock", f"storing {name}", lambda _: None):
        for split in SPLITS:
            for index, array in enumerate(splits[split]):
                if not _holds(path := user_array_path(folder, split, index), array):
                    with atomic_write(path) as file:
                        np.save(file, array)
    image = example.inputs.image_shape
    pixels = splits["train"][0].reshape(-1, image[2]).T if image else ()
    one_label = example.labels.kind == "one"
    return PreparedData(
        name=name,
        folder=folder,
        shape=image or example.inputs.fields[0].shape,
        classes=_classes([splits[split][-1] for split in SPLITS]) if one_label else 0,
        train_size=len(splits["train"][0]),
        test_size=len(splits["test"][0]),
        mean=tuple(float(channel.mean(dtype=np.float64)) for channel in pixels),
        std=tuple(float(channel.std(dtype=np.float64)) or 1.0 for channel in pixels),
        fingerprint=fingerprint,
        origin=name + ", with a tenth held out for validation" * held_out,
        example=example,
    )


def _holds(path: Path, array: NDArray[Any]) -> bool:
    try:
        return np.array_equal(np.load(path, mmap_mode="r"), array)
    except (OSError, ValueError, EOFError):
        return False
