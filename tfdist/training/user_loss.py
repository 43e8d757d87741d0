"""Find and compute the user's loss: the compiled model's, or the one that --loss names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdist.models.keras_internals import compiled_loss, output_names, wrap_loss
from tfdist.spec.code_names import is_function
from tfdist.usercode.importer import UserCode
from tfdist.util.errors import InputError, suggest


class UserLoss:
    """A UserLoss computes a batch's mean loss as Keras does, summed over the model's outputs."""

    def __init__(self, losses: Any, weights: Any, names: Sequence[str]) -> None:
        self._losses = keras.tree.map_structure(_as_object, losses)
        self._weights = weights
        self._names = list(names)

    def __call__(self, labels: Any, outputs: Any) -> tf.Tensor:
        terms = [
            weight * tf.cast(tf.reduce_mean(loss(label, output)), tf.float32)
            for loss, weight, label, output in self.terms(labels, outputs)
            if loss is not None
        ]
        return tf.add_n(terms)

    @property
    def objects(self) -> list[keras.Loss]:
        return [loss for loss in keras.tree.flatten(self._losses) if loss is not None]

    def terms(self, labels: Any, outputs: Any) -> list[tuple[Any, float, Any, tf.Tensor]]:
        """Return the loss, weight, labels and tensor of each output."""
        named = isinstance(outputs, Mapping)
        tensors = [outputs[key] for key in sorted(outputs)] if named else tf.nest.flatten(outputs)
        names = sorted(outputs) if named else self._names or [""] * len(tensors)
        weights = [
            1.0 if w is None else w for w in _by_output(self._weights, names, "loss weights")
        ]
        losses = _by_output(self._losses, names, "losses")
        return list(zip(losses, weights, _by_output(labels, names, "labels"), tensors, strict=True))


def find_loss(
    model: keras.Model, name: str | None, user: UserCode, *, logits: bool
) -> UserLoss | None:
    """Return the loss that `name` gives, or else the compiled model's, or else None.

    `logits` says whether the model gives logits, which a named cross-entropy has to be told.
    """
    names = output_names(model)
    given = (given_loss(name, user, logits=logits), None) if name else compiled_loss(model)
    found = UserLoss(given[0], given[1], names) if given else None
    for loss in found.objects if found else ():
        if loss.reduction in ("sum", "none", None):
            raise InputError(
                f"the loss {loss.name} has reduction={loss.reduction!r}, so its size would change "
                "with the batch on each device.",
                "Use the default reduction, which is the mean.",
            )
    return found


def given_loss(name: str, user: UserCode, *, logits: bool) -> Any:
    """Return what --loss names, as compile() takes it."""
    loss = user.get(name) if is_function(name) else _named(name, logits)
    return loss() if inspect.isclass(loss) else loss


def _named(name: str, logits: bool) -> Any:
    known = {key.lower(): key for key in dir(keras.losses) if not key.startswith("_")}
    try:
        loss = keras.losses.get(known.get(name.lower(), name))
    except ValueError:
        raise InputError(f"Keras has no loss named {name!r}.", suggest(name, known)) from None
    if isinstance(loss, keras.Loss):
        told = "from_logits" in loss.get_config()
        return type(loss)(from_logits=logits) if told else loss
    told = "from_logits" in inspect.signature(loss).parameters
    return wrap_loss(loss, from_logits=logits) if told else loss


def _as_object(loss: str | Callable[..., Any] | None) -> keras.Loss | None:
    if loss is None:
        return None
    found: Any = keras.losses.get(loss) if isinstance(loss, str) else loss
    if inspect.isclass(found):
        found = found()
    return found if isinstance(found, keras.Loss) else wrap_loss(found)


def _by_output(values: Any, names: Sequence[str], what: str) -> list[Any]:
    if isinstance(values, Mapping):
        if values.keys() <= set(names):
            return [values.get(name) for name in names]
        given = ", ".join(values)
    elif isinstance(values, list | tuple):
        if len(values) == len(names):
            return list(values)
        given = f"{len(values)} in number"
    else:
        return [values] * len(names)
    raise InputError(
        f"the {what} are {given}, and the model has {len(names)} outputs: {', '.join(names)}.",
        "Give one for each output, in order or by its name.",
    )
