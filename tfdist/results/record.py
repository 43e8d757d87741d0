"""A RunRecord holds what was asked for, what ran, and the raw measurements of one run.

This is a stored format. Fields may be added with a default; anything else needs a new
FORMAT_VERSION and a migration. Nothing derived (throughput, efficiency, cost) is stored.
"""

from datetime import datetime
from typing import Literal, Self

from pydantic import ConfigDict, model_validator

from tfdist.results.diagnostics import ControlRound, Reduction, Usage
from tfdist.spec.layout import Layout, Placement
from tfdist.spec.loops.builtin_loop import METRICS
from tfdist.spec.loops.loop_registry import DEFAULT_LOOP, LOOPS
from tfdist.spec.options.target import MetricTarget, accuracy_in
from tfdist.spec.prepared_data import DataSummary
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.stored import Stored
from tfdist.spec.strategies import resolve_strategy
from tfdist.util.stand_in import is_stand_in_name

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
# These faults may not happen again on another try.
RETRIED: tuple[FailureKind, ...] = (
    "crashed",
    "hung",
    "host_lost",
    "preempted",
    "startup_timeout",
    "collective_timeout",
)

# These configure Libfabric and NCCL's plugin for it, through which AWS's EFA is used.
FABRIC_PREFIXES = ("FI_", "OFI_NCCL_")
_CHANGE_NO_RESULT = ("CUDA_VISIBLE_DEVICES", "NCCL_DEBUG", "FI_LOG_")


class Environment(Stored):
    """An Environment describes the chief's machine and software."""

    device_model: str
    cpu_model: str
    cpu_count: int
    gpu_count: int
    memory_bytes: int
    hostname: str
    platform: str
    tfdist_version: str
    versions: dict[str, str]
    """These are only the versions that can affect this run, so Horovod's only under Horovod."""
    variables: dict[str, str] = {}
    """These are the environment variables that are on an allow-list."""
    cuda_libraries: dict[str, str] | None = None
    """These are the versions that were loaded. CPU runs have none, and None means not known."""

    @property
    def switches(self) -> dict[str, str]:
        """Return the variables that identify a run. Runs that differ in them never pool."""
        return {
            name: value
            for name, value in self.variables.items()
            if not name.startswith(_CHANGE_NO_RESULT + FABRIC_PREFIXES)
        }

    @property
    def all_versions(self) -> dict[str, str]:
        return self.versions | (self.cuda_libraries or {})

    @property
    def fabric_switches(self) -> dict[str, str]:
        return {
            name: value
            for name, value in self.variables.items()
            if name.startswith(FABRIC_PREFIXES) and not name.startswith(_CHANGE_NO_RESULT)
        }

    def has_other_libraries(self, other: "Environment") -> bool:
        """Say whether the two are known to differ in CUDA's libraries or the fabric's variables.

        These change results. But the first release did not record them, so they are no part of a
        run's identifier, and its records are taken to match any.
        """
        if self.cuda_libraries is None or other.cuda_libraries is None:
            return False
        same_fabric = self.fabric_switches == other.fabric_switches
        return not same_fabric or self.cuda_libraries != other.cuda_libraries

    @property
    def hardware(self) -> tuple[str, str, int, int]:
        """Return what identifies the hardware. Runs that differ in it are never pooled."""
        return (self.device_model, self.cpu_model, self.cpu_count, self.gpu_count)

    @property
    def stand_in(self) -> bool:
        """Say whether the GPUs were stand-ins, which give no speed, cost or accuracy."""
        return is_stand_in_name(self.device_model)


class Collective(Stored):
    """A Collective says how gradients were really summed, which need not be as was asked."""

    name: str
    """This is ring, nccl, hierarchical-copy, one-device, central, servers, gloo, mpi or none."""
    controller: str | None = None
    """This coordinated Horovod's ranks (gloo or mpi), whichever transport carried the bytes."""
    settings: dict[str, float | int | str] = {}


