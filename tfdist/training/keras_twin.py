"""Lend Keras to a PyTorch worker, in a process of its own, since their CUDA libraries clash."""

from pathlib import Path

import keras
import numpy as np

from tfdist.models.build import build_model
from tfdist.spec.model_probe import TwinRequest
from tfdist.training.outputs import output_writers


def write_initial_weights(request: str) -> str:
    """Write the weights that the built-in trainer would start the job's model with."""
    model, path = _build(request)
    np.savez(path, **{weight.path: weight.numpy() for weight in model.weights})
    return ""


def save_as_keras(request: str) -> str:
    """Write a .keras file beside the weights of a PyTorch run."""
    model, path = _build(request)
    with np.load(path) as arrays:
        model.set_weights([arrays[weight.path] for weight in model.weights])
    job = TwinRequest.model_validate_json(request).job
    output_writers(job, model)["save_model"](path.with_suffix(".keras"))
    return ""


def _build(request: str) -> tuple[keras.Model, Path]:
    asked = TwinRequest.model_validate_json(request)
    job, spec = asked.job, asked.job.spec
    keras.utils.set_random_seed(job.seed)
    model = build_model(spec.model, job.input_shape, job.data.classes, bn_momentum=spec.bn_momentum)
    return model, asked.weights
