"""Define the parts of a record that explain its speed: controls, usage and timed all-reduces."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from tfdist.spec.stored import Stored


class ControlRound(Stored):
    """A ControlRound is one pass over the controls, in the slowest worker's seconds per step."""

    steps: PositiveInt
    whole: PositiveFloat
    """This times the step as it ran in training."""
    cached: PositiveFloat
    """This times the step on input that is already in memory."""
    unreduced: PositiveFloat
    """This times the step without the all-reduce."""
    input_alone: PositiveFloat
    worker_compute: Annotated[list[PositiveFloat], Field(min_length=1)]
    """Each rank's step is timed on cached input with no all-reduce, so it waits for nothing."""
    slowest_compute: PositiveFloat
    """This counts each step of `worker_compute` at whichever worker took longest over it."""
    launch: NonNegativeFloat | None = None
    """The median worker's host takes this long to hand its step to idle GPUs. CPUs have None."""
    backlog: NonNegativeFloat | None = None
    """It then waits for this long until they have finished."""


class WorkerUsage(Stored):
    """WorkerUsage has a value per interval since launch. GPU lists are empty if NVML has none."""

    rank: int
    interval_seconds: PositiveFloat
    cpu_cores: list[float]
    memory_mib: list[int]
    """Each value is the most memory that was resident in the interval."""
    gpu_percent: list[int] = []
    """Use and power are means over this worker's GPUs. Memory is that of the fullest."""
    gpu_memory_mib: list[int] = []
    gpu_watts: list[int] = []


class GpuTrace(Stored):
    """A GpuTrace has the percentage of time that one worker's GPUs were busy, in fine intervals."""

    interval_seconds: PositiveFloat
    mean: Annotated[list[int], Field(min_length=1)]
    lowest: list[int] = []
    """This is the least busy sample of each interval. It is empty while each has one sample."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.lowest and len(self.lowest) != len(self.mean):
            raise ValueError("mean and lowest differ in length")
        return self


class Usage(Stored):
    """Usage holds what the last attempt's workers used over time."""

    workers: list[WorkerUsage]
    sampler_seconds: NonNegativeFloat
    """This is the CPU time that sampling itself took on the chief."""
    gpu_trace: GpuTrace | None = None
    """This is the chief's."""


class Reduction(Stored):
    """A Reduction is an all-reduce of float32 tensors that was checked, and then timed."""

    size_bytes: PositiveInt
    tensors: PositiveInt = 1
    gradients: bool = False
    """This is true if the tensors had the shapes of the model's gradients."""
    seconds: Annotated[list[PositiveFloat], Field(min_length=1)]
    """Each round gives the seconds per all-reduce on the slowest worker."""
