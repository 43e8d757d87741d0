"""Find out from a traced step what its tensors are computed from."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

_CALLS = ("Call", "If", "While", "PyFunc")


def _tensors(nest: Any) -> list[tf.Tensor]:
    flat = tf.nest.flatten(nest, expand_composites=True)
    return [leaf for leaf in flat if isinstance(leaf, tf.Tensor)]


def ancestors(
    tensors: Iterable[tf.Tensor], ends_at: Callable[[tf.Operation], bool]
) -> Iterator[tf.Operation]:
    """Yield the ops behind `tensors`, short of those at which the search ends."""
    waiting, seen = [tensor.op for tensor in tensors], set()
    while waiting:
        if (operation := waiting.pop()) not in seen and not ends_at(operation):
            seen.add(operation)
            yield operation
            waiting += (tensor.op for tensor in operation.inputs)


def may_differ_between_replicas(values: Any, common: Any) -> bool:
    """Tell whether `values` come from anything but variables, constants and what is `common`."""
    if tf.executing_eagerly():
        return True
    ends = {tensor.op for tensor in _tensors(common)}
    return any(
        (operation.type == "Placeholder" and operation.outputs[0].dtype != tf.resource)
        or "Random" in operation.type
        or operation.type.endswith(_CALLS)
        for operation in ancestors(_tensors(values), ends.__contains__)
    )


def assigned_handles(graph: tf.Graph) -> list[tf.Tensor]:
    """Return the handles of the variables that a function's own ops assign."""
    assigned = {
        operation.inputs[0].ref()
        for operation in graph.get_operations()
        if operation.type.startswith("Assign") and operation.type.endswith("VariableOp")
    }
    return [outer for outer, inner in graph.captures if inner.ref() in assigned]
