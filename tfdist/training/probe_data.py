"""Work out the form of the inputs and labels that the user's model is tried on, and a batch."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdist.data.user_feed import as_batch, generate_like
from tfdist.models.keras_internals import all_layers, is_called_on, loss_name
from tfdist.spec.model_probe import PROBE_BATCH, ModelProbe
from tfdist.spec.user_facts import Example, Field, Structure
from tfdist.training.user_loss import UserLoss
from tfdist.usercode.model_arguments import DEFAULT_SHAPE
from tfdist.util.errors import InputError


def inputs_of(model: keras.Model, given: Structure | None, name: str) -> Structure:
    """Return the form of the synthetic inputs that the model takes."""
    if not (tensors := getattr(model, "inputs", None)):
        return given or Structure.one(DEFAULT_SHAPE, "float32")
    if given and len(tensors) == 1 and len(tensors[0].shape) == 4:
        return given
    tables = [e for e in all_layers(model) if isinstance(e, keras.layers.Embedding)]
    structure = model.input if isinstance(model, keras.Function) else None
    named = structure if isinstance(structure, Mapping) else None

    def field(key: str, tensor: keras.KerasTensor) -> Field:
        if None in tensor.shape[1:] or tensor.dtype == "string":
            raise InputError(
                f"{name} takes {tensor.dtype} of shape {tensor.shape}, which cannot be generated.",
                "Give --input-shape for images, or else --dataset pkg.module:function.",
            )
        fed = [table for table in tables if is_called_on(table, tensor)]
        if fed or not keras.backend.is_float_dtype(tensor.dtype):
            values = min((table.input_dim for table in fed or tables), default=2)
            return Field(name=key, shape=tensor.shape[1:], dtype="int64", values=values)
        return Field(name=key, shape=tensor.shape[1:], dtype="float32")

    pairs = named.items() if named else [("", tensor) for tensor in tensors]
    fields = tuple(field(*pair) for pair in pairs)
    return Structure(kind="dict" if named else "list" if fields[1:] else "one", fields=fields)


def labels_of(probe: ModelProbe) -> Structure:
    data = probe.data
    if data and data.example:
        return data.example.labels
    return Structure.one((), "int64", data.classes if data else 2)


def labels_for(outputs: Any, loss: UserLoss | None, classes: int | None) -> Structure:
    """Return the form of the synthetic labels that suit these outputs and this loss."""
    fields = []
    for output_loss, _, _, output in (loss or UserLoss(None, None, ())).terms(None, outputs):
        shape, name = tuple(output.shape[1:]), loss_name(output_loss) if output_loss else "sparse"
        if shape == (1,) and output_loss and "binary" in name:
            fields.append(Field(shape=(), dtype="int64", values=2))
        elif shape and "sparse" in name and (shape[-1] > 1 or classes):
            fields.append(Field(shape=shape[:-1], dtype="int64", values=classes or shape[-1]))
        else:
            fields.append(Field(shape=shape, dtype="float32"))
    return Structure(kind="list" if fields[1:] else "one", fields=tuple(fields))


def is_images_and_classes(example: Example) -> bool:
    """Tell whether the usual synthetic data, which a model can learn, has this form."""
    inputs, (labels, *other_labels) = example.inputs.fields[0], example.labels.fields
    image = example.inputs.kind == "one" and len(inputs.shape) == 3 and not inputs.values
    return image and bool(labels.values) and not (labels.shape or other_labels)


def sample_batch(probe: ModelProbe, example: Example) -> tuple[Any, Any]:
    """Return a batch of inputs and labels to try the model on.

    Of the user's data it takes the rows with the extreme ids, which a small table would refuse.
    """
    data, arrays = probe.data, generate_like(example, PROBE_BATCH, "train")
    if data and data.example:
        stored = data.load_user_arrays("train")
        whole = [array.reshape(len(array), -1) for array in stored if array.dtype == np.int64]
        rows = [row for a in whole for row in (a.max(axis=1).argmax(), a.min(axis=1).argmin())]
        rows += [index % data.train_size for index in range(PROBE_BATCH - len(rows))]
        images, arrays = arrays[0], [array[rows] for array in stored]
        if probe.spec.needs_images:
            arrays[0] = np.resize(images, (len(rows), *images.shape[1:]))
    return as_batch(example, [tf.constant(array) for array in arrays])
