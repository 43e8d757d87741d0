"""Define Point, which holds the pooled repeats of one series at one size.

Everything after pooling (scaling, cost, ranking, notes, tables, figures) reads only points, so a
point may come from somewhere other than run records.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tfdist.analysis.curves import Curve
from tfdist.analysis.rows import plain_row
from tfdist.analysis.statistics import Estimate, Sample
from tfdist.util.wording import size_name

if TYPE_CHECKING:
    from tfdist.analysis.breakdown import Breakdown
    from tfdist.results.diagnostics import Usage
    from tfdist.results.record import Environment
    from tfdist.spec.loops.loop_info import LoopInfo, LoopSettings
    from tfdist.spec.options.target import MetricTarget
    from tfdist.spec.run_spec import RunSpec

FIRST_PRIVATE_FIELD = "curves"

NoteKind = Literal[
    "skipped",
    "failed",
    "shared_cores",
    "threads",
    "baseline",
    "warning",
    "one_repeat",
    "projected",
    "unequal_steps",
    "cpu_hours",
    "diverged",
    "noisy",
    "superlinear",
    "fallback",
    "resumed",
    "target",
    "price",
    "price_mismatch",
    "outside",
    "substituted",
    "input",
    "stand_in",
    "asynchronous",
    "overflow",
]
"""These are the kinds of note.

