"""Give a job its PyTorch module and starting weights, and write the files of the trained one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tfdist.models.pytorch.torch_build import (
    build_module,
    exported_weights,
    user_module,
    zero_last_gammas,
)
from tfdist.spec import entry_points
from tfdist.spec.job import Job
from tfdist.spec.loops.torch_loop_info import has_keras_twin
from tfdist.spec.model_probe import TwinRequest
from tfdist.usercode.importer import UserCode
from tfdist.util.files import atomic_copy, atomic_write
from tfdist.util.subprocess_call import call_in_subprocess
from tfdist.worker.output_files import Writer


def module_for(job: Job) -> nn.Module:
    """Build the job's module on the host, with PyTorch's own random weights."""
    spec, facts = job.spec, job.user_model
    torch.manual_seed(job.seed)
    if not facts:
        return build_module(
            spec.model, job.input_shape, job.data.classes, bn_momentum=spec.bn_momentum
        )
    user = UserCode(facts.code)
    shape = facts.given_inputs.shapes if facts.given_inputs else None
    module = user_module(user, spec, shape, facts.given_classes)
    user.check_unchanged(facts.modules)
    return module


def set_initial_weights(job: Job, module: nn.Module) -> None:
    if has_keras_twin(job):
        with _weights_file() as path:
            _ask_keras(entry_points.KERAS_INITIAL_WEIGHTS, job, path)
            with np.load(path) as arrays:
                for name, view in exported_weights(module).items():
                    view.copy_(torch.from_numpy(arrays[name]))
    if job.spec.zero_gamma:
        zero_last_gammas(module)


def module_writers(job: Job, module: nn.Module) -> dict[str, Writer]:
    def save_weights(path: Path) -> None:
        arrays: dict[str, Any] = {
            name: t.cpu().contiguous().numpy() for name, t in exported_weights(module).items()
        }
        with atomic_write(path) as file:
            np.savez(file, **arrays)

    def save_model(path: Path) -> None:
        with _weights_file() as weights:
            save_weights(weights)
            _ask_keras(entry_points.SAVE_AS_KERAS, job, weights)
            atomic_copy(weights.with_suffix(".keras"), path)

    return {"save_weights": save_weights, "save_model": save_model}


@contextmanager
def _weights_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tfdist-weights-") as folder:
        yield Path(folder, "weights.npz")


def _ask_keras(function: str, job: Job, weights: Path) -> None:
    call_in_subprocess(function, TwinRequest(job=job, weights=weights).model_dump_json())
