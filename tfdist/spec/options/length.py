"""Declare how large a step is, and how many are taken."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tfdist.spec.options.declare import Amount, Count, Option, Options
from tfdist.util.errors import InputError

DEFAULT_BATCH_SIZE = 128
DEFAULT_STEPS = 20

Mode = Literal["strong", "weak"]


class LengthOptions(Options):
    batch_size: Annotated[
        Count | None,
        Option("Length", "N", f"Batch per device: weak scaling. Default: {DEFAULT_BATCH_SIZE}."),
    ] = None
    global_batch_size: Annotated[
        Count | None, Option("Length", "N", "Batch over all devices: strong scaling.")
    ] = None
    steps: Annotated[
        Count | None,
        Option("Length", "N", f"Timed steps of a short benchmark. Default: {DEFAULT_STEPS}."),
    ] = None
    epochs: Annotated[
        Annotated[int, Field(ge=1, le=100_000)] | None,
        Option("Length", "N", "Epochs of a full run, each followed by validation."),
    ] = None
    warmup_steps: Annotated[
        Amount, Option("Length", "N", "Steps before the throughput window opens.")
    ] = 5

    @model_validator(mode="before")
    @classmethod
    def _fill_either_or(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            values = dict(values)
            if values.get("batch_size") is None and values.get("global_batch_size") is None:
                values["batch_size"] = DEFAULT_BATCH_SIZE
            if values.get("steps") is None and values.get("epochs") is None:
                values["steps"] = DEFAULT_STEPS
        return values

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if self.batch_size and self.global_batch_size:
            raise InputError(
                "one run cannot take both --batch-size and --global-batch-size.",
                "Give one: the other follows from the number of devices.",
            )
        if self.steps and self.epochs:
            raise InputError(
                "--steps and --epochs were both given.",
                "Use --steps for a short benchmark, or --epochs for a full run.",
            )
        return self

    @property
    def mode(self) -> Mode:
        return "strong" if self.global_batch_size else "weak"
