"""Follow the tensors of a traced step from birth to last use, to find its peak of memory.

The step is traced once, at a batch that is a large prime. A side that this divides grows with the
batch, so one trace gives the peak at every batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.models.traced_products import BRANCHES, LOOPS, inner_graph, needed_ops, trips
from tfdist.spec.footprint import MAX_BATCH, Growth


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VIEWS = _names("Identity Reshape ExpandDims Squeeze StopGradient Bitcast EnsureShape Snapshot")
# These need no values, or give none of their own.
_FREE = _names("Shape ShapeN Size Rank ReadVariableOp Placeholder VarHandleOp NoOp")
_ELEMENTWISE = _names(
    "AddV2 Add AddN Sub Mul MulNoNan RealDiv DivNoNan Neg Abs Sign Square SquaredDifference Sqrt "
    "Rsqrt Exp Log Log1p Pow Erf Erfc Tanh Sigmoid Softplus Relu Relu6 LeakyRelu Elu Selu Maximum "
    "Minimum BiasAdd Select SelectV2 Reciprocal ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad "
    "TanhGrad SigmoidGrad SqrtGrad RsqrtGrad SoftplusGrad ClipByValue"
)
_IN_PLACE = _ELEMENTWISE | {"Softmax", "LogSoftmax", "FusedBatchNormV3"}
# XLA works these out inside whichever kernel reads them.
_FUSED = _ELEMENTWISE | _names(
    "Cast BroadcastTo Tile Fill ZerosLike OnesLike Greater GreaterEqual Less LessEqual Equal "
    "NotEqual LogicalAnd LogicalNot Pad Slice StridedSlice StridedSliceGrad OneHot"
)
_REDUCTIONS = _names("Sum Mean Max Min All Any BiasAddGrad")
# XLA takes local response norm apart, and keeps this many results of its size for the gradient.
_PARTS_OF_LRN = 4


@dataclass(eq=False)
class _Buffer:
    size: NDArray[np.float64]
    born: int
    last_used: int
    made_from: Sequence["_Buffer"] | None = None
    """While this is set, XLA has not stored the buffer, and reads these in its place."""
    may_reuse: Sequence["_Buffer"] = ()


Held = list[_Buffer]
"""A tensor keeps these buffers alive. A view has another's, and a weight has none."""


def peak_moments(graph: tf.Graph, batch: int, *, xla: bool, fixed: bool = False) -> list[Growth]:
    """Return what the step holds at each moment that is its peak at some batch.

    `fixed` says that `batch` is the model's own, so only a first side can stand for it.
    """
    timeline = _Timeline(batch, xla, fixed)
    for held in timeline.run(graph, []):
        timeline.store(held)
    levels = timeline.levels()
    batches = np.geomspace(1, MAX_BATCH, 49)
    peaks = (levels @ np.vander(batches, 3, increasing=True).T).argmax(axis=0)
    return [tuple(levels[moment].tolist()) for moment in sorted(set(peaks))]


