"""Work out the operations and the energy of a point, and how much of its GPUs' peak it reached."""

from collections.abc import Sequence
from statistics import fmean

from tfdist.analysis.point import Point
from tfdist.analysis.prices.gpu_specs import find_gpu
from tfdist.analysis.statistics import sample_of
from tfdist.results.diagnostics import WorkerUsage
from tfdist.results.record import RunRecord


def computes_in(point: Point) -> str:
    """Return "fp32", "tf32", "fp16" or "bf16"."""
    policy = point.precision or ""
    half = "bf16" if "bfloat16" in policy or policy == "bf16" else "fp16"
    return half if "16" in policy else "tf32" if point.tf32 else "fp32"


def with_utilisation(point: Point, ok: Sequence[RunRecord]) -> Point:
    speed, flops = point.augmented_images_per_second, point.flops_per_example
    achieved = speed.times(flops) if speed and flops else None
    gpu = find_gpu(point.device_model or "") if point.device_type == "gpu" else None
    peak = gpu and gpu.peak_flops(computes_in(point))
    power, energy = (sample_of(map(of, ok)) for of in (_training_watts, _watt_hours))
    unique = point.images_per_second
    return point.but(
        flops_per_second=achieved,
        share_of_peak_flops=achieved.value / peak / point.devices if achieved and peak else None,
        gpu_watts=power and power.mean,
        energy_wh=energy and energy.mean,
        energy_wh_per_million_images=(
            power.mean * point.devices * 1e6 / unique.value / 3600 if power and unique else None
        ),
    )


def _metered(record: RunRecord) -> list[WorkerUsage]:
    return [worker for worker in record.usage.workers if worker.gpu_watts] if record.usage else []


def _training_watts(record: RunRecord) -> float | None:
    """Return one GPU's mean power over the samples that lie between warm-up and the last step."""
    if not (workers := _metered(record)):
        return None
    begun = sum(record.startup_seconds.values())
    warm = begun + sum(window.seconds for window in record.windows if window.warmup)
    ended = begun + sum(window.seconds for window in record.windows)
    ended += sum(epoch.evaluation_seconds for epoch in record.epochs)
    if len(record.attempts) > 1:  # Its windows began before its samples did.
        warm = begun
    watts = [
        value
        for worker in workers
        for index, value in enumerate(worker.gpu_watts)
        if warm <= index * worker.interval_seconds <= ended - worker.interval_seconds
    ]
    return fmean(watts) if watts else None


def _watt_hours(record: RunRecord) -> float | None:
    """Return the energy of all GPUs, or None if only the last of several attempts was sampled."""
    if not (workers := _metered(record)) or len(record.attempts) != 1:
        return None
    watts = fmean(fmean(worker.gpu_watts) for worker in workers)
    return watts * record.layout.devices * record.attempts[0].wall_seconds / 3600
