"""Count what each layer of a real Keras model holds and does."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name

import keras
import tensorflow as tf
from keras import layers

from tfdist.models.build import build_model
from tfdist.models.step_footprint import model_footprint
from tfdist.spec.anatomy import Anatomy, LayerFacts, Subject
from tfdist.spec.models import BLOCKS
from tfdist.spec.options.recipe import POLICIES

_RECURRENT = (layers.SimpleRNN, layers.LSTM, layers.GRU)
_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
_DIRECT = (
    *(layers.Dense, layers.Conv1D, layers.Conv2D, layers.Conv3D),
    *(layers.DepthwiseConv1D, layers.DepthwiseConv2D),
    *(layers.SeparableConv1D, layers.SeparableConv2D),
)

Shape = tuple[int, ...]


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
        keras.mixed_precision.set_global_policy(POLICIES[subject.precision])
        with keras.StatelessScope(initialize_variables=False):
            if subject.classes:
                model = build_model(
                    subject.name, subject.input_shape, subject.classes, kernels=subject.kernels
                )
            else:
                x = keras.Input(subject.input_shape)
                model = keras.Model(
                    x, resolve_name(BLOCKS[subject.name].builder)(x, subject.numbers)
                )
        return Anatomy(
            subject=subject,
            input_shapes=[subject.input_shape],
            layers=layer_facts(model),
            footprint=model_footprint(model, tf.TensorSpec((1, *subject.input_shape))),
        )
    finally:
        # Otherwise the next model would fill those weights.
        keras.utils.clear_session(free_memory=False)


def training_flops(model: keras.Model) -> int:
    """Count a built-in model's operations for one example, without tracing it.

    Each product has one gradient for its weights, and one for its input unless that is the image.
    """
    macs = [facts.macs for facts in layer_facts(model) if facts.macs]
    return 6 * sum(macs) - 2 * macs[0]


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
        inputs = [(1, *tensor.shape[1:]) for tensor in keras.tree.flatten(layer.input)]
        outputs, field = [(1, *layer.output.shape[1:])], max(one.field for one in reach)
        facts.append(count_call(layer, layer.weights, inputs, outputs, receptive_field=field))
    return facts


def count_call(
    layer: layers.Layer,
    weights: Sequence[keras.Variable],
    inputs: Sequence[Shape],
    outputs: Sequence[Shape],
    receptive_field: int | None = None,
) -> LayerFacts:
    """Count one call of a layer. The shapes are those of a batch of one example."""
    return LayerFacts(
        name=layer.name,
        type=type(layer).__name__,
        output_shape=outputs[0][1:] if outputs else (),
        activations=0 if isinstance(layer, layers.Flatten) else sum(map(math.prod, outputs)),
        parameters=_count(weights),
        trainable_parameters=_count(weight for weight in weights if weight.trainable),
        parameters_without_biases=_count(weight for weight in weights if weight.name != "bias"),
        macs=_macs(layer, inputs[0], outputs[0]) if inputs and outputs else 0,
        receptive_field=receptive_field,
    )


def _macs(layer: layers.Layer, taken: Shape, given: Shape) -> int:
    """Count multiply-adds: the weights of the layer's kernels, times the positions of their use."""
    layer = layer.layer if isinstance(layer, layers.TimeDistributed) else layer
    channels = 1 if getattr(layer, "data_format", None) == "channels_first" else -1
    if isinstance(layer, _DIRECT):
        positions = math.prod(given) // given[channels]
    elif isinstance(layer, _TRANSPOSED + _RECURRENT):
        positions = math.prod(taken) // taken[channels]
    elif isinstance(layer, layers.EinsumDense):
        kernel_axes, _, output_axes = layer.equation.partition(",")[2].partition("->")
        sides = zip(kernel_axes, layer.kernel.shape, strict=True)
        units = math.prod(side for axis, side in sides if axis in output_axes)
        positions = math.prod(given) // units
    else:
        return 0
    return positions * _count(weight for weight in layer.weights if weight.name.endswith("kernel"))


def answer(request: str) -> str:
    """Answer `tfdist inspect`: take a Subject as JSON, and return its Anatomy as JSON."""
    return dissect(Subject.model_validate_json(request)).model_dump_json()


def _only_casts(layer: layers.Layer) -> bool:
    return isinstance(layer, layers.Activation) and layer.name == "logits"


def _count(weights: Iterable[keras.Variable]) -> int:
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
