"""Hold the weights that a step updates: as the model's own variables, or as one flat vector."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import accumulate, pairwise

import numpy as np
import tensorflow as tf

from tfdist.distribute.strategy import Strategy

_ALIGNED_FLOATS = 64  # cuBLAS takes buffers at multiples of 256 bytes.

Shape = tuple[int, ...]
Rule = Callable[[tf.Variable | tf.Tensor, tf.Tensor], tf.Tensor]
"""This computes a tensor from one of the model's weights and its gradient."""


class TrainedWeights(ABC):
    """TrainedWeights lays the weights and their gradients out. Build it in the strategy's scope."""

    compiled: bool
    """This says whether the layout is meant for stages that XLA compiles."""
    variables: Sequence[tf.Variable]
    """Each replica computes with these."""
    pack_shapes: Sequence[Shape]
    """These are the shapes of the tensors that go through the all-reduce."""

    def __init__(self, of_model: Sequence[tf.Variable]) -> None:
        self.of_model = of_model
        self._shapes: list[Shape] = [tuple(weight.shape) for weight in of_model]

    @abstractmethod
    def lent(self) -> AbstractContextManager[None]:
        """Return a context, for the gradient stage, in which the model has the latest weights."""

    @abstractmethod
    def pack(self, gradients: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Turn a gradient for each of the model's weights into what the all-reduce takes."""

    @abstractmethod
    def unpack(self, packs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Turn what the all-reduce gives into a gradient for each of `variables`."""

    @abstractmethod
    def by_tensor(
        self, rule: Rule, variables: Sequence[tf.Variable], gradients: Sequence[tf.Tensor]
    ) -> list[tf.Tensor]:
        """Apply `rule` to each of the model's weights, with both ends laid out as `variables`."""

    @abstractmethod
    def publish(self) -> None:
        """Bring the model's variables up to date. Call it between steps, before reading them."""

    @abstractmethod
    def adopt(self) -> None:
        """Go on from the model's variables. Call it after writing them, alike on all replicas."""

    @abstractmethod
    def split(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Turn an array for each of `variables` into one for each of the model's weights."""

    @abstractmethod
    def join(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Undo `split`."""


class SeparateWeights(TrainedWeights):
    """The model's variables are updated one by one, so each can be as soon as its sum arrives."""

    compiled = False

    def __init__(self, of_model: Sequence[tf.Variable]) -> None:
        super().__init__(of_model)
        self.variables, self.pack_shapes = of_model, self._shapes

    def lent(self) -> AbstractContextManager[None]:
        return nullcontext()

    def pack(self, gradients: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return list(gradients)

    def unpack(self, packs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return list(packs)

    def by_tensor(
        self, rule: Rule, variables: Sequence[tf.Variable], gradients: Sequence[tf.Tensor]
    ) -> list[tf.Tensor]:
        return [rule(*pair) for pair in zip(variables, gradients, strict=True)]

    def publish(self) -> None:
        """Do nothing, since the model's variables are the ones that are updated."""

    def adopt(self) -> None:
        """Do nothing, since the model's variables are the ones that are updated."""

    def split(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(arrays)

    def join(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(arrays)


class FlatWeights(TrainedWeights):
    """One vector holds all the weights, and the model's variables lag behind until `publish`.

    XLA launches a kernel for each variable that it writes, so only one variable can be updated in
    a few launches. Most slices of it cost nothing, since they fuse into the kernels that read them.
    """

    compiled = True

    def __init__(self, of_model: Sequence[tf.Variable], strategy: Strategy) -> None:
        super().__init__(of_model)
        self._strategy = strategy
        self._sizes = sizes = list(map(math.prod, self._shapes))
        self._flat = tf.Variable(tf.zeros(sum(sizes)), trainable=False)
        self.variables = [self._flat]

        # XLA hands cuBLAS a slice in place if its length is aligned, wherever it starts. So the
        # weights of such lengths come first, where their starts are aligned too.
        def unaligned(index: int) -> bool:
            return sizes[index] % _ALIGNED_FLOATS > 0

        indices = range(len(sizes))
        self._order = sorted(indices, key=unaligned)
        self._packs = [sorted(indices[p], key=unaligned) for p in pack_slices(strategy, sizes)]
        self.pack_shapes = [(sum(sizes[index] for index in pack),) for pack in self._packs]
        self._publish = tf.function(lambda: strategy.run(self._assign_model), autograph=False)

    @contextmanager
    def lent(self) -> Iterator[None]:
        # XLA turns assignments into data flow, and writes no variable that ends as it began.
        before = self._read_model()
        self._assign_model()
        yield
        # A layer may have changed its own weights, as SpectralNormalization does. If none has,
        # XLA reduces this to nothing.
        self._flat.assign(_joined(self._read_model(), self._order))
        self._write_model(before)

    def pack(self, gradients: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [_joined(gradients, pack) for pack in self._packs]

    def unpack(self, packs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        if len(packs) == 1:
            return list(packs)
        return [_joined(self._pieces(packs, self._packs), self._order)]

    def by_tensor(
        self, rule: Rule, variables: Sequence[tf.Variable], gradients: Sequence[tf.Tensor]
    ) -> list[tf.Tensor]:
        weights, parts = (self._pieces(flat, [self._order]) for flat in (variables, gradients))
        return [_joined(list(map(rule, weights, parts)), self._order)]

    def publish(self) -> None:
        self._publish()

    def adopt(self) -> None:
        (flat,) = self.join([self._strategy.local(weight)[0].numpy() for weight in self.of_model])
        for copy in self._strategy.local(self._flat):
            copy.assign(flat)

    def split(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        (flat,) = arrays
        ends = np.cumsum([self._sizes[index] for index in self._order])
        parts = dict(zip(self._order, np.split(flat, ends[:-1]), strict=True))
        return [parts[index].reshape(shape) for index, shape in enumerate(self._shapes)]

    def join(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.concatenate([arrays[index] for index in self._order], axis=None)]

    def _pieces(self, flats: Sequence[tf.Tensor], orders: Sequence[list[int]]) -> list[tf.Tensor]:
        """Cut vectors, which hold the weights that `orders` name, into the model's tensors."""
        parts: dict[int, tf.Tensor] = {}
        for flat, order in zip(flats, orders, strict=True):
            parts |= zip(order, tf.split(flat, [self._sizes[i] for i in order]), strict=True)
        return [tf.reshape(parts[index], shape) for index, shape in enumerate(self._shapes)]

    def _assign_model(self) -> None:
        self._write_model(self._pieces(self.variables, [self._order]))

    def _read_model(self) -> list[tf.Tensor]:
        read = tf.raw_ops.ReadVariableOp
        return [read(resource=weight.handle, dtype=weight.dtype) for weight in self.of_model]

    def _write_model(self, values: Sequence[tf.Tensor]) -> None:
        # A variable's own `assign` would combine the replicas' values if it has an aggregation.
        for weight, value in zip(self.of_model, values, strict=True):
            tf.raw_ops.AssignVariableOp(resource=weight.handle, value=value)


def pack_slices(strategy: Strategy, sizes: Sequence[int]) -> list[slice]:
    """Return which of the gradients with these sizes a compiled stage joins into each pack."""
    return [slice(*ends) for ends in pairwise(accumulate(strategy.pack_lengths(sizes), initial=0))]


def _joined(tensors: Sequence[tf.Tensor], order: Sequence[int]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensors[index], [-1]) for index in order], 0)
