"""Choose kernels, compiler and process environment. The launcher reads this without TensorFlow."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Kernels = Literal["stock", "tuned"]

_ONEDNN_SWITCH = "TF_ENABLE_ONEDNN_OPTS"
# tf.distribute's input iterator makes glibc hand freed memory back at once, so gRPC's buffers fault
# in anew at every step. Horovod has no such iterator, and would win for a reason not its own.
_KEEP_FREED_MEMORY = {
    "MALLOC_TOP_PAD_": str(256 * 2**20),
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
}
_CPU_INFO = Path("/proc/cpuinfo")
# Left to itself, TensorFlow uses oneDNN only on Linux, and only with these x86 instructions or
# on Arm's Neoverse V1.
_ONEDNN_BY_DEFAULT = re.compile(
    r"\b(avx512_vnni|avx512_bf16|avx_vnni|amx_tile|amx_int8|amx_bf16)\b|CPU part\s*: 0xd40\b"
)


@dataclass(frozen=True)
class Tuning:
    """How a model will run. `environment` must be set before the worker process starts."""

    kernels: Kernels
    xla: bool
    onednn: bool
    environment: dict[str, str]


def choose_tuning(
    device_type: Literal["cpu", "gpu"], kernels: Kernels, xla: Literal["auto", "on", "off"]
) -> Tuning:
    """The fastest known settings. Batch, strategy and device count have no say in them.

    GPUs run the stock layers, which call cuDNN, under XLA. On CPUs, XLA's convolutions are slower
    than oneDNN's and take long to compile, so it is off unless asked for, as it is in Keras.
    """
    on_gpu = device_type == "gpu"
    allocator = _KEEP_FREED_MEMORY if kernels == "tuned" else {}
    if on_gpu:
        kernels = "stock"
    onednn = kernels == "tuned" or _onednn_by_default()
    return Tuning(
        kernels=kernels,
        xla=on_gpu if xla == "auto" else xla == "on",
        onednn=onednn,
        # Set even where it is the default, so that the record also holds for workers on other CPUs.
        environment={_ONEDNN_SWITCH: str(int(onednn)), **allocator},
    )


def _onednn_by_default() -> bool:
    """Whether a TensorFlow process started here, in this environment, would use oneDNN."""
    asked = os.environ.get(_ONEDNN_SWITCH, "").lower()
    if asked in ("0", "false", "1", "true"):
        return asked in ("1", "true")
    return _CPU_INFO.exists() and bool(_ONEDNN_BY_DEFAULT.search(_CPU_INFO.read_text()))
