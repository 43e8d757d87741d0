"""What to try against the part of a step that costs the most."""

from tfdist.analysis.breakdown import Breakdown
from tfdist.analysis.point import Point
from tfdist.spec.code_names import is_keras_file

SLOW_WORKER = 1.15
"""Times the fastest worker's compute. With less, the workers only take turns at being last."""


def advice(part: str, point: Point, breakdown: Breakdown) -> str:
    """Words to follow "try". `part` is one of the breakdown's, or "small_batch"."""
    match part:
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
    family = (point.effective_strategy or point.strategy).partition(":")[0]
    if point.device_type == "gpu" and point.effective_collective != "nccl":
        return f"--strategy {family}:nccl"
    larger = f"{_larger_batch(point)}, which sums the gradients half as often"
    if point.nodes == 1 or point.settings.get("compression") == "fp16":
        return larger
    switch = "" if family == "horovod" else "--strategy horovod "
    return f"{switch}--compression fp16, which halves the bytes, or {larger}"


def _for_input(point: Point) -> str:
    threads = f"--threads {2 * (point.threads or 1)} if there are cores to spare"
    disk = "--stage-data" if point.nodes > 1 else "--data-dir"
    if point.dataset == "synthetic":
        return threads
    return f"{threads}, or smaller files on a local disk with {disk}"


def _for_straggler(point: Point, breakdown: Breakdown) -> str:
    own = breakdown.worker_compute
    if (ratio := max(own) / min(own)) < SLOW_WORKER:
        return f"{_larger_batch(point)}, which evens out the workers' steps"
    worker = f"worker {breakdown.slowest_worker}, which takes {ratio:.1f} times as long"
    if point.nodes > 1:
        return f"--hosts without the node of {worker} as the fastest"
    return f"--rerun all once nothing else uses the device of {worker} as the fastest"


def _for_compute(point: Point) -> str:
    own = point.spec and point.spec.has_user_model  # which runs as it is, or is refused
    if point.kernels == "stock" and point.device_type == "cpu" and not own:
        return "--kernels tuned"
    if (
        point.device_type == "gpu"
        and "precision" not in point.settings
        and not is_keras_file(point.model or "")
    ):
        return "--precision fp16"
    if point.device_type == "gpu" and not point.xla and not own:
        return "--xla on"
    more = f"--devices {2 * point.devices}"
    return f"{more} on more cores or --hosts" if point.device_type == "cpu" else more
