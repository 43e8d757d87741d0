"""Find what this machine has, without importing a framework."""

import os
import platform
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import psutil

from tfdist.install.libraries import LIBRARIES
from tfdist.launch.gpu_problems import find_cuda_libraries, find_gpu_problem, find_torch_problem
from tfdist.results.record import FABRIC_PREFIXES, Environment
from tfdist.spec.families.topology import LibraryBuild, StrategyInfo, Topology
from tfdist.spec.layout import DeviceType
from tfdist.spec.loops.loop_info import NodeFacts
from tfdist.spec.loops.loop_registry import DEFAULT_LOOP, LOOPS
from tfdist.spec.strategies import FAMILIES
from tfdist.spec.version import __version__
from tfdist.util.cores import Cores
from tfdist.util.cuda_environment import CHOICE_VARIABLE, GIB_DROPPED, has_unusable_gib
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.frameworks import Framework, main_framework, package_version
from tfdist.util.gpus import GpuInventory, find_gpus

# Raise this in a release that changes what existing options learn. Any other release still finds
# and resumes the runs of the ones before it. For a change of speed, raise a loop's step_revision.
TRAINER_REVISION = "1"

# They are named one by one, because the libraries' prefixes also hold tokens and keys.
RECORDED_VARIABLES = {
    *("CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "OMP_NUM_THREADS", CHOICE_VARIABLE),
    *(name for family in FAMILIES for name in family.recorded_variables),
    *(name for loop in LOOPS.values() for name in loop.recorded_variables),
}
RECORDED_PREFIXES = ("NCCL_", *FABRIC_PREFIXES)
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD")

_version = cache(package_version)


@dataclass
class Machine:
    """A Machine describes one node. Each slow look-up is made once, when it is first needed."""

    cores: Cores = field(default_factory=Cores.detect)
    inventory: GpuInventory = field(default_factory=find_gpus)
    variables: dict[str, str] = field(default_factory=dict)
    """Workers get these on top of this machine's environment."""
    same_python = True
    """This is False where the workers will use packages that cannot be seen from here."""
    _builds: dict[str, LibraryBuild | InfeasibleError] = field(default_factory=dict, init=False)

    @classmethod
    def with_variables(cls, variables: dict[str, str]) -> Self:
        return cls(inventory=find_gpus(variables=variables), variables=variables)

    @property
    def gpu_count(self) -> int:
        return len(self.inventory.visible)

    @property
    def environ(self) -> dict[str, str]:
        """Return the environment from which a worker's is made."""
        return {**os.environ, **self.variables}

    def cuda_libraries(self, device_type: DeviceType) -> dict[str, str] | None:
        """Return the versions that a worker will load, or None if they cannot be known here."""
        return self._cuda_libraries if device_type == "gpu" and self.gpu_count else {}

    @cached_property
    def notices(self) -> list[str]:
        """List what the user has yet to be told of how GPU workers are set up here."""
        return [GIB_DROPPED] if has_unusable_gib(self.environ) else []

    def device_type(self, requested: str, framework: Framework = "tensorflow") -> DeviceType:
        """Resolve `auto`. GPUs that cannot be used are an error, never a silent fallback."""
        if requested == "cpu" or (requested == "auto" and not self.inventory.present):
            return "cpu"
        if self.inventory.present:
            # Where TensorFlow is missing, its points are skipped, and PyTorch is all that can run.
            of_torch = framework == "torch" or main_framework() == "torch"
            if problem := self._torch_problem if of_torch else self._gpu_problem:
                raise problem
        return "gpu"

    def loop_facts(self, loop: str) -> NodeFacts:
        return LOOPS[loop].examine_node()

    def library(self, name: str) -> LibraryBuild:
        """Return the build of an optional library, or raise InfeasibleError if none loads."""
        if isinstance(build := self._look_for(name), InfeasibleError):
            raise build
        return build

    def build_for(self, topology: Topology) -> LibraryBuild | None:
        """Return the build of the library that a family needs, if it needs one."""
        return self.library(topology.library) if topology.library else None

    def uses_mpirun(self, strategy: StrategyInfo) -> bool:
        return strategy.topology.uses_mpirun(strategy, self.build_for(strategy.topology))

    def environment(
        self, device_type: DeviceType, *, loop: str = DEFAULT_LOOP, libraries: tuple[str, ...] = ()
    ) -> Environment:
        """Describe this machine, with the versions of the loop's packages and of `libraries`."""
        framework = LOOPS[loop].framework
        versions = {
            "tfdist_trainer": TRAINER_REVISION,
            "python": ".".join(platform.python_version_tuple()[:2]),
            **{name: v for name in LOOPS[loop].packages if (v := _version(name, framework))},
        }
        gpus = self.inventory.visible if device_type == "gpu" else ()
        if gpus:
            versions["nvidia_driver"] = self.inventory.driver
        for name in libraries:
            if isinstance(build := self._look_for(name), LibraryBuild):
                versions.setdefault(name, build.version + "+nccl" * build.nccl)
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
            variables=recorded_variables(self.environ),
            # PyTorch pins its CUDA libraries, so its own version stands for them.
            cuda_libraries=self.cuda_libraries(device_type) if framework == "tensorflow" else {},
        )

    def _look_for(self, library: str) -> LibraryBuild | InfeasibleError:
        if library not in self._builds:
            try:
                self._builds[library] = LIBRARIES[library].find()
            except InfeasibleError as error:
                self._builds[library] = error
        return self._builds[library]

    @cached_property
    def _cpu_model(self) -> str:
        cpuinfo = Path("/proc/cpuinfo")
        for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
        return platform.processor() or platform.machine()

    @cached_property
    def _cuda_libraries(self) -> dict[str, str]:
        return find_cuda_libraries(self.environ)

    @cached_property
    def _torch_problem(self) -> InputError | None:
        return find_torch_problem(self.inventory, self.environ)

    @cached_property
    def _gpu_problem(self) -> InputError | None:
        return find_gpu_problem(self.inventory, self.cuda_libraries("gpu") or {}, self.environ)


def recorded_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in sorted(environ.items())
        if (name in RECORDED_VARIABLES or name.startswith(RECORDED_PREFIXES))
        and not any(word in name for word in _SECRET_WORDS)
    }
