"""Build or load the user's model, and make it fit to be replicated."""

import zipfile
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tfdist.models import keras_internals
from tfdist.models.custom_layers import replica_offset
from tfdist.models.keras_internals import all_layers, direct_weights
from tfdist.spec.code_names import is_keras_file
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.user_facts import Structure
from tfdist.usercode.importer import MODEL_WANTS, UserCode
from tfdist.util.errors import InfeasibleError, InputError

_LOAD_IT_YOURSELF = (
    "If it has layers, lambdas or a loss of your own, give --model a function that imports them "
    "and returns keras.saving.load_model(...)."
)
# This is far from the steps of a generator's state, so that no replica repeats another's draws.
_REPLICA_STRIDE = 1_000_003


def create(
    user: UserCode, spec: RunSpec, input_shape: Any, classes: int | None, seed: int
) -> keras.Model:
    """Call the user's model function, or load their .keras file.

    A function's model starts as in a script that calls `keras.utils.set_random_seed(seed)` first.
    """
    if is_keras_file(spec.model):
        return _load(user, spec)
    if isinstance(user.get(spec.model), keras.Model):
        raise InputError(f"{spec.model} is a model.", "Name a function that builds and returns it.")
    keras.utils.set_random_seed(seed)
    model = user.call(spec.model, {"input_shape": input_shape, "classes": classes}, MODEL_WANTS)
    if any(kind.__module__.startswith("torch.nn") for kind in type(model).__mro__):
        raise InfeasibleError(
            f"{spec.model} is a PyTorch module, which TensorFlow cannot run.",
            "Train it with --strategy ddp or horovod-torch.",
        )
    if not isinstance(model, keras.Model):
        raise InputError(
            f"{spec.model} returned {type(model).__name__}, not a Keras model.",
            "End it with `return model`, where that is a keras.Model of Keras 3.",
        )
    return model


def _load(user: UserCode, spec: RunSpec) -> keras.Model:
    if not zipfile.is_zipfile(user.model_file):
        raise InputError(
            f"{spec.model} is cut short, or is not in Keras 3's format.",
            "Save it again with Keras 3's model.save().",
        )
    with user.blamed(f"loading {spec.model}", _LOAD_IT_YOURSELF):
        if spec.uses_fit:
            return keras.saving.load_model(user.model_file, safe_mode=True)
        # Compiling here would bring the optimizer's state onto every device.
        model = keras.saving.load_model(user.model_file, compile=False, safe_mode=True)
        if not spec.loss and (loss := keras_internals.saved_loss(user.model_file)):
            model.compile(optimizer=None, **keras.saving.deserialize_keras_object(loss))
    return model


def finish_building(model: keras.Model, inputs: Structure) -> None:
    """Call a model that is not functional once, since only then does it make its weights."""
    if not isinstance(model, keras.Function):
        kinds = {"uint8": "float32"}
        model(inputs.map(lambda f: tf.zeros((2, *f.shape), kinds.get(f.dtype, f.dtype))))


def policy_of(model: keras.Model) -> str:
    """Return the dtype policy that the model's layers really have, whatever was asked for."""
    # Containers are left out, since they take the global policy even when loaded from a file.
    names = {layer.dtype_policy.name for layer in all_layers(model) if direct_weights(layer)}
    return max((name for name in names if name.startswith("mixed_")), default="float32")


def separate_draws(model: keras.Model, rank: int, seed: int) -> None:
    """Give each replica different dropout masks and noise, from state that all of them share."""
    # Unseeded keras.random calls use this one. As a part of the model, checkpoints hold it too.
    unseeded = keras.random.SeedGenerator(seed, name="unseeded")
    keras_internals.use_for_unseeded_draws(model, unseeded)
    keras_internals.transform_seeds(
        model, lambda drawn: drawn + replica_offset(rank, drawn.dtype) * _REPLICA_STRIDE
    )
    tf.random.set_seed(seed + rank * _REPLICA_STRIDE)


def obstacles(model: keras.Model) -> Iterator[str]:
    """Yield what the built-in step would silently train otherwise than Keras."""
    for method in ("train_step", "compute_loss"):
        if has_custom(model, method):
            yield f"it has its own {method}, which tfdist's step would not call"
    for weight in model.trainable_variables:
        if weight.constraint:
            yield f"{weight.path} has a constraint, which is not applied"
        if weight.dtype != "float32":
            yield f"{weight.path} is {weight.dtype}, and not float32"
    for layer in all_layers(model):
        if layer.activity_regularizer and keras_internals.IS_KERAS_3_13:
            yield f"{layer.name} has an activity regularizer, which this Keras sums over the batch"
        if getattr(layer, "stateful", False):
            yield f"{layer.name} is stateful, and batches are shuffled"
        if getattr(layer, "synchronized", False):
            yield f"{layer.name} is synchronized, which would do nothing under Horovod"


def has_custom(model: keras.Model, method: str) -> bool:
    return not getattr(type(model), method).__module__.startswith("keras.")
