"""Keep a copy of each Keras variable on every local device, wherever the model was built."""

import weakref
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfdist.distribute.strategy import Strategy
from tfdist.training.fit import keras_fit_internals as internals
from tfdist.util.digests import digest
from tfdist.util.errors import InputError

# Variables travel in parcels, so that small ones share a round trip and memory stays bounded.
PARCEL_BYTES = 64 * 2**20


def is_metric_state(variable: keras.Variable) -> bool:
    return bool(getattr(variable, "synchronization", None) == "on_read")


class Copies:
    """The first copy is the variable that the user sees. The others follow it."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        self.store = strategy.store
        self._kept: dict[int, tf.Variable] = {}
        self._moved: dict[int, tuple[keras.Variable, tf.Variable]] = {}
        self._others: dict[int, Sequence[tf.Variable]] = {}
        self._firsts: dict[int, weakref.ref[tf.Variable]] = {}

    def first(self, variable: keras.Variable) -> tf.Variable:
        stored = internals.stored_variable(variable)
        if not isinstance(stored, tf.distribute.DistributedValues):
            return stored
        first, *others = self._strategy.local(stored)
        if is_metric_state(variable):
            # Each copy will hold the total, and tf.distribute would add them up at every read.
            internals.replace_stored_variable(variable, first)
            self._keep(first, others)
        return first

    def of(self, variable: keras.Variable) -> Sequence[tf.Variable]:
        first, stored = self.first(variable), internals.stored_variable(variable)
        if stored is not first:
            return self._strategy.local(stored)
        if id(first) not in self._others:
            self._keep(first, [_copy(first, on) for on in self._strategy.setup.devices[1:]])
        return (first, *self._others[id(first)])

    def kept(self, variable: keras.Variable) -> tf.Variable:
        """Return the copy that an update changes in a store with a device of its own."""
        first = self.first(variable)
        if id(variable) in self._moved:
            return first
        if id(first) not in self._kept:
            self._kept[id(first)] = kept = self.store.keep(first)
            self._firsts[id(kept)] = weakref.ref(first)
            weakref.finalize(first, self._forget_kept, id(first))
        return self._kept[id(first)]

    def move_to_store(self, variables: Sequence[keras.Variable]) -> None:
        """Let the user see the store's copies of variables that no replica fetches."""
        for variable in variables:
            if id(variable) not in self._moved:
                kept = self.kept(variable)
                self._moved[id(variable)] = variable, internals.stored_variable(variable)
                internals.replace_stored_variable(variable, kept)

    def move_back(self, variables: Sequence[keras.Variable]) -> None:
        """Undo `move_to_store`, since Keras alone needs all its variables on one device."""
        for variable in variables:
            if id(variable) in self._moved:
                kept = self.first(variable)
                internals.replace_stored_variable(*self._moved.pop(id(variable)))
                self.first(variable).assign(kept)

    def original(self, copy: tf.Variable) -> tf.Variable:
        """Return the first copy, if `copy` is one that was made here."""
        return self._firsts[id(copy)]() if id(copy) in self._firsts else copy

    def spread(self, variables: Sequence[keras.Variable]) -> None:
        """Give each variable's other local copies, if it has any yet, the value of its first."""
        for variable in variables if self._strategy.local_replicas > 1 else ():
            first, stored = self.first(variable), internals.stored_variable(variable)
            others = self._others.get(id(first)) or self._strategy.local(stored)[1:]
            for copy in others:
                copy.assign(first)
            if id(first) in self._kept:
                self._kept[id(first)].assign(first)

    def broadcast(self, variables: Sequence[keras.Variable]) -> None:
        """Give every copy on every worker the value of the chief's first."""
        strategy, firsts = self._strategy, list(map(self.first, variables))
        if strategy.workers > 1:
            self._check_alike(firsts)
            for parcel in _parcels(firsts):
                mine = b"" if strategy.rank else b"".join(v.numpy().tobytes() for v in parcel)
                message, offset = strategy.share(mine), 0
                for first in parcel if strategy.rank else ():
                    kind, count = first.dtype.as_numpy_dtype, first.shape.num_elements()
                    first.assign(np.frombuffer(message, kind, count, offset).reshape(first.shape))
                    offset += count * first.dtype.size
        self.spread(variables)

    def average(self, variables: Sequence[keras.Variable]) -> None:
        """Give every copy the mean over all replicas."""
        if not variables:
            return
        copies = [self.of(variable) for variable in variables]
        sums = [np.sum([c.numpy() for c in group], axis=0, dtype=np.float64) for group in copies]
        total = self._strategy.gather(np.concatenate(sums, axis=None)).sum(axis=0)
        means = np.split(total / self._strategy.replicas, np.cumsum([s.size for s in sums])[:-1])
        for group, mean in zip(copies, means, strict=True):
            for copy in group:
                copy.assign(mean.reshape(copy.shape).astype(copy.dtype.as_numpy_dtype))

    def _keep(self, first: tf.Variable, others: Sequence[tf.Variable]) -> None:
        self._others[id(first)] = others
        self._firsts.update({id(copy): weakref.ref(first) for copy in others})
        weakref.finalize(first, self._forget, id(first))

    def _forget(self, first: int) -> None:
        for copy in self._others.pop(first):
            del self._firsts[id(copy)]

    def _forget_kept(self, first: int) -> None:
        del self._firsts[id(self._kept.pop(first))]

    def _check_alike(self, variables: Sequence[tf.Variable]) -> None:
        shapes = [(variable.shape.as_list(), variable.dtype.name) for variable in variables]
        hashes = self._strategy.gather([int(digest(shapes, 12), 16)])
        if (hashes != hashes[0]).any():
            raise InputError(
                "the workers' models or optimizers have different variables.",
                "Build the same model on every worker, from the same data and vocabulary.",
            )


def _copy(variable: tf.Variable, device: str) -> tf.Variable:
    with tf.init_scope(), tf.device(device):
        return tf.Variable(tf.identity(variable), trainable=variable.trainable)


def _parcels(variables: Sequence[tf.Variable]) -> Iterator[list[tf.Variable]]:
    parcel, size = [], 0
    for variable in variables:
        parcel.append(variable)
        size += variable.shape.num_elements() * variable.dtype.size
        if size >= PARCEL_BYTES:
            yield parcel
            parcel, size = [], 0
    if parcel:
        yield parcel
