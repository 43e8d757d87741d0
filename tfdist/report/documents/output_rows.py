"""Declare the JSON and CSV keys of the commands that do not print a report's points.

No field may be renamed or moved, since users' programs read them. `plain_row` makes the rows.
"""

from dataclasses import dataclass, fields
from typing import Any

from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate

Rows = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class PointRow:
    series: str
    strategy: str
    mode: str
    devices: int
    nodes: int
    global_batch_size: int | None
    """These name the point, as in a report."""


def naming(point: Point) -> dict[str, Any]:
    """Return the values of a PointRow."""
    return {one.name: getattr(point, one.name) for one in fields(PointRow)}


@dataclass(frozen=True, kw_only=True)
class PredictionRow(PointRow):
    link_gbps: float | None
    """This is the speed that `--link-gbps` assumes between nodes."""
    basis: str
    """This is `predicted`, or `measured` for a size that was run."""
    images_per_second: float
    low: float | None
    high: float | None
    """These are the median throughput and its 80% interval."""
    step_seconds: Estimate | None
    baseline_devices: int
    efficiency: Estimate
    """These are as in a report."""
    compute_share: float
    communication_share: float
    """These are shares of the step as the model sees it. `tfdist diagnose` measures them."""
    crosses_unmeasured_boundary: bool
    """This is true if the size needs a network between nodes, and none was measured."""
    epochs: int | None
    train_seconds: Estimate | None
    """The whole training has these epochs, and takes this long."""
    usd_per_hour: float | None
    cost_usd: Estimate | None
    cost_usd_per_million_images: Estimate | None
    """These are the price, the cost of the whole training, and the cost at the steady speed."""
    notes: list[str]
    unit: str | None
    substituted: list[str]
    """These are as in a report."""


@dataclass(frozen=True, kw_only=True)
class HeldOutRow:
    series: str
    devices: int
    nodes: int
    """This point was hidden."""
    images_per_second: float
    low: float | None
    high: float | None
    """These are its predicted throughput and the 80% interval."""
    actual: float
    inside: bool
    """These are its measured throughput, and whether that lies in the interval."""
    error: float | None
    linear_error: float | None
    log_error: float | None
    """These are the relative errors of the model and of the two simpler methods."""


@dataclass(frozen=True, kw_only=True)
class Advice:
    aim: str
    deadline_seconds: float | None
    budget_usd: float | None
    """The aim is `cheapest` or `fastest`, within these limits."""
    recommended: dict[str, Any] | None
    runner_up: dict[str, Any] | None
    """These are the best two options within the limits, if there are any."""
    clear: bool | None
    """This says whether their intervals lie apart."""
    options: Rows
    """These are all the set-ups, best first. They are the rows of the CSV."""
    left_out: list[str]
    """This has a sentence for each series or size that was not considered."""


@dataclass(frozen=True, kw_only=True)
class SetUpRow(PointRow):
    device_model: str | None
    instance: str | None
    usd_per_hour: float | None
    """These say where it would run, and at what price."""
    basis: str
    """This is `measured`, `projected` or `predicted`."""
    epochs: float
    images_per_second: Estimate | None
    seconds: Estimate
    cost_usd: Estimate
    """These are the training's length, its speed, and its time and cost from launch to exit."""
    fits: bool
    """This says whether it is within the deadline and the budget."""
    on_frontier: bool
    """This is true if no other set-up is both faster and cheaper."""
    command: str | None
    """This runs the set-up. A row of an outside table has none."""
    warnings: list[str]
    """These are sentences to read before renting it."""
    unit: str | None
    trainer: str | None
    substituted: list[str]
    """These are as in a report."""


@dataclass(frozen=True, kw_only=True)
class GpuRow:
    series: str
    gpu: str
    """This training is estimated on one such GPU."""
    images_per_second: float
    low: float | None
    high: float | None
    """These are the median throughput and its 80% range."""
    fits_in_memory: bool | None
    largest_batch_size: int | None
    """These are unknown where nothing says how much memory the step takes."""
    memory_gb: float
    """This is the GPU's memory."""
    batch_size: int | None
    precision: str
    """Each GPU takes this batch, in this precision."""
    basis: str
    measured_on: list[str]
    """The basis is always `estimated`, from these GPUs or else from datasheets."""
    unit: str
    """This is `images` or `examples`."""


