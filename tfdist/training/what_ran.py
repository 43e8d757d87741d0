"""Find out from TensorFlow what really ran, before the first step and after the last."""

import math
import os
import statistics
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfdist.distribute.strategy import Strategy
from tfdist.models.dissect import training_flops
from tfdist.results.record import Closing, Effective
from tfdist.spec.job import Job
from tfdist.spec.loops.builtin_loop import can_overlap
from tfdist.training.step import TrainStep
from tfdist.worker.resource_usage import peak_memory
from tfdist.worker.self_checks import NO_BF16, describe_run

OVERLAP_PROBES = 3
# Less than this is only the order in which threads got to the clock.
MIN_OVERLAP_SECONDS = 0.001


def effective(
    job: Job, strategy: Strategy, model: keras.Model, graph: tf.Graph, *, rate: float, **found: Any
) -> Effective:
    on_gpu = strategy.setup.on_gpu
    precision = keras.mixed_precision.global_policy().name
    return describe_run(
        job,
        strategy,
        collective=strategy.describe(graph),
        precision=precision,
        tf32=on_gpu and _uses_tf32(),
        threads=tf.config.threading.get_intra_op_parallelism_threads(),
        inter_op_threads=tf.config.threading.get_inter_op_parallelism_threads(),
        learning_rate=rate,
        trainable_parameters=sum(math.prod(w.shape) for w in model.trainable_variables),
        flops_per_example=_flops(job, model),
        warnings=strategy.warnings() + (_gpu_warnings(precision) if on_gpu else []),
        **found,
    )


def closing(job: Job, strategy: Strategy, step: TrainStep, batches: Callable[[], Any]) -> Closing:
    """Read the peaks and the loss scale, and probe the overlap, which changes the weights."""
    scaling = step.loss_scale
    scale = float(strategy.local(scaling.scale)[0].numpy()) if scaling else None
    skipped = int(strategy.local(scaling.skipped)[0].numpy()) if scaling else 0
    used = peaks(strategy)
    lead = None
    # Deterministic ops forbid reading the clock.
    if strategy.replicas > 1 and not job.spec.deterministic:
        lead = _overlap_seconds(strategy, step, batches()) if can_overlap(job) else 0.0
    return Closing(
        peak_memory_bytes=used.peak_memory_bytes,
        peak_gpu_memory_bytes=used.peak_gpu_memory_bytes,
        overlap=None if lead is None else lead > MIN_OVERLAP_SECONDS,
        overlap_seconds=lead,
        loss_scale=scale,
        skipped_updates=skipped,
    )


def peaks(strategy: Strategy) -> Closing:
    gpus = strategy.setup.devices if strategy.setup.on_gpu else ()
    on_gpus = (tf.config.experimental.get_memory_info(gpu)["peak"] for gpu in gpus)
    return peak_memory(strategy, max(on_gpus, default=0))


def _flops(job: Job, model: keras.Model) -> float | None:
    if facts := job.program or job.user_model:
        return facts.flops
    return None if job.spec.allreduce_bytes else training_flops(model)


def _overlap_seconds(strategy: Strategy, step: TrainStep, batches: Any) -> float:
    leads = [step.probe(batches) for _ in range(OVERLAP_PROBES)]
    # Only the slowest worker can overlap: the others' sums must wait for its gradients.
    return max(0.0, statistics.median(strategy.gather(leads).max(axis=0).tolist()))


def _gpu_warnings(precision: str) -> list[str]:
    if precision == "mixed_bfloat16" and not _is_ampere_or_newer():
        return [NO_BF16]
    return []


def _uses_tf32() -> bool:
    allowed = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    enabled = bool(tf.config.experimental.tensor_float_32_execution_enabled())
    return allowed and enabled and _is_ampere_or_newer()


def _is_ampere_or_newer() -> bool:
    details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
    return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
