"""Hand the user's data to Keras's `fit` as it is written, and read of it only what must be read."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdist.data.tensorflow_internals import ends_in_batches, starts_in_generator
from tfdist.data.user_dataset import count_classes
from tfdist.data.user_splits import call_again, call_dataset, is_dataset, pipeline_kind
from tfdist.data.user_tf_data import is_batched
from tfdist.usercode.importer import UserCode
from tfdist.util.errors import InputError

_SAMPLE = 256


class UserInput:
    """A UserInput holds what the user's dataset function returned."""

    def __init__(self, user: UserCode, name: str, data_dir: Path | None, seed: int) -> None:
        self._name = name
        splits = call_dataset(user, name, data_dir, seed)
        self._arguments = splits.fit_arguments
        self._rank: int | None = None
        self._generated = [pipeline_kind(part) == "generator" for part in splits.parts]

        def again(index: int) -> Iterator[Any]:
            generator: Iterator[Any] = call_again(user, name, data_dir).parts[index]
            return generator

        self._parts = [
            self._repeatable(part, partial(again, index)) if self._generated[index] else part
            for index, part in enumerate(splits.parts)
        ]

    def expect(self, model: keras.Model) -> None:
        """Learn from the model's input whether the elements of a tf.data dataset are batches."""
        if len(tensors := list(getattr(model, "inputs", None) or ())) == 1:
            self._rank = len(tensors[0].shape)

    def fit_arguments(self, batch_size: int, *, by_epochs: bool) -> dict[str, Any]:
        """Return the arguments of `fit`. `batch_size` is for data that is not in batches."""
        train, *validation = (self._ready(index, batch_size) for index in range(len(self._parts)))
        for part, length in zip(self._parts, ("steps_per_epoch", "validation_steps"), strict=False):
            if by_epochs and _is_endless(part) and length not in self._arguments:
                raise InputError(
                    f"{self._name} gives an endless dataset, so an epoch would never end.",
                    f'Return a dict of "train", "validation" and "{length}", or use --steps.',
                )
        if pipeline_kind(train):
            arguments = {"x": train, "shuffle": not is_dataset(train)}
        else:
            names = ("x", "y", "sample_weight")
            arguments = dict(zip(names, train, strict=False), batch_size=batch_size)
        if validation and by_epochs:
            arguments["validation_data"] = validation[0]
        return arguments | self._arguments

    @cached_property
    def sample(self) -> tuple[Any, Any]:
        """Return the inputs and labels of a first batch. The labels may be None."""
        if (batch := next(self._batches(0), None)) is None:
            raise self._empty()
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(batch)
        return inputs, labels

    def input_shape(self) -> Any:
        """Return the shape of an example's inputs, with None for a side that may vary."""
        inputs = None
        if is_dataset(train := self._ready(0, _SAMPLE)):
            inputs, _, _ = keras.utils.unpack_x_y_sample_weight(train.element_spec)
        if inputs is None or any(spec.shape.rank is None for spec in tf.nest.flatten(inputs)):
            inputs = self.sample[0]
        inputs = list(inputs) if isinstance(inputs, tuple) else inputs
        return keras.tree.map_structure(lambda tensor: tuple(tensor.shape[1:]), inputs)

    def classes(self) -> int:
        """Count the classes, or return 0 if the labels are none. This may read every batch."""
        labels = self.sample[1]
        if labels is None or tf.nest.is_nested(labels):
            return 0
        labels = np.asarray(labels)
        if labels.dtype.kind not in "biuf" or not (classes := count_classes([labels * 1])):
            return 0
        if labels.size > len(labels):  # These are one-hot rows.
            return classes
        if names := getattr(self._parts[0], "class_names", None):
            return len(names)
        if any(self._generated) or any(map(_is_endless, self._parts)):
            raise InputError(
                f"{self._name} may never end, so its classes cannot be counted.", "Give --classes."
            )
        batches = chain.from_iterable(map(self._batches, range(len(self._parts))))
        counts = {count_classes([np.asarray(batch[1]) * 1]) for batch in batches}
        return 0 if 0 in counts else max(counts)

    @property
    def comes_in_batches(self) -> bool:
        """Tell whether the user has batched the training split, so that it has its own size."""
        return self._is_in_batches(0)

    def _is_in_batches(self, index: int) -> bool:
        part = self._parts[index]
        if is_dataset(part):
            return self._generated[index] or self._holds_batches(part)
        return bool(pipeline_kind(part))

    def _ready(self, index: int, batch_size: int) -> Any:
        """Return a split as Keras takes it: a pipeline of batches, or a tuple of arrays."""
        part = self._parts[index]
        if self._is_in_batches(index):
            return part
        if is_dataset(part):
            return part.batch(batch_size)
        arrays = tuple(part) if isinstance(part, tuple | list) else (part,)
        return keras.tree.map_structure(_text_as_tensor, arrays)

    def _batches(self, index: int) -> Iterator[Any]:
        part = self._ready(index, _SAMPLE)
        if is_dataset(part):
            return (batch for batch in part)
        if pipeline_kind(part):
            return (part[number] for number in range(part.num_batches or 1))
        starts = range(0, np.shape(keras.tree.flatten(part)[0])[0], _SAMPLE)
        return (keras.tree.map_structure(partial(_rows, start), part) for start in starts)

    def _holds_batches(self, dataset: tf.data.Dataset) -> bool:
        shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
        known = [shape for shape in shapes if shape.rank is not None]
        if any(shape.rank == 0 for shape in known):
            return False
        if len({shape[0] for shape in known} - {None}) > 1:
            return False
        # Keras lets an input lack a last side of 1, so one side fewer may be a batch too.
        if self._rank is not None and shapes[0].rank == self._rank:
            return True
        if (batched := ends_in_batches(dataset)) is not None:
            return batched
        if self._rank is not None and shapes[0].rank is not None:
            return bool(shapes[0].rank > self._rank)
        return starts_in_generator(dataset) or is_batched(dataset)

    def _repeatable(
        self, generator: Iterator[Any], again: Callable[[], Iterator[Any]]
    ) -> tf.data.Dataset:
        """Wrap a generator as Keras would, but make a new one for each pass after the first."""
        if not (first := [_as_tuples(batch) for batch in islice(generator, 2)]):
            raise self._empty()
        unread = [chain(first, generator)]

        def batches() -> Iterator[Any]:
            return map(_as_tuples, unread.pop() if unread else again())

        signature = tf.nest.map_structure(_spec_of, *first)
        dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
        return dataset.prefetch(tf.data.AUTOTUNE)

    def _empty(self) -> InputError:
        return InputError(
            f"{self._name} gives an empty dataset.", "Check its filters and --data-dir."
        )


def _is_endless(part: Any) -> bool:
    if is_dataset(part):
        return bool(part.cardinality() == tf.data.INFINITE_CARDINALITY)
    return bool(pipeline_kind(part)) and part.num_batches is None


def _rows(start: int, array: Any) -> Any:
    return array[start : start + _SAMPLE]


def _text_as_tensor(array: Any) -> Any:
    """Convert NumPy's text, which Keras refuses."""
    is_text = isinstance(array, np.ndarray) and array.dtype.kind in "US"
    return tf.constant(array) if is_text else array


def _as_tuples(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _as_tuples(part) for key, part in batch.items()}
    return tuple(map(_as_tuples, batch)) if isinstance(batch, list | tuple) else batch


def _spec_of(*arrays: Any) -> tf.TensorSpec:
    """Return the form of a generator's output. A side varies if it does in these first batches."""
    tensors = [tf.convert_to_tensor(array) for array in arrays]
    sides = zip(*(tensor.shape[1:] for tensor in tensors), strict=True)
    shape = [None, *(side[0] if len(set(side)) == 1 else None for side in sides)]
    return tf.TensorSpec(shape, tensors[0].dtype)
