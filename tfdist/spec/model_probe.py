"""Have a node try the user's model, in a process of its own."""

from pydantic import BaseModel

from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.user_facts import CodeFiles


class ModelProbe(BaseModel):
    spec: RunSpec
    code: CodeFiles
    data: PreparedData | None
    """None for synthetic data."""
    usual: tuple[tuple[int, ...], int] | None = None
    """A built-in model's input shape and classes."""
