"""Count the layers of the user's model by watching one example go through it.

It may be nested or subclassed, or call a layer twice, so there may be no graph to walk. It is
built with the arguments that a run would give it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tfdist.models import user_model
from tfdist.models.dissect import Shape, count_call
from tfdist.models.keras_internals import check_keras, child_layers
from tfdist.models.step_footprint import model_footprint
from tfdist.spec.anatomy import FLOAT_BYTES, Anatomy, LayerFacts, Subject
from tfdist.spec.code_names import is_function
from tfdist.spec.footprint import Footprint
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.options.recipe import POLICIES
from tfdist.spec.run_spec import make_spec
from tfdist.spec.user_facts import Structure
from tfdist.usercode.importer import UserCode
from tfdist.usercode.locate import locate
from tfdist.usercode.model_arguments import DEFAULT_SHAPE, model_arguments
from tfdist.util.errors import InputError


def answer(request: str) -> str:
    """Answer `tfdist inspect`: take a Subject as JSON, and return its Anatomy as JSON."""
    return dissect_user_model(Subject.model_validate_json(request)).model_dump_json()


def dissect_user_model(subject: Subject) -> Anatomy:
    check_keras()
    name, code = subject.name, locate([subject.name], subject.code_dir)
    user, spec = (
        UserCode(code),
        make_spec({"model": name, "classes": subject.classes, "precision": subject.precision}),
    )
    keras.mixed_precision.set_global_policy(POLICIES[spec.precision])
    if subject.classes and not (is_function(name) and user.takes(name, "classes")):
        raise InputError(f"{name} takes no number of classes.", "Leave out --classes.")
    given, classes = model_arguments(ModelProbe(spec=spec, code=code, data=subject.data), user)
    if subject.input_shape:
        given = Structure.one(subject.input_shape, "float32")
    model = user_model.create(user, spec, given and given.shapes, classes, spec.seed)
    example = _example(model, subject, given)
    shapes = [shape[1:] for shape in _shapes(example)]
    fix = "Give --input-shape, the shape of one example, or the --dataset that it trains on."
    with user.blamed(f"calling {name} on {', '.join(map(str, shapes))}", fix):
        model(example, training=False)  # This builds it, which may call layers too.
        footprint = None
        # A model that works on NumPy's arrays runs, but has no graph.
        with suppress(Exception):
            footprint = model_footprint(model, example)
        facts = _watch(model, example)
    found = {"input_shape": shapes[0] if len(shapes) == 1 else None, "classes": classes}
    return Anatomy(
        subject=subject.model_copy(update=found),
        input_shapes=shapes,
        layers=facts,
        footprint=footprint or _of_layers(facts, shapes),
    )


def _of_layers(facts: list[LayerFacts], shapes: list[Shape]) -> Footprint:
    """Take a step to hold each layer's output, and twice the largest in the backward pass."""
    outputs, products = [one.activations for one in facts], [one for one in facts if one.macs]
    trained = FLOAT_BYTES * sum(one.trainable_parameters for one in facts)
    return Footprint(
        flops=6 * sum(one.macs for one in products),
        products=len(products),
        product_values=sum(one.activations for one in products),
        weight_bytes=FLOAT_BYTES * sum(one.parameters for one in facts),
        gradient_bytes=trained,
        optimizer_bytes=trained,
        input_bytes=FLOAT_BYTES * sum(map(math.prod, shapes)),
        held=[(trained, FLOAT_BYTES * (sum(outputs) + 2 * max(outputs)), 0)],
        held_under_xla=None,
        traced=False,
    )


def _example(model: keras.Model, subject: Subject, given: Structure | None) -> Any:
    """Return a batch of one example of zeros, arranged as the model takes it."""
    name, shape, tensors = subject.name, subject.input_shape, getattr(model, "inputs", None)
    if subject.data or not tensors:
        inputs = given or Structure.one(DEFAULT_SHAPE, "float32")
        # A run turns bytes into fractions.
        return inputs.map(lambda f: tf.zeros((1, *f.shape), f.dtype.replace("uint8", "float32")))
    if shape and len(tensors) > 1:
        raise InputError(f"{name} has {len(tensors)} inputs.", "Leave out --input-shape.")

    def zeros(tensor: keras.KerasTensor) -> tf.Tensor:
        if None in (sides := shape or tensor.shape[1:]):
            raise InputError(
                f"{name} takes examples of shape {sides}, and its counts depend on their size.",
                "Give --input-shape, or the --dataset that it trains on.",
            )
        return tf.zeros((1, *sides), tensor.dtype)

    structure = model.input if isinstance(model, keras.Function) else tensors[0]
    return keras.tree.map_structure(zeros, structure)


def _watch(model: keras.Model, example: Any) -> list[LayerFacts]:
    """Return a row for each call of a layer. Each weight is counted where it is first used."""
    uncounted = {id(weight): weight for weight in model.weights}
    facts: list[LayerFacts] = []

    def watched(layer: layers.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        def record(*arguments: Any, **named: Any) -> Any:
            outputs = call(*arguments, **named)
            weights = [uncounted.pop(id(w)) for w in layer.weights if id(w) in uncounted]
            facts.append(count_call(layer, weights, _shapes((arguments, named)), _shapes(outputs)))
            return outputs

        return record

    for layer in {id(layer): layer for layer in _smallest_layers(model)}.values():
        layer.call = watched(layer, layer.call)
    model(example, training=False)
    if uncounted:  # A layer holds these beside its inner layers.
        rest = count_call(model, list(uncounted.values()), [], [])
        facts.insert(0, rest.model_copy(update={"name": "other weights"}))
    return facts


def _smallest_layers(layer: layers.Layer) -> Iterator[layers.Layer]:
    inner = child_layers(layer)
    # These two call their inner layer once for each step.
    if not inner or isinstance(layer, layers.RNN | layers.TimeDistributed):
        yield layer
        return
    for one in inner:
        yield from _smallest_layers(one)


def _shapes(values: Any) -> list[Shape]:
    return [tuple(value.shape) for value in keras.tree.flatten(values) if tf.is_tensor(value)]
