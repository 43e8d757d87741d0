"""Try the user's model and loss on a few examples, so that mistakes show before workers start."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdist.models import user_model
from tfdist.models.build import build_model
from tfdist.models.keras_internals import (
    all_layers,
    calls_cudnn_on_gpus,
    check_keras,
    loss_name,
    supports_xla,
    was_saved_compiled,
)
from tfdist.models.traced_products import flops_per_example
from tfdist.spec.code_names import is_keras_file
from tfdist.spec.model_probe import PROBE_BATCH, ModelProbe
from tfdist.spec.options.recipe import POLICIES
from tfdist.spec.user_facts import Example, Scoring, Structure, UserModel, digest_of
from tfdist.training.fit.lineage import assigned_handles
from tfdist.training.objective import UserObjective, penalty
from tfdist.training.probe_data import (
    inputs_of,
    is_images_and_classes,
    labels_for,
    labels_of,
    sample_batch,
)
from tfdist.training.user_loss import UserLoss, find_loss
from tfdist.usercode.importer import UserCode
from tfdist.usercode.model_arguments import model_arguments
from tfdist.util.errors import InputError, NeedsFitError
from tfdist.util.gpus import find_gpus

GIVE_A_LOSS = "Compile it with a loss, or give --loss a name such as mse, or pkg.module:function."


def answer(request: str) -> str:
    """Answer planning: take a ModelProbe as JSON, and return a UserModel as JSON."""
    return try_out(ModelProbe.model_validate_json(request)).model_dump_json()


def try_out(probe: ModelProbe) -> UserModel:
    check_keras()
    spec, data, user = probe.spec, probe.data, UserCode(probe.code)
    keras.mixed_precision.set_global_policy(POLICIES[spec.precision])
    given, classes = model_arguments(probe, user)
    if spec.has_user_model:
        model = user_model.create(user, spec, given and given.shapes, classes, spec.seed)
        if probe.undecided and _is_compiled(probe, user, model):
            raise NeedsFitError(f"{spec.model} is compiled.")
        _check_obstacles(spec.model, model)
    else:
        assert given
        model = build_model(spec.model, given.fields[0].shape, classes or 1)
    inputs = given if data and given else inputs_of(model, given, spec.model)
    example = Example(inputs=inputs, labels=labels_of(probe))
    fits = f"Make the model and its loss fit inputs of {inputs}"
    with user.blamed(f"calling {spec.model}", f"{fits}."):
        if spec.device_type != "cpu":
            _excuse_from_cudnn(model)
        user_model.finish_building(model, inputs)
        batch, _ = sample_batch(probe, example)
        outputs = model(batch, training=False)
        probabilities = gives_probabilities(model, batch, outputs)
    _check_obstacles(spec.model, model)
    if not model.trainable_variables:
        raise InputError(
            f"{spec.model} cannot be trained: it has no trainable weights.",
            "Unfreeze some of its layers.",
        )
    with user.blamed("the loss"):
        loss = find_loss(model, spec.loss, user, logits=not probabilities)
    if data is None:
        example = Example(inputs=inputs, labels=labels_for(outputs, loss, classes))
        classes = example.labels.fields[0].values if example.labels.kind == "one" else 0
    scoring = _scoring(spec.model, example.labels, classes or 0, outputs, loss, probabilities)
    objective = UserObjective(loss=loss, scoring=scoring)
    with user.blamed(f"training {spec.model}", f"{fits} and labels of {example.labels}."):
        batch_and_labels = sample_batch(probe, example)
        gradients, graph = _take_a_step(probe, model, objective, *batch_and_labels)
    if spec.save_model:
        with user.blamed(f"saving {spec.model}", "Give it a get_config(), or use --save-weights."):
            keras.saving.serialize_keras_object(model)
    layers, modules = all_layers(model), user.modules()
    # The shapes catch some of what a function reads from elsewhere, such as a width in a file.
    shapes = [[type(layer).__name__ for layer in layers], [tuple(w.shape) for w in model.weights]]
    return UserModel(
        code=probe.code,
        modules=modules,
        fingerprint=digest_of([probe.code.digest, modules, shapes]),
        given_inputs=given,
        given_classes=model_arguments(probe, user)[1],
        example=example,
        generated=data is None and not (is_images_and_classes(example) and scoring),
        scoring=scoring,
        probabilities=probabilities,
        has_loss=loss is not None,
        policy=user_model.policy_of(model),
        compiles=all(map(supports_xla, layers)),
        compiles_on_gpus=not any(map(calls_cudnn_on_gpus, layers))
        # This takes seconds, and only GPUs use XLA unasked.
        and (not find_gpus().present or _xla_accepts(gradients, *batch_and_labels)),
        flops=flops_per_example(graph, PROBE_BATCH),
        compiled=_is_compiled(probe, user, model),
        assigns_weights=not set(map(id, assigned_handles(graph))).isdisjoint(
            id(weight.value.handle) for weight in model.trainable_variables
        ),
    )


def _excuse_from_cudnn(model: keras.Model) -> None:
    """Let layers that insist on cuDNN run without it, since the trial leaves the GPUs alone."""
    for layer in all_layers(model):
        if getattr(layer, "use_cudnn", None) is True:
            layer.use_cudnn = "auto"


def _xla_accepts(function: Callable[..., Any], *arguments: Any) -> bool:
    """Say whether XLA has every op of `function`. It is only translated, and not compiled."""
    compiled = tf.function(function, jit_compile=True, autograph=False)
    try:
        compiled.experimental_get_compiler_ir(*arguments)(stage="hlo_serialized")
    except (ValueError, tf.errors.OpError):
        return False
    return True


def _is_compiled(probe: ModelProbe, user: UserCode, model: keras.Model) -> bool:
    if is_keras_file(probe.spec.model):  # It was loaded without its optimizer.
        return was_saved_compiled(user.model_file)
    return bool(model.compiled)


def _check_obstacles(name: str, model: keras.Model) -> None:
    for cause in user_model.obstacles(model):
        raise NeedsFitError(
            f"the built-in trainer cannot train {name}: {cause}.", "Use --trainer fit."
        )


def gives_probabilities(model: keras.Model, batch: Any, outputs: Any) -> bool:
    if not tf.is_tensor(outputs):
        return False
    values = tf.cast(outputs, tf.float32).numpy()
    several = values.ndim > 1 and values.shape[-1] > 1
    if several and values.min() >= 0 and np.allclose(values.sum(axis=-1), 1, atol=0.02):
        return True
    # A sigmoid's values cannot tell, so look at the operation that makes them.
    last = tf.function(model, autograph=False).get_concrete_function(batch).outputs[0].op
    while last.type in ("Identity", "Cast", "Reshape", "Squeeze"):
        last = last.inputs[0].op
    return bool(last.type == "Sigmoid")


def _scoring(
    name: str,
    labels: Structure,
    classes: int,
    outputs: Any,
    loss: UserLoss | None,
    probabilities: bool,
) -> Scoring | None:
    """Return how to score the model's output, or None if it is not a classifier."""
    shape = labels.fields[0].shape
    flat = tf.is_tensor(outputs) and outputs.shape.rank == 2 and len(shape) < 2
    width = outputs.shape[1] if flat and classes else 0
    kind = loss_name(loss.objects[0]) if loss else ""
    binary = width == 1 and classes == 2 and shape in ((), (1,))
    if binary and (not loss or "binary" in kind):
        told = loss and loss.objects[0].get_config().get("from_logits") is False
        return Scoring(width=1, probabilities=probabilities or bool(told))
    if 1 < width < classes and (not loss or "categorical" in kind):
        raise InputError(
            f"{name} has {width} outputs, and the data has {classes} classes.",
            "Give its last layer a unit for each. A model function can take `classes`.",
        )
    if width >= max(classes, 2):
        return Scoring(width=width, probabilities=probabilities)
    if not loss:
        raise InputError(
            f"{name} has no loss, and is not a classifier of labels like {labels}.", GIVE_A_LOSS
        )
    return None


