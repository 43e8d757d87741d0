"""Declare the request with which a node tries the user's model, in a separate process."""

from pydantic import BaseModel

from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.user_facts import CodeFiles


class ModelProbe(BaseModel):
    spec: RunSpec
    code: CodeFiles
    data: PreparedData | None
    """This is the dataset to try the model on, or None for synthetic data."""
    undecided: bool = False
    """If so, no trainer was asked for, and a compiled model raises NeedsFitError."""