class FitFacts(Stored):
    """These say what Keras's `fit` trained with."""

    optimizer: str
    """This is the class of the optimizer that ran."""
    input: str
    """This is arrays, tf.data, PyDataset or generator."""
    split: Literal["none", "before", "after", "sent", "given"]
    """This says how the workers came by their shares of a batch.

    none: there was one worker. before: each did the costly part of the input for its share alone.
    after: each read whole batches. sent: they read different data, so the chief sent them its own.
    given: the program had sharded its input itself.
    """
    substituted: list[str] = []
    """Each of these sentences names something of the user's that tfdist replaced."""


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
    """This is the rate after scaling, and before warm-up and decay."""
    trainable_parameters: int
    flops_per_example: float | None = None
    """These are the operations of the model's matrix products and convolutions, both ways."""
    shared_cores: bool
    """Replicas competed for cores, so the run shows overhead and not speed-up."""
    worker_cpus: list[list[int]]
    warnings: list[str] = []
    fit: FitFacts | None = None
    step_revision: int = 1
    """Steps of different revisions differ in speed, so their runs never share a series."""
    arithmetic_checked: bool = True
    """This is False on stand-in GPUs, where the checks of sums, losses and weights are left out."""
    reproducible: bool = True
    """This is False where several workers updated the weights in whichever order they arrived."""

    @model_validator(mode="after")
    def _check_loop_settings(self) -> Self:
        if self.loop not in LOOPS:
            raise ValueError(f"it was made by the loop {self.loop!r}, which this release lacks")
        extra = self.model_extra
        assert extra is not None
        extra.update(LOOPS[self.loop].settings.model_validate(extra))
        return self

    @property
    def loop_settings(self) -> dict[str, bool | str]:
        """Return the settings that the loop declares, leaving out any of a later release."""
        return {name: getattr(self, name) for name in LOOPS[self.loop].settings.model_fields}


class Window(Stored):
    """A Window holds the steps between two moments when every device had finished."""

    warmup: bool
    steps: int
    worker_seconds: list[float]
    loss: float | None
    """This is the mean loss over the steps, or None when it was not finite."""
    examples: int | None = None
    """This counts the examples where batches vary. None means a whole global batch a step."""

    @property
    def seconds(self) -> float:
        return max(self.worker_seconds)


class Epoch(Stored):
    epoch: int
    step: int
    train_loss: float | None
    val_loss: float | None
    val_correct: int | None
    """This is None for a model that is not a classifier."""
    val_examples: int
    evaluation_seconds: float
    val_top5_correct: int | None = None
    train_accuracy: float | None = None
    """This is measured on the augmented training batches, while the weights were changing."""
    train_top5_accuracy: float | None = None
    learning_rate: float | None = None
    """This is the rate at the epoch's last step."""
    wall_seconds: float | None = None
    """This runs from the first attempt's launch to this validation's end, over every attempt."""
    metrics: dict[str, float | None] = {}
    """These are the logs of Keras's `fit`, by its names. One that was not finite is None."""

    @property
    def accuracy(self) -> float | None:
        """Return the training accuracy of either trainer."""
        return accuracy_in(self.metrics) if self.train_accuracy is None else self.train_accuracy

    @property
    def val_accuracy(self) -> float | None:
        if self.val_correct is None:
            return accuracy_in(self.metrics, "val_")
        return self.val_correct / self.val_examples

    @property
    def logs(self) -> dict[str, float | None]:
        """Return the metrics of either trainer, named as Keras would name them."""
        if self.metrics:
            # Keras's schedulers log the rate, which is a setting and not a result.
            return {name: value for name, value in self.metrics.items() if name != "learning_rate"}
        top5 = self.val_top5_correct and self.val_top5_correct / self.val_examples
        training = self.train_loss, self.train_accuracy, self.train_top5_accuracy
        values = zip(METRICS, (*training, self.val_loss, self.val_accuracy, top5), strict=True)
        return {name: value for name, value in values if value is not None}

    def without_results(self) -> Self:
        """Return the epoch with no loss, accuracy or other metric."""
        losses = ("train_loss", "train_accuracy", "train_top5_accuracy", "val_loss")
        nulls = dict.fromkeys((*losses, "val_correct", "val_top5_correct"))
        return self.model_copy(update={**nulls, "metrics": {}})

    def reaches(self, target: float | str) -> bool:
        """Say whether this epoch meets a value of --target-accuracy."""
        return MetricTarget.of(target).is_met_by(self.logs)


