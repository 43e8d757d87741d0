"""Declare what the loops that run on TensorFlow have in common."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfdist.spec.loops.loop_info import FrameworkFailure, LoopInfo, NodeFacts

ONEDNN_SWITCH = "TF_ENABLE_ONEDNN_OPTS"
_CPU_INFO = Path("/proc/cpuinfo")
# Left to itself, TensorFlow uses oneDNN only on Linux, and only with these x86 instructions or
# on Arm's Neoverse V1.
_ONEDNN_BY_DEFAULT = re.compile(
    r"\b(avx512_vnni|avx512_bf16|avx_vnni|amx_tile|amx_int8|amx_bf16)\b|CPU part\s*: 0xd40\b"
)
# Only TensorFlow's own allocator raises ResourceExhaustedError. A copy to a full GPU, the search
# for a convolution algorithm, cuDNN, cuBLAS and NCCL each say it in an error of another kind.
_GPU_IS_FULL = re.compile(
    "Dst tensor is not initialized|RESOURCE_EXHAUSTED|STATUS_ALLOC_FAILED|out.of.memory", re.I
)


@dataclass(frozen=True, kw_only=True)
class TensorFlowLoopInfo(LoopInfo):
    packages: Mapping[str, str] = field(
        default_factory=lambda: {"tensorflow": "TensorFlow", "keras": "Keras"}
    )
    variables: Mapping[str, str] = field(
        default_factory=lambda: {"KERAS_BACKEND": "tensorflow", "NO_GCE_CHECK": "true"}
    )
    recorded_variables: tuple[str, ...] = (
        "TF_CUDNN_USE_AUTOTUNE",
        "TF_DETERMINISTIC_OPS",
        ONEDNN_SWITCH,
        "TF_GPU_ALLOCATOR",
        "TF_GPU_THREAD_MODE",
        "TF_XLA_FLAGS",
        "XLA_FLAGS",
    )
    unranked: tuple[str, ...] = ("onednn",)

    def examine_node(self) -> NodeFacts:
        """Find whether a TensorFlow process started here, in this environment, would use oneDNN."""
        asked = os.environ.get(ONEDNN_SWITCH, "").lower()
        if asked in ("0", "false", "1", "true"):
            return {"onednn": asked in ("1", "true")}
        cpu = _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
        return {"onednn": bool(_ONEDNN_BY_DEFAULT.search(cpu))}

    def failure_kind(self, error: Exception) -> FrameworkFailure | None:
        classes = {kind.__name__ for kind in type(error).__mro__}
        full = "OpError" in classes and _GPU_IS_FULL.search(str(error))
        if full or "ResourceExhaustedError" in classes:
            return "out_of_memory"
        return "collective_timeout" if "DeadlineExceededError" in classes else None
