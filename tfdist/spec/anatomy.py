"""Declare what `tfdist inspect` asks about a model, and what it is told."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from tfdist.spec.code_names import is_users
from tfdist.spec.footprint import Footprint
from tfdist.spec.prepared_data import PreparedData

Precision = Literal["fp32", "fp16", "bf16"]
FLOAT_BYTES = 4


class Subject(BaseModel):
    """A Subject is a model with its `classes`, a block with its `numbers`, or the user's model."""

    name: str
    input_shape: tuple[int, ...] | None = None
    """Only the user's model may have None here: it may know its shape, or have several inputs."""
    classes: int | None = None
    numbers: tuple[int, ...] = ()
    code_dir: Path | None = None
    data: PreparedData | None = None
    """The user's model takes its inputs and classes from this dataset."""
    precision: Precision = "fp32"
    kernels: Literal["tuned", "stock"] = "stock"

    @property
    def is_users(self) -> bool:
        return is_users(self.name)


class LayerFacts(BaseModel):
    """A LayerFacts holds one layer's counts for one example."""

    name: str
    type: str
    output_shape: tuple[int, ...]
    """These are the layer's name, its class and the shape of its output."""
    activations: int
    parameters: int
    trainable_parameters: int
    parameters_without_biases: int
    macs: int
    """These count output values, weights, and the forward pass's multiply-accumulates."""
    receptive_field: int | None
    """This is the longer side, in pixels of the padded input. The user's model has none."""


class Anatomy(BaseModel):
    subject: Subject
    input_shapes: list[tuple[int, ...]]
    layers: list[LayerFacts]
    footprint: Footprint

    @property
    def title(self) -> str:
        shapes = " and ".join("×".join(map(str, shape or (1,))) for shape in self.input_shapes)
        kind = "example" if self.subject.is_users else "image"
        return f"{self.subject.name} on one {kind} of {shapes}"

    def totals(self) -> dict[str, Any]:
        counts = (
            "activations",
            "parameters",
            "trainable_parameters",
            "parameters_without_biases",
            "macs",
        )
        last = self.layers[-1]
        return {
            "output_shape": last.output_shape,
            **{name: sum(getattr(layer, name) for layer in self.layers) for name in counts},
            "receptive_field": last.receptive_field,
        }