class Closing(Stored):
    """A Closing holds what is known only once the last step has run."""

    peak_memory_bytes: int
    """This is the largest resident size of any worker."""
    peak_gpu_memory_bytes: int | None = None
    other_load: float | None = None
    """This is the largest share of a CPU worker's cores that other processes took in training."""
    overlap: bool | None = None
    """This says if a gradient was reduced before the last was computed. One device has None."""
    overlap_seconds: float | None = None
    loss_scale: float | None = None
    skipped_updates: int = 0
    """Loss scaling in fp16 left out this many steps, because a gradient overflowed."""
    staleness: list[int] = []
    """In an asynchronous run, item k counts the updates whose gradient was k updates old."""


class Attempt(Stored):
    started: datetime
    wall_seconds: float
    failure_kind: FailureKind | None = None
    first_step: int = 0
    """A checkpoint already held this many steps."""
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
    script_epochs: int | None = None
    """A script's first `fit` asks for this many epochs, whatever this run took."""
    script_batch_size: int | None = None
    """It asks for this batch likewise."""

    status: Status
    failure_kind: FailureKind | None = None
    reason: str | None = None
    attempts: list[Attempt] = []

    effective: Effective | None = None
    nccl_network: str | None = None
    """NCCL's log named this, such as Socket, IB or Libfabric (efa). One node makes no use of it."""
    startup_seconds: dict[str, float] = {}
    """This holds the time of each phase: launch, cluster, data, model, trace and compile."""
    windows: list[Window] = []
    epochs: list[Epoch] = []
    closing: Closing | None = None
    lost_seconds: float = 0.0
    """This time went on steps that an attempt took after its checkpoint, and that were redone."""
    usage: Usage | None = None
    controls: list[ControlRound] = []
    """These are measured only with `spec.diagnose`."""
    reductions: list[Reduction] = []
    """With `spec.allreduce_bytes`, these are measured in place of windows."""
    kept_outputs: dict[str, str] = {}
    """For each file that could not be written where its option said, this is where it lies."""

    @property
    def finished(self) -> bool:
        """Say whether this is a result to keep, as against work still to do."""
        return self.status == "ok" or self.failure_kind in FAILURES_THAT_ARE_RESULTS

    @property
    def placement(self) -> Placement:
        """Return how the devices lay on the nodes, which the first release's records only imply."""
        layout, spec = self.layout, self.spec
        devices, nodes = layout.devices, layout.nodes
        if layout.placement or nodes == 1:
            return layout.placement or Placement(devices, devices)
        topology = resolve_strategy(spec.strategy, clustered=True).topology
        gpus = self.environment.gpu_count if layout.device_type == "gpu" and not spec.nodes else 0
        room = spec.devices_per_node or gpus
        fills = room and -(-devices // room) == nodes
        if fills and not topology.needs_equal_nodes(layout.device_type):
            return Placement(room, devices - room * (nodes - 1))
        return Placement(-(-devices // nodes), devices // nodes)

    @property
    def fit(self) -> FitFacts | None:
        return self.effective.fit if self.effective else None

    @property
    def step_seconds(self) -> float | None:
        """Return the slowest worker's mean steady-state time for a whole global batch."""
        timed = [window for window in self.windows if not window.warmup]
        if not timed or self.environment.stand_in:
            return None
        batch = self.layout.global_batch_size
        steps = sum(w.examples / batch if w.examples else w.steps for w in timed)
        return sum(window.seconds for window in timed) / steps

    @property
    def images_per_second(self) -> float | None:
        step_seconds = self.step_seconds
        return self.layout.global_batch_size / step_seconds if step_seconds else None

    @property
    def train_seconds(self) -> float | None:
        """Return the time of the timed steps. Under `epochs`, warm-up and lost ones count too."""
        if self.environment.stand_in:
            return None
        counted = [w.seconds for w in self.windows if self.spec.epochs or not w.warmup]
        return sum(counted) + (self.lost_seconds if self.spec.epochs else 0) if counted else None

    @property
    def wall_seconds(self) -> float | None:
        return sum(attempt.wall_seconds for attempt in self.attempts) if self.attempts else None

    @property
    def counted_examples(self) -> int | None:
        """Return the examples that the first epoch took, if a timing window closed with it."""
        steps = examples = 0
        for window in self.windows if self.epochs else ():
            steps += window.steps
            examples += window.examples or window.steps * self.layout.global_batch_size
            if steps == self.epochs[0].step:
                return examples
        return None

    @property
    def val_accuracy(self) -> float | None:
        return self.epochs[-1].val_accuracy if self.epochs else None
