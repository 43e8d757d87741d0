"""Declare what `tfdist inspect` asks about a model, and what it is told."""

import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from tfdist.spec.code_names import is_users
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

    @property
    def is_users(self) -> bool:
        return is_users(self.name)


class LayerFacts(BaseModel):
    """A LayerFacts holds one layer's counts for one example."""

    name: str
    type: str
    output_shape: tuple[int, ...]
    activations: int
    parameters: int
    trainable_parameters: int
    parameters_without_biases: int
    macs: int
    receptive_field: int | None
    """This is the longer side, in pixels of the padded input. It is None in the user's model."""


class Anatomy(BaseModel):
    subject: Subject
    input_shapes: list[tuple[int, ...]]
    layers: list[LayerFacts]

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

    def memory(self, batch_size: int, precision: Precision) -> dict[str, int]:
        """Estimate the bytes on one device under SGD with momentum, without any work space.

        Every layer's output is kept for the backward pass, during which the gradients of one
        layer's input and output exist at a time.
        """
        totals = self.totals()
        per_value = batch_size * (FLOAT_BYTES if precision == "fp32" else 2)
        largest = max(layer.activations for layer in self.layers)
        return {
            "weights": FLOAT_BYTES * totals["parameters"],
            "gradients": FLOAT_BYTES * totals["trainable_parameters"],
            "momentum": FLOAT_BYTES * totals["trainable_parameters"],
            "images": FLOAT_BYTES * batch_size * sum(map(math.prod, self.input_shapes)),
            "activations": per_value * (totals["activations"] + 2 * largest),
        }
