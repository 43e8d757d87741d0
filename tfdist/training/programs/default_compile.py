"""Compile what the user's model leaves open: an optimizer, a loss, and an accuracy."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdist.models.keras_internals import compile_arguments, compiled_loss
from tfdist.models.user_model import has_custom
from tfdist.spec.run_spec import RunSpec
from tfdist.training.programs.fit_optimizers import make_optimizer
from tfdist.training.try_model import GIVE_A_LOSS, gives_probabilities
from tfdist.training.user_loss import given_loss
from tfdist.usercode.importer import UserCode
from tfdist.util.errors import InputError

Sample = Callable[[], tuple[Any, Any]]
"""A Sample returns the inputs and labels of a batch. It is called only if they are needed."""


def complete(model: keras.Model, spec: RunSpec, user: UserCode, sample: Sample) -> list[str]:
    """Make the model ready for `fit`, and return a sentence for each part that tfdist supplied."""
    arguments = dict(compile_arguments(model)) if model.compiled else {}
    changes: dict[str, Any] = {}
    said = []
    own_step = has_custom(model, "train_step")
    # A compile() of the user's own may keep several optimizers under other names.
    if not (arguments.get("optimizer") or (model.compiled and has_custom(model, "compile"))):
        optimizer = make_optimizer(spec, learning_rate=spec.base_learning_rate)
        changes["optimizer"] = optimizer
        said.append(
            f"The model has no compiled optimizer, so tfdist's {spec.optimizer} trained it, "
            f"at a base rate of {spec.base_learning_rate:g}."
        )
    has_loss = bool(compiled_loss(model)) or own_step or has_custom(model, "compute_loss")
    lacks_metrics = not (arguments.get("metrics") or arguments.get("weighted_metrics") or own_step)
    wants_accuracy = lacks_metrics and (not model.compiled or spec.target_accuracy is not None)
    if spec.loss or not has_loss or wants_accuracy:
        inputs, labels = sample()
        with user.blamed(f"calling {spec.model}", "Make the model fit its data."):
            outputs = model(inputs, training=False)
            logits = not gives_probabilities(model, inputs, outputs)
        cross_entropy, accuracy = _for_classes(labels, outputs, logits=logits)
        if spec.loss:
            with user.blamed("the loss"):
                changes |= {
                    "loss": given_loss(spec.loss, user, logits=logits),
                    "loss_weights": None,
                }
            said += [f"--loss {spec.loss} replaced the compiled loss."] * has_loss
        elif not (has_loss or (model.losses and (model.compiled or labels is None))):
            if cross_entropy is None:
                raise InputError(
                    f"{spec.model} has no loss, and is not a classifier of these labels.",
                    GIVE_A_LOSS,
                )
            changes["loss"] = cross_entropy
            said.append("The model has no compiled loss, so it was trained with cross-entropy.")
        if wants_accuracy and accuracy:
            changes["metrics"] = [accuracy]
    if changes:
        keras.Model.compile(model, **arguments | changes)
    return said if spec.has_user_model else []


def _for_classes(
    labels: Any, outputs: Any, *, logits: bool
) -> tuple[keras.Loss, keras.Metric] | tuple[None, None]:
    """Return the cross-entropy and the accuracy that suit these labels, if they are classes."""
    if labels is None or tf.nest.is_nested(labels) or not tf.is_tensor(outputs):
        return None, None
    values, losses, metrics = np.asarray(labels), keras.losses, keras.metrics
    if values.dtype.kind not in "biuf" or values.min() < 0 or outputs.shape.rank < 2:
        return None, None
    *places, width = outputs.shape
    numbered = values.size == np.prod(places) and not (values % 1).any()
    if numbered and width == 1 and values.max() <= 1:
        accuracy = metrics.BinaryAccuracy("accuracy", threshold=0.0 if logits else 0.5)
        return losses.BinaryCrossentropy(logits), accuracy
    if numbered and width > 1:
        accuracy = metrics.SparseCategoricalAccuracy("accuracy")
        return losses.SparseCategoricalCrossentropy(logits), accuracy
    if width > 1 and values.shape == tuple(outputs.shape) and np.allclose(values.sum(axis=-1), 1):
        return losses.CategoricalCrossentropy(logits), metrics.CategoricalAccuracy("accuracy")
    return None, None
