"""Explain why each point is as fast as it is, and suggest what to try next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfdist.analysis.breakdown import Breakdown
from tfdist.analysis.point import Point
from tfdist.spec.code_names import is_keras_file
from tfdist.spec.strategies import STRATEGIES, resolve_strategy
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

NOTABLE_SHARE = 0.15
"""A loss or an unexplained part is mentioned only from this share of the step upwards."""
FAR_SLOWER = 1.5
"""A worker that computes for this many times as long as the fastest is slow to communicate too."""
SLOW_WORKER = 1.15
"""A worker is slow from this multiple of the fastest's compute. Below it, they take turns."""
NAMES = {
    "compute": "compute",
    "host": "launching kernels on the host",
    "communication": "communication",
    "input": "waiting for input",
    "straggler": "waiting for the slowest worker",
    "small_batch": "the smaller batch per device",
}
_NOTES_KEPT = ("noisy", "warning", "substituted", "input")
_FASTER_INPUT = {
    "tf.data": "num_parallel_calls=tf.data.AUTOTUNE in the pipeline's map stages, cache() after "
    "those that give the same each epoch, and prefetch() at its end",
    "PyDataset": "more workers in the PyDataset, with use_multiprocessing if its work is Python's",
    "generator": "a PyDataset with several workers, or tf.data, in place of the generator",
}
_SPLIT_SOONER = {
    "after": "a tf.data pipeline that ends with its costly map stages, so that each worker "
    "prepares only its share",
    "sent": "a seed for whatever the input draws at random, so that all workers read the same data",
}


@dataclass(frozen=True)
class Diagnosis:
    point: Point
    breakdown: Breakdown
    small_batch_seconds: float | None
    """This is the compute time that the series' smallest size would save on as many examples."""

    @property
    def small_batch_share(self) -> float | None:
        seconds = self.small_batch_seconds
        return seconds and seconds / self.breakdown.step_seconds

    @property
    def finding(self) -> str:
        """Return a sentence on the largest part or loss, with a flag to try against it."""
        point, shares, part = self.point, self.breakdown.shares, self.breakdown.bottleneck
        overrun = self.breakdown.unexplained <= -NOTABLE_SHARE
        whole, step = (sum(shares.values()), "the controls' step") if overrun else (1, "the step")
        size = counted(point.nodes, "node") if point.nodes > 1 else counted(point.devices, "device")
        amount = _share(shares[self.breakdown.largest_part] / whole)
        text = f"{NAMES[part].capitalize()} takes {amount} of {step} at {size}"
        if part == "compute":
            losses = shares | {"compute": 0.0, "small_batch": self.small_batch_share or 0.0}
            loss = max(losses, key=losses.__getitem__)
            if (share := losses[loss] / whole) >= NOTABLE_SHARE:
                part = loss
                text += f", and the largest loss is {NAMES[loss]}, at {_share(share)}"
        return f"{text}; try {_advice(part, point, self.breakdown)}."

    @property
    def notes(self) -> list[str]:
        return list(_notes(self))


def diagnose(points: Sequence[Point]) -> list[Diagnosis]:
    """Return a diagnosis for each point that took control measurements."""
    measured = grouped((p for p in points if p.step_seconds), lambda point: point.series)
    return [
        Diagnosis(point, point.breakdown, _small_batch_seconds(point, series[0]))
        for series in measured.values()
        for point in series
        if point.breakdown
    ]


def _small_batch_seconds(point: Point, baseline: Point) -> float | None:
    # With shared cores or fewer threads, compute grows for another reason than the batch.
    comparable = (
        not (point.shared_cores or baseline.shared_cores) and point.threads == baseline.threads
    )
    if not (point.mode == "strong" and comparable and baseline.breakdown and point.breakdown):
        return None
    ideal = baseline.breakdown.seconds["compute"] * baseline.devices / point.devices
    return max(0.0, point.breakdown.seconds["compute"] - ideal) if point is not baseline else None


def _share(share: float) -> str:
    return "nearly all" if share > 0.97 else f"{share:.0%}"