def _take_a_step(
    probe: ModelProbe, model: keras.Model, objective: UserObjective, inputs: Any, labels: Any
) -> tuple[Callable[..., Any], tf.Graph]:
    """Try all that training and validation will do. Return the gradients' function and graph."""

    def measure(inputs: Any, labels: Any, training: bool) -> tf.Tensor:
        outputs = model(inputs, training=training)
        objective.scores(labels, outputs)
        return tf.reduce_mean(objective.losses(labels, outputs, training=training)) + penalty(model)

    def gradients(inputs: Any, labels: Any) -> list[tf.Tensor | None]:
        with tf.GradientTape() as tape:
            loss = measure(inputs, labels, True)
        return list(tape.gradient(loss, [weight.value for weight in model.trainable_variables]))

    measure(inputs, labels, True)  # Run eagerly, an error comes with the user's line.
    traced = tf.function(gradients, autograph=False).get_concrete_function(inputs, labels)
    if all(gradient is None for gradient in traced.structured_outputs):
        raise InputError(
            f"the loss has no gradient for any weight of {probe.spec.model}.",
            "Compute it from the model's output, without argmax or rounding.",
        )
    if probe.spec.epochs:  # Validation ends on a smaller batch.
        any_batch = tf.nest.map_structure(
            lambda t: tf.TensorSpec((None, *t.shape[1:]), t.dtype), (inputs, labels)
        )
        tf.function(measure, autograph=False).get_concrete_function(*any_batch, False)
    return gradients, traced.graph