A "superlinear" note is about efficiency above 100%, and a "target" note about a target accuracy
that was missed or stopped at. A "price" note gives a price that was used, with its region, date and
source. A "substituted" note names a part of the user's training that tfdist replaced, and an
"input" note says that the input could not be split among the workers.
"""


@dataclass(frozen=True)
class Note:
    """A Note is a caveat. Its text does not name the point, so that many points can share it."""

    kind: NoteKind
    text: str


@dataclass(frozen=True, kw_only=True)
class Point:
    """A Point holds the pooled repeats of one series at one size. None means unknown.

    The fields above `curves` are the report's JSON keys, so none of them may be renamed. Times and
    costs are means for one run, and not sums over repeats.
    """

    series: str
    """This names the strategy, the mode, and whatever else tells the series from the others."""
    strategy: str
    mode: str
    """These are the strategy that was asked for, and `strong` or `weak`."""
    devices: int
    nodes: int = 1
    """These count the replicas over all machines, and the machines."""
    devices_per_node: int | None = None
    """One node holds this many devices before the next is used, so it may exceed `devices`."""
    workers: int | None = None
    """This counts the processes that trained."""
    batch_size: int | None = None
    global_batch_size: int | None = None
    """These are a device's largest share of the batch, and the whole batch."""

    status: str = "ok"
    failure_kind: str | None = None
    reason: str | None = None
    """The status is `ok` if any repeat succeeded, or else `failed` or `skipped`, with why."""
    repeats: int = 0
    """This counts the repeats that succeeded, which are the ones pooled."""
    failed_repeats: int = 0
    diverged_repeats: int = 0
    """Those that diverged are counted among those that failed, too."""
    outside: bool = False
    """An outside point comes from a table and not from tfdist's runs, so little is known of it."""
    source: str | None = None
    """For an outside point, this is the source that its table credits, or else the file's name."""

    images_per_second: Estimate | None = None
    """This is the global batch over the step time. Augmented copies of an example count once."""
    augment_copies: int | None = None
    augmented_images_per_second: Estimate | None = None
    """Each example was used this many times in its batch, and this speed counts every copy."""
    step_seconds: Estimate | None = None
    """This is the slowest worker's mean time for a step, after the warm-up."""
    baseline_devices: int | None = None
    """The series' smallest size that succeeded has this many devices."""
    speedup: Estimate | None = None
    """This is the throughput over the baseline's."""
    efficiency: Estimate | None = None
    """This is `speedup` / (`devices` / `baseline_devices`), as a fraction."""
    step_time_increase: Estimate | None = None
    """This is the step time over the baseline's, less 1."""
    fastest: bool | None = None
    """This is true if the strategy is surely the fastest at this size, and false if surely not."""
    comparison: str | None = None
    """This words the verdict on the strategies at this size."""

    steps: int | None = None
    """This counts the steps in `train_seconds`."""
    epochs: int | None = None
    epochs_run: float | None = None
    """These are the epochs that were asked for, and those that ran. Time and cost are for those."""
    train_seconds: Estimate | None = None
    """This is the time in every step of a full run, or in the timed steps of a benchmark."""
    startup_seconds: float | None = None
    warmup_seconds: float | None = None
    """Start-up is the launch, tracing and compilation. The warm-up steps follow it."""
    wall_seconds: float | None = None
    """This runs from launch to exit, over every attempt."""
    attempts: int | None = None
    """This is the most attempts that any repeat took."""
    lost_seconds: float | None = None
    """This time went to steps that were taken again after a restart."""
    gpu_hours: Estimate | None = None
    """This is `devices` × `train_seconds` / 3600."""
    price_usd_per_gpu_hour: float | None = None
    """This is `usd_per_hour` / `billed_gpus`, so it includes the host."""
    price_usd_per_useful_gpu_hour: Estimate | None = None
    """This is `usd_per_hour` / (`devices` × `efficiency`): it counts idle GPUs and scaling loss."""
    usd_per_hour: float | None = None
    """This is the hourly price of everything that a run of this size rents."""
    billed_machines: int | None = None
    billed_gpus: int | None = None
    idle_gpu_share: float | None = None
    """These are the VMs or nodes that are rented, their GPUs, and the share of those not used."""
    instance: str | None = None
    spot: bool | None = None
    price_source: str | None = None
    price_region: str | None = None
    price_date: str | None = None
    """These describe the catalog's price. The date is `undated` where the source gives none."""
    cost_usd: Estimate | None = None
    cost_usd_per_epoch: Estimate | None = None
    """This is `usd_per_hour` × the time billed, for one run and for each epoch of a full run."""
    cost_usd_per_million_images: Estimate | None = None
    """This is at the steady speed, so it compares any points of equal work, outside ones too."""
    spent_usd: float | None = None
    """This is what measuring the point cost: the wall time of every repeat, failed ones too."""
    projected_epochs: int | None = None
    projected_steps: int | None = None
    """A benchmark is projected to `--project-epochs`, which take this many steps."""
    projected_train_seconds: Estimate | None = None
    projected_gpu_hours: Estimate | None = None
    """These are for the projected steps, at the measured step time."""
    projected_cost_usd: Estimate | None = None
    projected_cost_usd_per_epoch: Estimate | None = None
    """Where whole machines are billed, the first of these adds the measured start-up."""

    val_accuracy: Estimate | None = None
    val_top5_accuracy: Estimate | None = None
    """These are the validation accuracies after the last epoch, as fractions."""
    best_val_accuracy: Estimate | None = None
    """This is the mean of each repeat's best epoch. A diverged point has it too."""
    target_accuracy: float | None = None
    """This is the target as a fraction, if it is a validation accuracy."""
    target_reached: bool | None = None
    target_repeats: int | None = None
    """These say whether every repeat reached the target, and how many did."""
    epochs_to_target: float | None = None
    wall_seconds_to_target: Estimate | None = None
    train_seconds_to_target: Estimate | None = None
    cost_usd_to_target: Estimate | None = None
    """These run to the first epoch that met the target, and are means over the repeats that did."""

    model: str | None = None
    dataset: str | None = None
    """For a script, `model` is its name, and there is no `dataset`."""
    train_examples: int | None = None
    """An epoch has this many examples."""
    device_type: str | None = None
    device_model: str | None = None
    """These are `gpu` or `cpu`, and the device's name."""
    effective_strategy: str | None = None
    effective_collective: str | None = None
    controller: str | None = None
    xla: bool | None = None
    kernels: str | None = None
    precision: str | None = None
    threads: int | None = None
    """These say what really ran. The controller is Horovod's, and threads are for each worker."""
    overlap: bool | None = None
    """This says whether the all-reduce overlapped the backward pass."""
    shared_cores: bool | None = None
    """If the devices competed for cores, the point shows overhead and not speed-up."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """These are the options that were not at their defaults."""
    run_ids: tuple[str, ...] = ()
    """These name the runs' folders under `runs/`."""
    notes: tuple[Note, ...] = ()
    """These are the caveats, as sentences."""

    # New keys go last, so that the columns of a CSV file keep their places.
    unit: str | None = "images"
    """This is `examples` where the data are not images. The keys say "images" all the same."""
    trainer: str | None = None
    """This is `fit` where Keras's `fit` trained, and `builtin` where tfdist's own step did."""
    optimizer: str | None = None
    input: str | None = None
    input_split: str | None = None
    """Under `fit`, these are the optimizer's class, the kind of input, and how it was shared."""
    substituted: tuple[str, ...] = ()
    """This has a sentence for each part of the user's training that tfdist replaced."""
    metrics: Mapping[str, float | None] | None = None
    """These are the last epoch's metrics, by Keras's names, as means over the repeats."""
    target: "MetricTarget | None" = None
    """This is the target as a bound, such as `val_auc>=0.9`."""
    target_best: float | None = None
    """This is the mean of each repeat's best value of the target's metric."""
    stand_in: bool = False
    """This is true for a run on stand-in GPUs, which has no speed, cost or accuracy."""
    servers: int = 0
    server_nodes: int = 0
    """These count the parameter servers, and the machines besides `nodes` that held only those."""
    reproducible: bool | None = None
    staleness: float | None = None
    """An asynchronous run is not reproducible. Its gradients were this many updates old."""
    skipped_updates: float | None = None
    """The built-in trainer's loss scaling in fp16 left out this many steps of a run."""
    flops_per_example: float | None = None
    flops_per_second: Estimate | None = None
    """These are the operations to train one example, and their rate over all devices."""
    share_of_peak_flops: float | None = None
    """This is of the datasheet's dense peak in the precision that ran, for a known GPU."""
    gpu_watts: float | None = None
    """This is one GPU's mean power between the warm-up and the last step."""
    energy_wh: float | None = None
    """The GPUs of a run of one attempt drew this from launch to exit. The host is not counted."""
    energy_wh_per_million_images: float | None = None
    """This follows from `gpu_watts` and the throughput."""
    epoch_seconds: Estimate | None = None
    """This is the training time of one epoch, where whole epochs were run."""
    best_val_top5_accuracy: Estimate | None = None
    """This is the mean of each repeat's best top-5 accuracy, in whichever epoch that came."""

    curves: tuple[Curve, ...] = ()
    """There is a curve for each repeat that finished an epoch, and succeeded or diverged."""
    environment: "Environment | None" = None
    spec: "RunSpec | None" = None
    loop: "LoopInfo | None" = None
    loop_settings: "LoopSettings" = field(default_factory=dict)
    """These are the settings of the training loop. JSON rows keep `xla` and `kernels` apart."""
    script_epochs: int | None = None
    """This and `script_batch_size` are what a script itself asks for."""
    script_batch_size: int | None = None
    counted_examples: int | None = None
    """A full run took this many examples in its first epoch."""
    trainable_parameters: int | None = None
    step_revision: int | None = None
    inter_op_threads: int | None = None
    breakdown: "Breakdown | None" = None
    """This is pooled over the repeats that ran with --diagnose."""
    usage: "Usage | None" = None
    """This is the resource usage of one repeat."""
    data_digest: str | None = None
    code_digest: str | None = None
    """This is a hash of the user's model and loss, if either was given."""
    step_sample: Sample | None = None
    """This holds seconds per step. An outside point with no batch size has an arbitrary step."""
    relative_speed: Estimate | None = None
    """An outside point that has only a time has this, in a unit that only its series shares."""
    wall_time: Estimate | None = None
    """This is `wall_seconds` with its interval, over the repeats that succeeded."""
    startup_and_step: tuple[tuple[float, float], ...] = ()
    """This holds the start-up and step seconds of each repeat that succeeded."""
    spent_seconds: float | None = None
    out_of_memory: bool = False
    """This says whether any repeat ran out of memory."""
    warmup_excess_seconds: float = 0.0
    """The warm-up took this much longer than as many steady steps."""
    unevenly_placed: bool = False
    """If so, its nodes were filled to `devices_per_node`, and the last got far less."""
    tf32: bool = False
    peak_gpu_memory_bytes: int | None = None
    method: str = ""
    """This names the strategy, with those of its options that tell series apart."""
    context: str = ""
    """This is the series' label without the method and the mode."""
    strategy_key: Hashable = None
    """This is `equal_work.strategy_key`, stored because it needs more than the point holds."""

    @property
    def name(self) -> str:
        return f"{self.series}, {size_name(self.devices, self.nodes)}"

    @property
    def diverged(self) -> bool:
        """Return whether any repeat diverged."""
        return self.diverged_repeats > 0

    @property
    def given_accuracy(self) -> Estimate | None:
        """Return the accuracy that an outside table gives, top-1 if it has that."""
        return self.val_accuracy or self.val_top5_accuracy if self.outside else None

    @property
    def reduces_nothing(self) -> bool:
        """Return whether it ran on one device with no all-reduce, so its strategy did nothing."""
        return self.devices == 1 and self.effective_collective == "none" and not self.servers

    @property
    def uneven_batches(self) -> bool:
        """Return whether a batch need not divide, and an epoch ends with a smaller one."""
        return bool(self.loop and self.loop.uneven_batches)

    @property
    def compared_settings(self) -> dict[str, bool | str]:
        return self.loop.compared(self.loop_settings) if self.loop else {}

    def but(self, **changes: Any) -> "Point":
        """Return a changed copy. With so many fields, `dataclasses.replace` is ten times slower."""
        assert changes.keys() <= vars(self).keys(), changes
        copy = object.__new__(Point)
        vars(copy).update(vars(self), **changes)
        return copy

    def row(self) -> dict[str, Any]:
        """Return plain values for JSON, CSV or a DataFrame. An estimate gives three keys."""
        return plain_row(self, before=FIRST_PRIVATE_FIELD) | {
            "target": self.target and str(self.target),
            "substituted": list(self.substituted),
            "run_ids": list(self.run_ids),
            "notes": [note.text for note in self.notes],
        }
