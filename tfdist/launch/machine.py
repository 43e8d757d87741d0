"""What this machine has, found without importing TensorFlow."""

import os
import platform
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Self

import psutil

from tfdist.install.horovod.detect import HorovodInstall, find_horovod
from tfdist.launch.gpu_problems import find_gpu_problem
from tfdist.results.record import Environment
from tfdist.spec.layout import DeviceType
from tfdist.spec.loops.builtin_loop import Kernels, Tuning, choose_tuning
from tfdist.spec.version import __version__
from tfdist.util.cores import Cores
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.gpus import GpuInventory, find_gpus

# Raise this in a release that changes how fast or how well existing options train. Any other
# release then still finds, resumes and pools the runs of the ones before it.
TRAINER_REVISION = "1"

# Named one by one, because the TF_ and HOROVOD_ prefixes also hold tokens and keys.
RECORDED_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HOROVOD_AUTOTUNE",
    "HOROVOD_CPU_OPERATIONS",
    "HOROVOD_CYCLE_TIME",
    "HOROVOD_FUSION_THRESHOLD",
    "HOROVOD_HIERARCHICAL_ALLREDUCE",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "TF_CUDNN_USE_AUTOTUNE",
    "TF_DETERMINISTIC_OPS",
    "TF_ENABLE_ONEDNN_OPTS",
    "TF_GPU_ALLOCATOR",
    "TF_GPU_THREAD_MODE",
    "TF_XLA_FLAGS",
    "XLA_FLAGS",
)
RECORDED_PREFIX = "NCCL_"
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD")


@dataclass
class Machine:
    """A node that runs are placed on. Each slow look-up is made once, when first needed."""

    cores: Cores = field(default_factory=Cores.detect)
    inventory: GpuInventory = field(default_factory=find_gpus)
    variables: dict[str, str] = field(default_factory=dict)
    """What workers get on top of this machine's environment."""

    @classmethod
    def with_variables(cls, variables: dict[str, str]) -> Self:
        return cls(inventory=find_gpus(variables=variables), variables=variables)

    @property
    def gpu_count(self) -> int:
        return len(self.inventory.visible)

    def device_type(self, requested: str) -> DeviceType:
        """Resolve `auto`. GPUs that TensorFlow cannot use are an error, never a silent fallback."""
        if requested == "cpu" or (requested == "auto" and not self.inventory.present):
            return "cpu"
        if self.inventory.present and (problem := self._gpu_problem):
            raise problem
        return "gpu"

    def tuning(
        self, device_type: DeviceType, kernels: Kernels, xla: Literal["auto", "on", "off"]
    ) -> Tuning:
        return choose_tuning(device_type, kernels, xla)

    def horovod(self) -> HorovodInstall:
        if isinstance(self._horovod, InfeasibleError):
            raise self._horovod
        return self._horovod

    def environment(self, device_type: DeviceType, *, horovod: bool) -> Environment:
        versions = dict(self._versions)
        gpus = self.inventory.visible if device_type == "gpu" else ()
        if gpus:
            versions["nvidia_driver"] = self.inventory.driver
        if horovod and isinstance(self._horovod, HorovodInstall):
            versions["horovod"] = self._horovod.version + "+nccl" * self._horovod.nccl
        models = " + ".join(dict.fromkeys(gpu.name for gpu in gpus))
        return Environment(
            device_model=self._cpu_model if device_type == "cpu" else models or "GPU",
            cpu_model=self._cpu_model,
            cpu_count=os.cpu_count() or 1,
            gpu_count=self.inventory.present,
            memory_bytes=psutil.virtual_memory().total,
            hostname=socket.gethostname(),
            platform=platform.platform(),
            tfdist_version=__version__,
            versions=versions,
            variables=recorded_variables(os.environ | self.variables),
        )

    @cached_property
    def _horovod(self) -> HorovodInstall | InfeasibleError:
        try:
            return find_horovod()
        except InfeasibleError as error:
            return error

    @cached_property
    def _versions(self) -> dict[str, str]:
        return {
            "tfdist_trainer": TRAINER_REVISION,
            "python": ".".join(platform.python_version_tuple()[:2]),
            "tensorflow": version("tensorflow"),
            "keras": version("keras"),
        }

    @cached_property
    def _cpu_model(self) -> str:
        cpuinfo = Path("/proc/cpuinfo")
        for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
        return platform.processor() or platform.machine()

    @cached_property
    def _gpu_problem(self) -> InputError | None:
        return find_gpu_problem(self.inventory, self.variables)


def recorded_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in sorted(environ.items())
        if (name in RECORDED_VARIABLES or name.startswith(RECORDED_PREFIX))
        and not any(word in name for word in _SECRET_WORDS)
    }