@dataclass(frozen=True, kw_only=True)
class MachineRow:
    instance: str
    devices: int
    usd_per_hour: float
    """These are the machine, its GPUs and its price."""
    examples: int
    seconds: Estimate
    cost_usd: Estimate
    """The training takes this many examples over all its epochs, in this time and at this cost."""
    within_limits: bool
    """This says whether it should meet the deadline and the budget."""
    clear: bool
    """This is true for a first option whose range lies apart from every other's."""
    command: str
    measuring_seconds: float
    measuring_usd: float
    """This command measures the machine, in about this time and at this cost."""


@dataclass(frozen=True, kw_only=True)
class DiagnosisRow:
    series: str
    strategy: str
    mode: str
    devices: int
    nodes: int
    workers: int | None
    batch_size: int | None
    global_batch_size: int | None
    """These are as in a report."""
    repeats: int
    step_seconds: float
    """This many repeats took control measurements, and this was their timed step."""
    bottleneck: str
    """This is `compute`, `communication`, `input`, `straggler` or, on GPUs, `host`."""
    shares: dict[str, float]
    unexplained_share: float
    """These are the first four's fractions of the step, by name, and what they leave."""
    launch_share: float | None
    launch_seconds: float | None
    """The host takes this long to launch a GPU's kernels, which overlaps compute."""
    small_batch_share: float | None
    """Under strong scaling, this part of the step is compute that did not shrink with the batch."""
    seconds: dict[str, float]
    control_seconds: dict[str, float]
    worker_compute_seconds: list[float]
    """These are the seconds for a step of each share, of each control, and of each worker."""
    finding: str
    """This sentence names the largest part or loss, and what to try."""
    notes: list[str]
    substituted: list[str]
    """These are as in a report."""


@dataclass(frozen=True, kw_only=True)
class FitRow:
    series: str
    strategy: str
    effective_collective: str | None
    devices: int
    nodes: int
    model: str | None
    status: str
    failure_kind: str | None
    reason: str | None
    repeats: int
    """These are as in a report."""
    latency_seconds: float | None
    bus_bytes_per_second: float | None
    bus_gigabits_per_second: float | None
    """These are the fitted latency and bus bandwidth."""
    notes: list[str]
    """These are the caveats, as sentences."""


@dataclass(frozen=True, kw_only=True)
class PairRow(PointRow):
    a_series: str | None
    a_status: str | None
    a_repeats: int | None
    a_images_per_second: float | None
    b_series: str | None
    b_status: str | None
    b_repeats: int | None
    b_images_per_second: float | None
    """These are each side's own, as in a report."""
    ratio: Estimate | None
    """This is B's throughput over A's."""
    verdict: str
    """This is `faster`, `slower`, `no clear change`, `no interval`, `broke`, `not compared`,
    `only in A` or `only in B`."""
    fails: bool | None
    """This says whether the pair fails `--fail-below`, where that can be judged."""
    differences: dict[str, Any]
    """This has the values `a` and `b` of each thing in which the two runs differed."""
    substituted: list[str]
    """This is as in a report."""


@dataclass(frozen=True, kw_only=True)
class TrialRow:
    stage: str
    """This is `layout`, `batch` or `fusion`."""
    processes: int | None
    inter_op_threads: int | None
    fusion_threshold_mb: float | None
    """The trial tried these, with its `threads` and `batch_size`."""
    best: bool
    smallest_batch_within_5_percent: bool
    """These mark the fastest trial, and the smallest batch that is nearly as fast."""
    remark: str | None
    """This says the same in words, or why the trial has no speed."""


@dataclass(frozen=True, kw_only=True)
class PlannedRow:
    status: str
    reason: str | None
    """The status is `planned`, `stored` or `skipped`, with the reason for skipping."""
    repeats: int
    runs_left: int
    """These count the point's runs, and those that are not stored yet."""
    shares_runs: bool
    """This is true for a point on one device whose runs are made in the other mode."""


@dataclass(frozen=True, kw_only=True)
class ExpenseRow:
    shared_cores: bool
    """This says whether the devices would compete for cores."""
    estimated_seconds: float | None
    estimated_cost_usd: float | None
    """The runs that are left should take this from launch to exit."""
    estimate_basis: str | None
    """This is `repeats` if the point has stored runs, or `similar` if only another size has."""


@dataclass(frozen=True, kw_only=True)
class MemoryRow:
    gradient_bytes: int
    """Each device sends this much in a step, before any compression."""
    batch_size: int
    precision: str
    training_memory_bytes: int
    training_memory_parts: dict[str, int]
    """Training at this batch and precision is estimated to take this memory, in these parts."""
    layers: Rows
    """These are the rows of the CSV."""
    device_type: str
    xla: bool
    """The estimate of memory is for this kind of device, with or without XLA."""
    training_flops: int
    """Training on one example takes this many operations."""
