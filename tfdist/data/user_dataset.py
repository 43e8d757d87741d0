"""Keep the user's dataset as arrays in the cache, or find that `fit` must read it as written."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfdist.data.prepare import DatasetCall
from tfdist.data.user_splits import (
    FORMS,
    UserSplits,
    call_dataset,
    is_dataset,
    is_pair,
    pipeline_kind,
)
from tfdist.spec.prepared_data import SPLITS, PreparedData, Split, user_array_path
from tfdist.spec.user_facts import Example, Field, Structure
from tfdist.usercode.importer import UserCode
from tfdist.util.cache import cache_dir, locked_cache
from tfdist.util.errors import InputError, NeedsFitError
from tfdist.util.files import atomic_write

MAX_CLASSES = 1_000_000
_MOST_INPUTS = 64
_USE_FIT = "Use --trainer fit, which reads it as it is."
Arrays = list[NDArray[Any]]


def answer(request: str) -> str:
    """Answer `prepare_user_dataset`: take a DatasetCall as JSON, and return a PreparedData."""
    return load(DatasetCall.model_validate_json(request)).model_dump_json()


def load(call: DatasetCall) -> PreparedData:
    user = UserCode(call.code)
    with user.blamed(call.name):
        splits = call_dataset(user, call.name, call.data_dir)
        if call.for_fit and any(map(pipeline_kind, splits.parts)):
            return _as_written(call, splits)
        try:
            return _as_arrays(call.name, splits)
        except NeedsFitError:
            if call.for_fit:
                return _as_written(call, splits)
            raise


def _as_written(call: DatasetCall, splits: UserSplits) -> PreparedData:
    """Describe data that each worker gets from the function itself. No pipeline is read here."""
    digest = hashlib.sha256(repr(splits.fit_arguments).encode())
    for array in _arrays_in([part for part in splits.parts if not pipeline_kind(part)]):
        numbers = array.dtype.kind in "biuf"
        digest.update(array.tobytes() if numbers else repr(array.tolist()).encode())
    return PreparedData(
        name=call.name,
        folder=call.data_dir or Path(),
        shape=(),
        classes=0,
        train_size=0,
        test_size=0,
        mean=(),
        std=(),
        fingerprint=digest.hexdigest()[:12],
        origin=call.name,
        as_written=True,
        data_dir=call.data_dir,
    )


def _arrays_in(value: Any) -> Iterator[NDArray[Any]]:
    if isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays_in(part)
    else:  # A ragged tensor has no array of its own.
        yield np.asarray(getattr(value, "flat_values", value))


def _as_arrays(name: str, splits: UserSplits) -> PreparedData:
    for argument in splits.fit_arguments:
        raise NeedsFitError(f"{name} gives a {argument}, which only fit takes.", _USE_FIT)
    read = [_read(name, part) for part in splits.parts]
    example, train, dtypes = read[0]
    if len(read) == 1:
        train, test = _hold_out(name, train)
    elif read[1][0] == example:
        test = read[1][1]
    else:
        sides = [f"{one.inputs} with labels {one.labels}" for one, *_ in read]
        raise NeedsFitError(
            f"{name} gives training examples of {sides[0]}, and test examples of {sides[1]}.",
            "Give both the same shapes and types.",
        )
    stored = _store(name, example, {"train": train, "test": test}, held_out=len(read) == 1)
    return stored.model_copy(update={"given_dtypes": dtypes})


def _read(name: str, part: Any) -> tuple[Example, Arrays, tuple[str, ...]]:
    """Return a split's form, its arrays as they are stored, and the types that they came in."""
    if (kind := pipeline_kind(part)) and not is_dataset(part):
        raise NeedsFitError(f"{name} gives a {kind}, which only fit reads.", _USE_FIT)
    if not is_pair(shape := part.element_spec if is_dataset(part) else part):
        many = isinstance(shape, tuple | list)
        found = f"{len(shape)} items" if many else f"a {type(shape).__name__}"
        cause = f"{name} gives {found} where a pair of inputs and labels belongs."
        if len(shape) in (1, 3) if many else isinstance(shape, Mapping) or hasattr(shape, "shape"):
            raise NeedsFitError(cause, "Use --trainer fit for sample weights, or for no labels.")
        raise InputError(cause, FORMS)
    if is_dataset(part):
        from tfdist.data.user_tf_data import drain

        part = drain(name, part)
    (inputs, first), (labels, second) = _flatten(name, part[0]), _flatten(name, part[1])
    arrays = [_widened(name, array) for array in first + second]
    if len(counts := dict.fromkeys(len(array) for array in arrays)) > 1:
        raise InputError(
            f"{name} gives arrays of {' and '.join(f'{count:,}' for count in counts)} examples "
            "in one split.",
            FORMS,
        )
    return (
        Example(inputs=inputs, labels=labels),
        arrays,
        tuple(a.dtype.name for a in first + second),
    )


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
        Field(name=key, shape=array.shape[1:], dtype=_stored_dtype(array))
        for (key, _), array in zip(parts, arrays, strict=True)
    )
    return Structure(kind=kind, fields=tuple(fields)), arrays


def _array(name: str, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:  # The rows have different lengths.
        array = np.empty(1, object)
    if array.dtype.kind not in "biuf":
        raise NeedsFitError(
            f"{name} gives text, objects or rows of different lengths.",
            "Use --trainer fit, or return numbers: tokenise text, and pad sequences to one length.",
        )
    if not (array.ndim and array.size):
        raise InputError(f"{name} gives an array of shape {array.shape}, with no examples.", FORMS)
    return array


def _stored_dtype(array: NDArray[Any]) -> str:
    if array.dtype.kind == "f":
        return "float32"
    # TensorFlow keeps int32 on the host, which would cost a GPU a copy per step.
    return "uint8" if array.dtype == np.uint8 else "int64"


def _widened(name: str, array: NDArray[Any]) -> NDArray[Any]:
    array = np.ascontiguousarray(array, _stored_dtype(array))
    if not np.isfinite([array.min(), array.max()]).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(
            f"example {row:,} of {name} holds NaN or infinity.", "Fill it in, or leave it out."
        )
    return array


def _hold_out(name: str, arrays: Arrays) -> tuple[Arrays, Arrays]:
    if (count := len(arrays[0])) < 2:
        raise InputError(f"{name} gives a single example.", FORMS)
    held = np.random.RandomState(0).permutation(count) < max(1, count // 10)
    return [array[~held] for array in arrays], [array[held] for array in arrays]


def count_classes(labels: Arrays) -> int:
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
        classes=count_classes([splits[split][-1] for split in SPLITS]) if one_label else 0,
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
