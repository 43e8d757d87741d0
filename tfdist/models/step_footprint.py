"""Trace a model's training step without running it, and read its footprint."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdist.models.held_memory import peak_moments
from tfdist.models.keras_internals import all_layers, calls_cudnn_on_gpus, supports_xla
from tfdist.models.traced_products import products
from tfdist.spec.footprint import Footprint

_PRIMES = (409, 419, 421, 431)

Tracer = Callable[[Any], tf.Graph]
"""A Tracer takes the TensorSpecs of a batch, and returns the graph of a step on it."""


def model_footprint(model: keras.Model, example: Any) -> Footprint:
    """Return the footprint under cross-entropy, and the compiled optimizer or else momentum.

    `example` holds a batch's tensors or their specs. The weights need no values.
    """
    weights = model.trainable_variables
    specs = [tf.TensorSpec(weight.shape, weight.dtype) for weight in weights]
    # The tuned kernels assign to batch norm's statistics, so these must be variables.
    rest = [(v, tf.Variable(tf.zeros(v.shape, v.dtype))) for v in model.non_trainable_variables]

    def step(trained: list[tf.Tensor], inputs: Any) -> Any:
        lent = [*zip(weights, trained, strict=True), *rest]
        with tf.GradientTape() as tape, keras.StatelessScope(lent, initialize_variables=False):
            tape.watch(trained)
            loss = sum(map(_cross_entropy, keras.tree.flatten(model(inputs, training=True))))
        gradients = tape.gradient(loss, trained) if tf.is_tensor(loss) else []
        return [tf.convert_to_tensor(one) for one in gradients if one is not None]

    def trace(batch: Any) -> tf.Graph:
        return tf.function(step, autograph=False).get_concrete_function(specs, batch).graph

    if optimizer := getattr(model, "optimizer", None):
        optimizer.build(weights)
        return step_footprint(trace, example, model, weights, optimizer.variables)
    found = step_footprint(trace, example, model, weights, weights)
    # It has the weights as one vector, the slices of that, and the gradients joined into another.
    return found.model_copy(update={"flat_copy_bytes": 3 * found.gradient_bytes})


def step_footprint(
    trace: Tracer,
    example: Any,
    model: keras.Model,
    trained: Iterable[Any],
    optimizer_state: Iterable[Any],
) -> Footprint:
    leaves = [leaf for leaf in tf.nest.flatten(example) if leaf is not None and leaf.shape.rank]
    sides = [side for one in (*leaves, *model.weights) for side in one.shape if side]
    batch = next((p for p in _PRIMES if all(side % p for side in sides)), _PRIMES[0])
    try:
        graph, fixed = trace(_with_batch(example, batch)), False
    except (ValueError, TypeError):  # The model was written for its own batch alone.
        batch = leaves[0].shape[0]
        graph, fixed = trace(_with_batch(example, batch)), True
    counted = list(products(graph))
    layers = all_layers(model)
    compiles = all(map(supports_xla, layers)) and not any(map(calls_cudnn_on_gpus, layers))
    return Footprint(
        flops=sum(product.flops for product in counted) / batch,
        products=sum(product.forward for product in counted),
        product_values=sum(product.values for product in counted if product.forward) / batch,
        weight_bytes=_bytes(model.weights),
        gradient_bytes=_bytes(trained),
        optimizer_bytes=_bytes(optimizer_state),
        input_bytes=sum(_bytes([leaf], first_axis=1) for leaf in leaves),
        held=peak_moments(graph, batch, xla=False, fixed=fixed),
        held_under_xla=peak_moments(graph, batch, xla=True, fixed=fixed) if compiles else None,
    )


def _with_batch(example: Any, batch: int) -> Any:
    def resized(leaf: Any) -> Any:
        if leaf is None or not leaf.shape.rank:
            return leaf
        spec = leaf if isinstance(leaf, tf.TypeSpec) else tf.type_spec_from_value(leaf)
        return type(spec)(shape=[batch, *leaf.shape[1:]], dtype=leaf.dtype)

    return tf.nest.map_structure(resized, example)


def _cross_entropy(output: Any) -> Any:
    if not (tf.is_tensor(output) and output.dtype.is_floating):
        return 0.0
    logits = tf.cast(output, tf.float32)
    if (logits.shape.rank or 0) < 2:
        return tf.reduce_sum(logits)
    labels = tf.zeros(tf.shape(logits)[:-1], tf.int32)
    return tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def _bytes(tensors: Iterable[Any], first_axis: int = 0) -> int:
    def size(tensor: Any) -> int:
        sides: Sequence[int | None] = tuple(tensor.shape)[first_axis:]
        return math.prod(side or 1 for side in sides) * int(tf.as_dtype(tensor.dtype).size)

    return sum(map(size, tensors))
