"""Write the files of a trained model, which only the chief does."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfdist.models.build import with_normalisation
from tfdist.models.plain_model import plain_model
from tfdist.spec.job import Job
from tfdist.util.files import atomic_write
from tfdist.worker.output_files import Writer


def output_writers(job: Job, model: keras.Model) -> dict[str, Writer]:
    def save_weights(path: Path) -> None:
        with atomic_write(path) as file:
            np.savez(file, **_by_path(model))

    def save_model(path: Path) -> None:
        # Keras writes only to a name that ends in .keras, and not atomically.
        with atomic_write(path) as file, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            made = Path(scratch) / "model.keras"
            _to_save(job, model).save(made)
            with made.open("rb") as source:
                shutil.copyfileobj(source, file)

    return {"save_weights": save_weights, "save_model": save_model}


def _by_path(model: keras.Model) -> dict[str, Any]:
    """Return the weights by path. A path that repeats, as a user's may, gets its position added."""
    arrays: dict[str, Any] = {}
    for index, weight in enumerate(model.weights):
        arrays[f"{weight.path}:{index}" if weight.path in arrays else weight.path] = weight.numpy()
    return arrays


def _to_save(job: Job, model: keras.Model) -> keras.Model:
    """Put the dataset's normalisation in front, since whoever loads the file cannot know it."""
    spec, data = job.spec, job.prepared
    if spec.has_user_model and spec.has_user_dataset:
        return model
    if data and data.as_written:  # It was trained behind its normalisation.
        _, normalise, inner = model.layers
        config = normalise.get_config()
        shape, std = model.input_shape[1:], np.sqrt(config["variance"])
        return with_normalisation(plain_model(inner), shape, config["mean"], std)
    model = model if spec.has_user_model else plain_model(model)
    return with_normalisation(model, job.input_shape, data.mean, data.std) if data else model
