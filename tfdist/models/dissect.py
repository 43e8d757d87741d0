"""Count what each layer of a real Keras model holds and does."""

import math
from dataclasses import dataclass
from pkgutil import resolve_name

import keras
from keras import layers

from tfdist.models.build import build_model
from tfdist.spec.anatomy import Anatomy, LayerFacts, Subject
from tfdist.spec.models import BLOCKS


@dataclass(frozen=True)
class _Reach:
    """A _Reach holds, for one axis, the input pixels that a unit sees and the gap to the next."""

    field: int = 1
    jump: int = 1

    def through(self, window: int, stride: int) -> "_Reach":
        return _Reach(self.field + (window - 1) * self.jump, self.jump * stride)


def dissect(subject: Subject) -> Anatomy:
    """Count the layers of a built-in model or block. This resets Keras's global state.

    Weights get shapes and no values, so any size is quick.
    """
    assert subject.input_shape
    try:
        with keras.StatelessScope(initialize_variables=False):
            if subject.classes:
                model = build_model(subject.name, subject.input_shape, subject.classes)
            else:
                x = keras.Input(subject.input_shape)
                model = keras.Model(
                    x, resolve_name(BLOCKS[subject.name].builder)(x, subject.numbers)
                )
        return Anatomy(
            subject=subject, input_shapes=[subject.input_shape], layers=layer_facts(model)
        )
    finally:
        # Otherwise the next model would fill those weights.
        keras.utils.clear_session(free_memory=False)


def layer_facts(model: keras.Model) -> list[LayerFacts]:
    reaches = {id(model.inputs[0]): [_Reach(), _Reach()]}
    facts = []
    for layer in model.layers:
        if isinstance(layer, layers.InputLayer) or _only_casts(layer):
            continue
        branches = [reaches[id(tensor)] for tensor in keras.tree.flatten(layer.input)]
        reach = reaches[id(layer.output)] = [
            max(axis, key=lambda one: one.field).through(*window)
            for axis, window in zip(zip(*branches, strict=True), _windows(layer), strict=True)
        ]
        shape = layer.output.shape[1:]
        kernel = getattr(layer, "kernel", None)
        facts.append(
            LayerFacts(
                name=layer.name,
                type=type(layer).__name__,
                output_shape=shape,
                activations=0 if isinstance(layer, layers.Flatten) else math.prod(shape),
                parameters=_count(layer.weights),
                trainable_parameters=_count(layer.trainable_weights),
                parameters_without_biases=_count([w for w in layer.weights if w.name != "bias"]),
                # Each weight of a kernel is used once at every position of the output.
                macs=0 if kernel is None else _count([kernel]) * math.prod(shape[:-1]),
                receptive_field=max(one.field for one in reach),
            )
        )
    return facts


def answer(request: str) -> str:
    """Answer `tfdist inspect`: take a Subject as JSON, and return its Anatomy as JSON."""
    return dissect(Subject.model_validate_json(request)).model_dump_json()


def _only_casts(layer: layers.Layer) -> bool:
    return isinstance(layer, layers.Activation) and layer.name == "logits"


def _count(weights: list[keras.Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)


def _windows(layer: layers.Layer) -> list[tuple[int, int]]:
    """Return the layer's window and stride, first down and then across."""
    if isinstance(
        layer, layers.Flatten | layers.GlobalAveragePooling2D | layers.GlobalMaxPooling2D
    ):
        return [(side, 1) for side in layer.input.shape[1:3]]
    sizes = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", (1, 1))
    dilations, strides = (getattr(layer, name, (1, 1)) for name in ("dilation_rate", "strides"))
    return [
        ((size - 1) * dilation + 1, stride)
        for size, dilation, stride in zip(sizes, dilations, strides, strict=True)
    ]
