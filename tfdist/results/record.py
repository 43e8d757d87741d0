"""RunRecord: what was asked for, what ran, and the raw measurements of one run.

This is a stored format. Fields may be added with a default; anything else needs a new
FORMAT_VERSION and a migration. Nothing derived (throughput, efficiency, cost) is stored.
"""

from datetime import datetime
from typing import Literal, Self

from pydantic import ConfigDict, model_validator

from tfdist.results.diagnostics import ControlRound, Reduction, Usage
from tfdist.results.learning import Epoch as Epoch
from tfdist.spec.layout import Layout
from tfdist.spec.loops.loop_registry import DEFAULT_LOOP, LOOPS
from tfdist.spec.prepared_data import DataSummary
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.stored import Stored

FORMAT_VERSION = 1

Status = Literal["ok", "skipped", "failed"]
FailureKind = Literal[
    "diverged",
    "out_of_memory",
    "replica_count",
    "replicas_disagree",
    "workers_differ",
    "startup_timeout",
    "collective_timeout",
    "hung",
    "host_lost",
    "port_in_use",
    "disk_full",
    "preempted",
    "crashed",
    "interrupted",
]

# Running these again would only cost money and end the same way.
FAILURES_THAT_ARE_RESULTS: tuple[FailureKind, ...] = ("diverged", "out_of_memory")


class Environment(Stored):
    """The chief's machine and software."""

    device_model: str
    cpu_model: str
    cpu_count: int
    gpu_count: int
    memory_bytes: int
    hostname: str
    platform: str
    tfdist_version: str
    versions: dict[str, str]
    """Only those that can affect this run, so Horovod's appears only under Horovod."""
    variables: dict[str, str] = {}
    """Environment variables from an allow-list."""

    @property
    def switches(self) -> dict[str, str]:
        """The variables that can change a result. Runs that differ in them are never pooled."""
        return {
            name: value
            for name, value in self.variables.items()
            if not name.startswith(("CUDA_VISIBLE_DEVICES", "NCCL_DEBUG"))
        }

    @property
    def hardware(self) -> tuple[str, str, int, int]:
        """Runs that differ in this are never pooled."""
        return (self.device_model, self.cpu_model, self.cpu_count, self.gpu_count)


class Collective(Stored):
    """How gradients were really summed, which need not be what was asked for."""

    name: str
    """none (one device), ring, nccl, hierarchical-copy, one-device, gloo or mpi."""
    controller: str | None = None
    """What coordinated Horovod's ranks, gloo or mpi, whichever transport carried the bytes."""
    settings: dict[str, float | int | str] = {}


class Effective(Stored):
    """This says what ran, as the workers found it.

    The settings of the loop, such as `xla`, are stored beside these fields. The loop declares them.
    """

    model_config = ConfigDict(extra="allow")

    loop: str = DEFAULT_LOOP
    strategy: str
    collective: Collective
    replicas: int
    precision: str
    tf32: bool
    threads: int
    inter_op_threads: int
    learning_rate: float
    """After scaling, before warm-up and decay."""
    trainable_parameters: int
    shared_cores: bool
    """Replicas competed for cores, so the run shows overhead and not speed-up."""
    worker_cpus: list[list[int]]
    warnings: list[str] = []

    @model_validator(mode="after")
    def _check_loop_settings(self) -> Self:
        if self.loop not in LOOPS:
            raise ValueError(f"it was made by the loop {self.loop!r}, which this release lacks")
        extra = self.model_extra or {}
        extra.update(LOOPS[self.loop].settings.model_validate(extra))
        return self

    @property
    def loop_settings(self) -> dict[str, bool | str]:
        """Return the settings that the loop declares, leaving out any of a later release."""
        return {name: getattr(self, name) for name in LOOPS[self.loop].settings.model_fields}


class Window(Stored):
    """Consecutive steps between two moments when every device had finished."""

    warmup: bool
    steps: int
    worker_seconds: list[float]
    loss: float | None
    """Mean over the steps. None when it was not finite."""

    @property
    def seconds(self) -> float:
        return max(self.worker_seconds)


class Closing(Stored):
    """What is known only once the last step has run."""

    peak_memory_bytes: int
    """The largest resident size of any worker."""
    peak_gpu_memory_bytes: int | None = None
    other_load: float | None = None
    """The largest share of a CPU worker's cores that other processes took during training."""
    overlap: bool | None = None
    """Whether some gradient was reduced before the last was computed. None on one device."""
    overlap_seconds: float | None = None
    loss_scale: float | None = None
    skipped_updates: int = 0
    """Steps that fp16 loss scaling left out because a gradient overflowed."""


class Attempt(Stored):
    started: datetime
    wall_seconds: float
    failure_kind: FailureKind | None = None
    first_step: int = 0
    """The steps that a checkpoint already held."""
    hosts: list[str] = []


class RunRecord(Stored):
    format_version: int = FORMAT_VERSION
    id: str
    spec: RunSpec
    repeat: int
    layout: Layout
    environment: Environment
    data: DataSummary | None = None
    command: list[str] = []

    status: Status
    failure_kind: FailureKind | None = None
    reason: str | None = None
    attempts: list[Attempt] = []

    effective: Effective | None = None
    startup_seconds: dict[str, float] = {}
    """By phase: launch, cluster, data, model, trace and compile."""
    windows: list[Window] = []
    epochs: list[Epoch] = []
    closing: Closing | None = None
    lost_seconds: float = 0.0
    """Time in steps that had to be taken again, because an attempt ended after its checkpoint."""
    usage: Usage | None = None
    controls: list[ControlRound] = []
    """With `spec.diagnose`."""
    reductions: list[Reduction] = []
    """With `spec.allreduce_bytes`, in place of windows."""

    @property
    def finished(self) -> bool:
        """Whether this is a result to keep, as against work still to do."""
        return self.status == "ok" or self.failure_kind in FAILURES_THAT_ARE_RESULTS

    @property
    def step_seconds(self) -> float | None:
        """Mean steady-state step time of the slowest worker."""
        timed = [window for window in self.windows if not window.warmup]
        if not timed:
            return None
        return sum(window.seconds for window in timed) / sum(window.steps for window in timed)

    @property
    def images_per_second(self) -> float | None:
        step_seconds = self.step_seconds
        return self.layout.global_batch_size / step_seconds if step_seconds else None

    @property
    def train_seconds(self) -> float | None:
        """The timed steps under `steps`; every step, warm-up and lost ones too, under `epochs`."""
        counted = [w.seconds for w in self.windows if self.spec.epochs or not w.warmup]
        return sum(counted) + (self.lost_seconds if self.spec.epochs else 0) if counted else None

    @property
    def wall_seconds(self) -> float | None:
        return sum(attempt.wall_seconds for attempt in self.attempts) if self.attempts else None

    @property
    def val_accuracy(self) -> float | None:
        return self.epochs[-1].val_accuracy if self.epochs else None
