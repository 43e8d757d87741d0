"""Build a strategy by name, on this worker's share of the machine's devices."""

from pkgutil import resolve_name

import tensorflow as tf

from tfdist.distribute.strategy import Strategy, StrategySetup
from tfdist.spec.layout import DeviceType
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
    """Call this once per process, before any other use of TensorFlow, which fixes its devices."""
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
        own = gpus[first_gpu : first_gpu + count]
        if len(own) < count:
            raise InfeasibleError(
                f"this worker needs {first_gpu + count} GPUs, and TensorFlow sees {len(gpus)}.",
                "Check CUDA_VISIBLE_DEVICES, or use fewer --devices.",
            )
        tf.config.set_visible_devices(own, "GPU")
        for gpu in own:
            tf.config.experimental.set_memory_growth(gpu, True)
    else:
        tf.config.set_visible_devices([], "GPU")
        if count > 1:
            cpu = tf.config.list_physical_devices("CPU")[0]
            virtual = [tf.config.LogicalDeviceConfiguration() for _ in range(count)]
            tf.config.set_logical_device_configuration(cpu, virtual)
    return tuple(f"/device:{device_type.upper()}:{index}" for index in range(count))
