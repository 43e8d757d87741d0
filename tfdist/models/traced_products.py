"""Count the matrix products and convolutions of a traced step, through its calls and loops."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import tensorflow as tf

from tfdist.data.tensorflow_internals import called_graph
from tfdist.util.errors import TfdistError

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")
BRANCHES = ("If", "StatelessIf")


class Product(NamedTuple):
    """A Product is one op, with its counts over all the times that it runs in a step."""

    flops: int
    values: int
    forward: bool


def flops_per_example(graph: tf.Graph | None, batch: int) -> float | None:
    """Count a step's operations, or return None. A graph that cannot be read can still train."""
    with suppress(TfdistError):
        if graph is not None:
            return sum(product.flops for product in products(graph)) / batch or None
    return None


def products(graph: tf.Graph, times: int = 1, forward: bool = True) -> Iterator[Product]:
    for op in needed_ops(graph):
        # The gradient of a call is a call of a function with this in its name.
        ahead = forward and "gradient_tape" not in op.name and "__backward_" not in _callee(op)
        if inner := inner_graph(op):
            yield from products(inner, times * trips(op), ahead)
        elif macs := _macs(op):
            yield Product(2 * macs * times, _count(op.outputs[0]) * times, ahead)


def inner_graph(op: tf.Operation) -> tf.Graph | None:
    """Return the function that an op calls, its loop's body, or its longer branch."""
    if op.type in BRANCHES:
        both = (called_graph(op, name) for name in ("then_branch", "else_branch"))
        return max(both, key=lambda graph: len(graph.get_operations()))
    if op.type in CALLS or op.type in LOOPS:
        return called_graph(op, "f" if op.type in CALLS else "body")
    return None


def trips(op: tf.Operation) -> int:
    """Return how often an op runs its inner graph. A loop of unknown length counts once."""
    if op.type not in LOOPS:
        return 1
    if (most := tf.get_static_value(op.inputs[1])) is not None and most > 0:
        return int(most)
    sources = [tensor.op for tensor in op.inputs]
    # A gradient's loop starts from the count of the loop that it undoes.
    if len(sources) > 2 and sources[2].type in LOOPS:
        return trips(sources[2])
    lists = (one.inputs[0] for one in sources if one.type == "TensorListFromTensor")
    return max((_sides(tensor)[0] for tensor in lists), default=1)


def needed_ops(graph: tf.Graph) -> list[tf.Operation]:
    """Return the ops in order, without those whose results nothing uses."""
    needed = {tensor.op for tensor in graph.outputs}
    for op in reversed(graph.get_operations()):
        if op in needed or not op.outputs or op.type == "StatefulPartitionedCall":
            needed.update([op], (tensor.op for tensor in op.inputs))
    return [op for op in graph.get_operations() if op in needed]


def _callee(op: tf.Operation) -> str:
    return str(op.get_attr("f").name) if op.type in CALLS else ""


def _count(tensor: tf.Tensor) -> int:
    return math.prod(_sides(tensor))


def _sides(tensor: tf.Tensor) -> list[int]:
    return [side or 1 for side in tensor.shape.as_list()] if tensor.shape.rank else [1]


def _macs(op: tf.Operation) -> int:
    kind, inputs = op.type, list(op.inputs)
    if kind == "MatMul" or kind.startswith("BatchMatMul"):
        flipped = op.get_attr("transpose_a" if kind == "MatMul" else "adj_x")
        return _count(op.outputs[0]) * [1, *_sides(inputs[0])][-2 if flipped else -1]
    if kind == "Einsum" and len(inputs) == 2:
        return _count(op.outputs[0]) * _summed_over(op)
    if kind.startswith(("Conv2D", "Conv3D", "DepthwiseConv2dNative")) or kind == "Conv":
        kernel = op.outputs[0] if "Filter" in kind else inputs[1]
        result = inputs[2] if "Backprop" in kind else op.outputs[0]
        sides = _sides(kernel)
        return _count(result) * math.prod(sides[: -2 if "Depthwise" in kind else -1])
    if kind.startswith("CudnnRNN") and "Params" not in kind and "Canonical" not in kind:
        weights = _count(inputs[3]) * (2 if "Backprop" in kind else 1)
        return math.prod(_sides(inputs[0])[:2]) * weights
    return 0


def _summed_over(op: tf.Operation) -> int:
    operands, _, result = op.get_attr("equation").decode().partition("->")
    sizes: dict[str, int] = {}
    for labels, tensor in zip(operands.split(","), op.inputs, strict=True):
        before, _, after = labels.partition("...")
        sides = _sides(tensor)
        sizes |= dict(zip(before, sides, strict=False))
        sizes |= dict(zip(after[::-1], sides[::-1], strict=False))
    return math.prod(size for label, size in sizes.items() if label not in result)