class _Timeline:
    def __init__(self, batch: int, xla: bool, fixed: bool) -> None:
        self._batch, self._xla, self._fixed = batch, xla, fixed
        self._buffers: list[_Buffer] = []
        self._now = 0

    def run(self, graph: tf.Graph, arguments: Sequence[Held]) -> list[Held]:
        values = self._values(graph, arguments)
        return [values.get(tensor.name, []) for tensor in graph.outputs]

    def store(self, held: Held) -> None:
        """Note that a kernel reads these buffers now, for which they must be in memory."""
        for buffer in held:
            if buffer.made_from is not None:
                self._read(list(buffer.made_from))
                buffer.may_reuse, buffer.made_from, buffer.born = buffer.made_from, None, self._now
            buffer.last_used = self._now

    def levels(self) -> NDArray[np.float64]:
        """Return the bytes that are alive at each moment."""
        changes, taken = np.zeros((self._now + 2, 3)), set()
        for buffer in (one for one in self._buffers if one.made_from is None):
            spent = (
                old
                for old in buffer.may_reuse
                if old.last_used == buffer.born and old.made_from is None and old not in taken
            )
            reused = next((old for old in spent if np.array_equal(old.size, buffer.size)), None)
            taken.add(reused)
            changes[buffer.born + bool(reused)] += buffer.size
            changes[buffer.last_used + 1] -= buffer.size
        return changes.cumsum(axis=0)

    def _values(self, graph: tf.Graph, arguments: Sequence[Held]) -> dict[str, Held]:
        values = {tensor.name: held for tensor, held in zip(graph.inputs, arguments, strict=False)}
        for op in needed_ops(graph):
            if op.type not in _FREE:
                results = self._take(op, [values.get(tensor.name, []) for tensor in op.inputs])
                values.update(zip((tensor.name for tensor in op.outputs), results, strict=False))
        return values

    def _take(self, op: tf.Operation, inputs: list[Held]) -> list[Held]:
        if op.type in _VIEWS or op.type == "IdentityN":
            return inputs
        if (inner := inner_graph(op)) and op.type not in LOOPS:
            return self.run(inner, inputs[1:] if op.type in BRANCHES else inputs)
        self._now += 1
        read = [buffer for held in inputs for buffer in held]
        if inner:
            return self._loop(op, inner, inputs)
        if op.type.startswith("TensorList") and op.outputs[0].dtype == tf.variant:
            self.store(read)
            # A list that is made of a tensor holds a copy of it.
            copied = op.type == "TensorListFromTensor"
            return [[self._new(self._size(op.inputs[0]))] if copied else read]
        made = [self._new(self._size(tensor)) for tensor in op.outputs]
        if self._xla and op.type == "LRN":
            made[0].size *= _PARTS_OF_LRN
        if self._xla and op.type in _FUSED:
            made[0].made_from = self._stored(read)
        elif self._xla and op.type in _REDUCTIONS:
            self._read(read)
        else:
            self.store(read)
            for buffer in made[:1] if op.type in _IN_PLACE else ():
                buffer.may_reuse = read
        return [[buffer] for buffer in made]

    def _loop(self, op: tf.Operation, body: tf.Graph, inputs: list[Held]) -> list[Held]:
        """Count what a loop adds to its lists in each trip, which is kept for the backward pass."""
        values = self._values(body, inputs)
        writes = (one for one in needed_ops(body) if one.type.startswith("TensorList"))
        items = (one.inputs[-1] for one in writes if one.type.endswith(("PushBack", "SetItem")))
        outer = {buffer for held in inputs for buffer in held}
        sizes = {
            tuple(values.get(item.name, [])) or item.op.name: self._size(item)
            for item in items
            if not _is_constant(item)
        }
        kept = self._new(trips(op) * sum(sizes.values(), np.zeros(3)))
        self.store(list(outer))
        return [[kept] if tensor.dtype == tf.variant else [] for tensor in op.outputs]

    def _read(self, held: Held) -> None:
        for buffer in self._stored(held):
            buffer.last_used = self._now

    def _stored(self, held: Held) -> Held:
        """Return the buffers in memory from which these are worked out."""
        sources = (
            [one] if one.made_from is None else self._stored(list(one.made_from)) for one in held
        )
        return list(dict.fromkeys(buffer for some in sources for buffer in some))

    def _new(self, size: NDArray[np.float64]) -> _Buffer:
        self._buffers.append(buffer := _Buffer(size, self._now, self._now))
        return buffer

    def _size(self, tensor: tf.Tensor) -> NDArray[np.float64]:
        size = np.zeros(3)
        if tensor.dtype in (tf.resource, tf.variant, tf.string):
            return size
        if not tensor.shape.is_fully_defined():
            # An op's first result is taken to be as large as its largest input, and others empty.
            inputs = tensor.op.inputs if tensor.value_index == 0 else ()
            known = (self._size(one) for one in inputs if one.shape.is_fully_defined())
            return max(known, key=lambda one: tuple(one[::-1]), default=size)
        sides = tensor.shape.as_list()
        growing = sum(side % self._batch == 0 for side in sides[: 1 if self._fixed else None])
        degree = min(growing, 2)
        size[degree] = tensor.dtype.size * np.prod(sides, dtype=float) / self._batch**degree
        return size


def _is_constant(item: tf.Tensor) -> bool:
    """Say whether a loop's item is a weight, which every trip shares."""
    while item.op.type in _VIEWS:
        item = item.op.inputs[0]
    return bool(item.op.type in ("ReadVariableOp", "Const"))
