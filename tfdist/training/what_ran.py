"""What really ran, as the workers find it before the first step and after the last."""

import math
import os
import resource
import statistics
import sys
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfdist.distribute.strategy import Strategy
from tfdist.results.record import Closing, Effective
from tfdist.spec.job import Job
from tfdist.training.step import TrainStep
from tfdist.worker.self_checks import gather_cpus

OVERLAP_PROBES = 3
# Less than this is only the order in which threads got to the clock.
MIN_OVERLAP_SECONDS = 0.001


def effective(
    job: Job, strategy: Strategy, model: keras.Model, graph: tf.Graph, *, counted: int, rate: float
) -> Effective:
    on_gpu = strategy.setup.on_gpu
    worker_cpus, common_core = gather_cpus(strategy)
    virtual_devices = len(strategy.setup.devices) > 1
    precision = keras.mixed_precision.global_policy().name
    return Effective(
        strategy=job.strategy,
        collective=strategy.describe(graph),
        replicas=counted,
        xla=job.tuning.xla,
        kernels=job.tuning.kernels,
        onednn=job.tuning.onednn,
        precision=precision,
        tf32=on_gpu and _uses_tf32(),
        threads=tf.config.threading.get_intra_op_parallelism_threads(),
        inter_op_threads=tf.config.threading.get_inter_op_parallelism_threads(),
        learning_rate=rate,
        trainable_parameters=sum(math.prod(w.shape) for w in model.trainable_variables),
        shared_cores=not on_gpu and (virtual_devices or common_core),
        worker_cpus=worker_cpus,
        warnings=strategy.warnings() + (_gpu_warnings(precision) if on_gpu else []),
    )


def closing(
    job: Job, strategy: Strategy, step: TrainStep, batches: Callable[[], Any], other_load: float
) -> Closing:
    """The overlap probes change the weights, so this comes after they are checked and saved."""
    scaling = step.loss_scale
    scale = float(strategy.local(scaling.scale)[0].numpy()) if scaling else None
    skipped = int(strategy.local(scaling.skipped)[0].numpy()) if scaling else 0
    used = peaks(strategy)
    lead = None
    if strategy.replicas > 1 and not job.spec.deterministic:  # which forbids reading the clock
        lead = _overlap_seconds(strategy, step, batches()) if job.can_overlap else 0.0
    return Closing(
        peak_memory_bytes=used.peak_memory_bytes,
        peak_gpu_memory_bytes=used.peak_gpu_memory_bytes,
        other_load=None if strategy.setup.on_gpu else other_load,
        overlap=None if lead is None else lead > MIN_OVERLAP_SECONDS,
        overlap_seconds=lead,
        loss_scale=scale,
        skipped_updates=skipped,
    )


def peaks(strategy: Strategy) -> Closing:
    memory, gpu_memory = strategy.gather([_peak_memory(), _peak_gpu_memory(strategy)]).max(axis=0)
    return Closing(peak_memory_bytes=int(memory), peak_gpu_memory_bytes=int(gpu_memory) or None)


def _overlap_seconds(strategy: Strategy, step: TrainStep, batches: Any) -> float:
    leads = [step.probe(batches) for _ in range(OVERLAP_PROBES)]
    # Only the slowest worker can overlap: the others' sums must wait for its gradients.
    return max(0.0, statistics.median(strategy.gather(leads).max(axis=0).tolist()))


def _peak_gpu_memory(strategy: Strategy) -> int:
    setup = strategy.setup
    if not setup.on_gpu:
        return 0
    return int(max(tf.config.experimental.get_memory_info(d)["peak"] for d in setup.devices))


def _peak_memory() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _gpu_warnings(precision: str) -> list[str]:
    if precision == "mixed_bfloat16" and not _is_ampere_or_newer():
        return [
            "GPUs before the A100 have no bf16 arithmetic, so this was computed in fp32. "
            "Use --precision fp16 for their tensor cores."
        ]
    return []


def _uses_tf32() -> bool:
    allowed = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    enabled = bool(tf.config.experimental.tensor_float_32_execution_enabled())
    return allowed and enabled and _is_ampere_or_newer()


def _is_ampere_or_newer() -> bool:
    details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
    return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
