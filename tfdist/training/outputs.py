"""Write the files of a trained model, which only the chief does."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfdist.models.plain_model import plain_model
from tfdist.spec.job import Job
from tfdist.util.files import atomic_write


def save_outputs(job: Job, model: keras.Model) -> None:
    if path := job.spec.save_weights:
        with atomic_write(path) as file:
            np.savez(file, **_by_path(model))
    if path := job.spec.save_model:
        # Keras writes only to a name that ends in .keras, and not atomically.
        with atomic_write(path) as file, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            made = Path(scratch) / "model.keras"
            _from_pixels(job, model if job.spec.has_user_model else plain_model(model)).save(made)
            with made.open("rb") as source:
                shutil.copyfileobj(source, file)


def _by_path(model: keras.Model) -> dict[str, Any]:
    """Return the weights by path. A path that repeats, as a user's may, gets its position added."""
    arrays: dict[str, Any] = {}
    for index, weight in enumerate(model.weights):
        arrays[f"{weight.path}:{index}" if weight.path in arrays else weight.path] = weight.numpy()
    return arrays


def _from_pixels(job: Job, model: keras.Model) -> keras.Model:
    """Put the dataset's normalisation in front, since whoever loads the file cannot know it."""
    if not job.prepared or (job.spec.has_user_model and job.spec.has_user_dataset):
        return model
    pixels = keras.Input(job.input_shape, dtype="float32", name="pixels")
    normalise = keras.layers.Normalization(
        mean=list(job.prepared.mean),
        variance=[std**2 for std in job.prepared.std],
        dtype="float32",
        name="normalisation",
    )
    return keras.Model(
        pixels, model(normalise(pixels)), name=f"{model.name}_from_pixels", dtype="float32"
    )
