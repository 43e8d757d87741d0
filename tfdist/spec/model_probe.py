"""Declare the requests to build a model in a separate process."""

from pathlib import Path

from pydantic import BaseModel

from tfdist.spec.job import Job
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.user_facts import CodeFiles

# This is unlike most widths, so that labels of the wrong shape do not broadcast by luck.
PROBE_BATCH = 7


class ModelProbe(BaseModel):
    spec: RunSpec
    code: CodeFiles
    data: PreparedData | None
    """This is the dataset to try the model on, or None for synthetic data."""
    undecided: bool = False
    """If so, no trainer was asked for, and a compiled model raises NeedsFitError."""
    wants_footprint: bool = False


class TwinRequest(BaseModel):
    """A TwinRequest asks for the Keras model that a PyTorch job's module stands for."""

    job: Job
    weights: Path