def _notes(diagnosis: Diagnosis) -> Iterator[str]:
    point, breakdown = diagnosis.point, diagnosis.breakdown
    if breakdown.unexplained >= NOTABLE_SHARE:
        yield (
            "The timed steps were slower than the controls explain. The warm-up may have been too "
            "short (--warmup-seconds), a disk's cache cold, or the machine busy."
        )
    elif breakdown.unexplained <= -NOTABLE_SHARE:
        yield (
            "The controls were slower than the timed steps. The machine's speed changed, or the "
            "run was so short that input read ahead fed it (--seconds)."
        )
    compute = breakdown.worker_compute
    if breakdown.bottleneck == "communication" and max(compute) >= FAR_SLOWER * min(compute) > 0:
        yield (
            f"Worker {breakdown.slowest_worker} computes for "
            f"{max(compute) / min(compute):.1f} times as long as the fastest. A slow worker also "
            "slows its part of the all-reduce, so look at it before the network."
        )
    if breakdown.host_bound and breakdown.bottleneck != "host":
        yield "Compute here is the host's time to launch kernels, so faster GPUs would not cut it."
    if point.shared_cores:
        yield "The devices shared cores, so compute includes their waiting for one another."
    elif (
        point.mode == "strong" and diagnosis.small_batch_seconds is None and not _is_baseline(point)
    ):
        yield (
            "To see the loss from the smaller batch, diagnose fewer --devices at the same global "
            "batch and --threads."
        )
    yield from (note.text for note in point.notes if note.kind in _NOTES_KEPT)


def _is_baseline(point: Point) -> bool:
    return point.devices == 1 or bool(point.speedup and point.devices == point.baseline_devices)


def _advice(part: str, point: Point, breakdown: Breakdown) -> str:
    """Return the words that follow "try". `part` is one of NAMES."""
    match part:
        case "host":
            return _for_host(point)
        case "communication":
            return _for_communication(point)
        case "input":
            return _for_input(point)
        case "straggler":
            return _for_straggler(point, breakdown)
        case "small_batch":
            return f"{_larger_batch(point)}, or --mode weak"
    return _for_compute(point)


def _larger_batch(point: Point) -> str:
    if point.mode == "strong":
        return f"--global-batch-size {2 * (point.global_batch_size or 0)}"
    return f"--batch-size {2 * (point.batch_size or 0)}"


def _for_communication(point: Point) -> str:
    ran = resolve_strategy(point.effective_strategy or point.strategy, clustered=point.nodes > 1)
    nccl = next((one for one in ran.topology.strategies() if one.needs_nccl), None)
    if nccl and point.device_type == "gpu" and point.effective_collective != "nccl":
        return f"--strategy {nccl.name}"
    larger = f"{_larger_batch(point)}, which sums the gradients half as often"
    if point.servers:
        more = f"--parameter-servers {2 * point.servers}" if point.server_nodes else "servers"
        return f"{more} on machines of their own with --separate-servers, or {larger}"
    if point.nodes == 1 or point.settings.get("compression") == "fp16":
        return larger
    alike = (one for one in STRATEGIES.values() if one.topology.framework == ran.topology.framework)
    able = next(one for one in (ran, *alike) if "compression" in one.options)
    switch = "" if able is ran else f"--strategy {able.name} "
    return f"{switch}--compression fp16, which halves the bytes, or {larger}"


def _for_input(point: Point) -> str:
    threads = f"--threads {2 * (point.threads or 1)} if there are cores to spare"
    disk = "--stage-data" if point.nodes > 1 else "--data-dir"
    if point.spec and (point.spec.script or point.spec.has_user_dataset):
        # The flags that move tfdist's own data would do nothing for the user's.
        faster = _FASTER_INPUT.get(point.input or "")
        sooner = faster and _SPLIT_SOONER.get(point.input_split or "")
        return "; or ".join(filter(None, (sooner, faster, threads)))
    if point.dataset == "synthetic":
        return threads
    return f"{threads}, or smaller files on a local disk with {disk}"


def _for_straggler(point: Point, breakdown: Breakdown) -> str:
    compute = breakdown.worker_compute
    if (ratio := max(compute) / min(compute)) < SLOW_WORKER:
        return f"{_larger_batch(point)}, which evens out the workers' steps"
    worker = f"worker {breakdown.slowest_worker}, which takes {ratio:.1f} times as long"
    if point.nodes > 1:
        return f"--hosts without the node of {worker} as the fastest"
    return f"--rerun all once nothing else uses the device of {worker} as the fastest"


def _for_host(point: Point) -> str:
    larger = f"{_larger_batch(point)}, which gives each kernel twice the work"
    flag = _loop_speed_up(point)
    return f"{flag}, or {larger}" if flag else larger


def _loop_speed_up(point: Point) -> str | None:
    if not (point.loop and point.spec and point.device_type):
        return None
    return point.loop.speed_up(point.spec, point.loop_settings, point.device_type)


def _for_compute(point: Point) -> str:
    if (
        point.device_type == "gpu"
        and "precision" not in point.settings
        and point.precision == "fp32"
        and not is_keras_file(point.model or "")
    ):
        return "--precision fp16"
    if flag := _loop_speed_up(point):
        return flag
    more = f"--devices {2 * point.devices}"
    return f"{more} on more cores or --hosts" if point.device_type == "cpu" else more
