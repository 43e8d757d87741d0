"""Set TensorFlow up, and build a strategy on this worker's share of the machine's devices."""

from pkgutil import resolve_name

import tensorflow as tf

from tfdist.distribute.strategy import Strategy, StrategySetup
from tfdist.spec.job import Job
from tfdist.spec.layout import DeviceType
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import STRATEGIES
from tfdist.util.errors import InfeasibleError


def create_strategy(
    name: str,
    spec: RunSpec,
    *,
    device_type: DeviceType,
    local_replicas: int = 1,
    first_gpu: int = 0,
    overlap: bool = False,
    supervised: bool = False,
) -> Strategy:
    """Build a strategy, once per process and before any use of TensorFlow fixes its devices."""
    info = STRATEGIES[name]
    devices = _claim_devices(device_type, local_replicas, first_gpu)
    setup = StrategySetup(
        variant=info.variant, spec=spec, devices=devices, overlap=overlap, supervised=supervised
    )
    strategy: Strategy = resolve_name(info.topology.factory)(setup)
    return strategy


def _claim_devices(device_type: DeviceType, count: int, first_gpu: int) -> tuple[str, ...]:
    if device_type == "gpu":
        gpus = tf.config.list_physical_devices("GPU")
        claimed = gpus[first_gpu : first_gpu + count]
        if len(claimed) < count:
            raise InfeasibleError(
                f"this worker needs {first_gpu + count} GPUs, and TensorFlow sees {len(gpus)}.",
                "Check CUDA_VISIBLE_DEVICES, or use fewer --devices.",
            )
        tf.config.set_visible_devices(claimed, "GPU")
        for gpu in claimed:
            tf.config.experimental.set_memory_growth(gpu, True)
    else:
        tf.config.set_visible_devices([], "GPU")
        if count > 1:
            cpu = tf.config.list_physical_devices("CPU")[0]
            virtual = [tf.config.LogicalDeviceConfiguration() for _ in range(count)]
            tf.config.set_logical_device_configuration(cpu, virtual)
    return tuple(f"/device:{device_type.upper()}:{index}" for index in range(count))


def start_tensorflow(job: Job, first_gpu: int = 0) -> Strategy:
    """Set this process's threads and devices, and wait for the other workers."""
    tf.config.threading.set_intra_op_parallelism_threads(job.layout.threads)
    tf.config.threading.set_inter_op_parallelism_threads(job.inter_op_threads)
    if job.spec.deterministic:
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_op_determinism()
    strategy = create_strategy(
        job.strategy,
        job.spec,
        device_type=job.layout.device_type,
        local_replicas=job.local_replicas,
        first_gpu=first_gpu,
        overlap=LOOPS[job.loop].can_overlap(job.spec, job.tuning.settings),
        supervised=True,
    )
    strategy.barrier()
    return strategy
