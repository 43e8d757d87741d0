"""The parts of a record that explain its speed: controls, resource use and timed all-reduces."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tfdist.spec.stored import Stored


class ControlRound(Stored):
    """One pass over the control measurements. Each is seconds per step, of the slowest worker."""

    steps: PositiveInt
    whole: PositiveFloat
    """The step as it ran in training."""
    cached: PositiveFloat
    """On input that is already in memory."""
    unreduced: PositiveFloat
    """Without the all-reduce."""
    input_alone: PositiveFloat
    worker_compute: Annotated[list[PositiveFloat], Field(min_length=1)]
    """By rank: on cached input and without the all-reduce, so that nobody waits for anything."""
    slowest_compute: PositiveFloat
    """The same steps, each counted at whichever worker took longest over it."""


class WorkerUsage(Stored):
    """One value for each interval since launch. The GPU's are empty where NVML does not say."""

    rank: int
    interval_seconds: PositiveFloat
    cpu_cores: list[float]
    memory_mib: list[int]
    """The most that was resident in the interval."""
    gpu_percent: list[int] = []
    """The mean over this worker's GPUs, as power is. Memory is that of the fullest."""
    gpu_memory_mib: list[int] = []
    gpu_watts: list[int] = []


class Usage(Stored):
    """What the last attempt's workers used over time."""

    workers: list[WorkerUsage]
    sampler_seconds: NonNegativeFloat
    """The CPU time that sampling itself took on the chief."""


class Reduction(Stored):
    """An all-reduce of float32 tensors whose sums were found right, and was then timed."""

    size_bytes: PositiveInt
    tensors: PositiveInt = 1
    gradients: bool = False
    """Whether these had the shapes of the model's gradients."""
    seconds: Annotated[list[PositiveFloat], Field(min_length=1)]
    """Per all-reduce, on the slowest worker, in each round."""
