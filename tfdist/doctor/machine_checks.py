"""Make the checks of `tfdist doctor` that concern one machine."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pynvml

from tfdist.install.libraries import LIBRARIES
from tfdist.launch.machine import Machine
from tfdist.launch.mpi import MPI_NAMES, find_mpi
from tfdist.util.cache import cache_dir
from tfdist.util.cuda_environment import prefers_pip
from tfdist.util.cuda_versions import CUDA_LIBRARIES
from tfdist.util.errors import TfdistError
from tfdist.util.frameworks import find_package, main_framework
from tfdist.util.wording import counted

SHARED_MEMORY = Path("/dev/shm")
# Docker's default is 64 MB. NVIDIA asks for a gigabyte.
NCCL_SHARED_BYTES = 2**30
LOW_DISK_BYTES = 2 * 2**30
# TensorFlow 2.22's wheels hold kernels for compute capabilities 6.0 to 9.0, so not for Blackwell.
NEWEST_BUILT_GENERATION = 9

Verdict = Literal["ok", "warning", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Verdict
    finding: str
    fix: str = ""
    """The status is `ok`, `warning`, `failed` or `skipped`, with what was found and what to do."""


def check_machine(machine: Machine) -> list[Check]:
    environment = machine.environment("cpu")
    versions = {"tfdist": environment.tfdist_version} | environment.versions
    del versions["tfdist_trainer"]
    cores = machine.cores
    return [
        Check("versions", "ok", ", ".join(f"{name} {number}" for name, number in versions.items())),
        Check(
            "CPUs",
            "ok",
            f"{environment.cpu_model}: {counted(len(cores.physical), 'usable core')} in "
            f"{counted(len(cores.numa_nodes), 'NUMA node')}, "
            f"{_gigabytes(environment.memory_bytes)} of memory",
        ),
        *_gpus(machine),
        _shared_memory(machine),
        # Both Horovods check mpirun, which is listed once.
        *{c.name: c for name in LIBRARIES for c in _library(machine, name)}.values(),
        _disk(),
    ]


def _gpus(machine: Machine) -> Iterator[Check]:
    inventory = machine.inventory
    if not inventory.present:
        yield Check("GPUs", "ok", "none, so runs use the CPUs")
        return
    try:
        machine.device_type("gpu")
    except TfdistError as error:
        yield Check("GPUs", "failed", error.cause, error.fix)
        return
    names = [gpu.name for gpu in inventory.visible]
    found = " + ".join(f"{names.count(name)} × {name}" for name in dict.fromkeys(names))
    mixed = "Choose those of one model with CUDA_VISIBLE_DEVICES." * (len(set(names)) > 1)
    yield Check("GPUs", "warning" if mixed else "ok", f"{found}, driver {inventory.driver}", mixed)
    if any(gpu.is_stand_in for gpu in inventory.visible):
        found = "these GPUs are stand-ins, which compute nothing, so no sum is checked"
        yield Check("stand-in", "warning", found)
    of_tensorflow = main_framework() == "tensorflow"
    if of_tensorflow and any(
        gpu.compute_capability[0] > NEWEST_BUILT_GENERATION for gpu in inventory.visible
    ):
        yield Check(
            "kernels",
            "warning",
            "TensorFlow has none for these GPUs, and may take half an hour to compile them",
            "Raise --startup-timeout and --collective-timeout for the first run.",
        )
    if len(names) > 1:
        yield _topology([gpu.uuid for gpu in inventory.visible])
    if of_tensorflow:
        yield _cuda(machine)
    for notice in machine.notices:
        fix = "For other programs too, unset NCCL_NET and take /usr/local/gib off LD_LIBRARY_PATH."
        yield Check("NCCL settings", "warning", notice, fix)


def _topology(uuids: list[str]) -> Check:
    try:
        pynvml.nvmlInit()
        try:
            handles = [pynvml.nvmlDeviceGetHandleByUUID(uuid) for uuid in uuids]
            links = [_link(*pair) for pair in itertools.combinations(handles, 2)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return Check("topology", "warning", f"NVML cannot tell: {error}", "See nvidia-smi topo -m.")
    found = ", ".join(f"{links.count(link)} over {link}" for link in dict.fromkeys(links))
    return Check("topology", "ok", f"of {len(links)} pairs of GPUs, {found}")


def _link(first: object, second: object) -> str:
    # The indices are numbers, since some releases of the bindings define the read one as a tuple.
    for index, name in ((2, "NVLink"), (0, "PCIe peer-to-peer")):
        with suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetP2PStatus(first, second, index) == pynvml.NVML_P2P_STATUS_OK:
                return name
    apart = pynvml.nvmlDeviceGetTopologyCommonAncestor(first, second) >= pynvml.NVML_TOPOLOGY_SYSTEM
    return "host memory, across sockets" if apart else "host memory"


def _cuda(machine: Machine) -> Check:
    loaded = machine.cuda_libraries("gpu") or {}
    found = ", ".join(f"{name} {version}" for name, version in loaded.items())
    found = f"loaded {found or 'none'}, with "
    found += "pip's first" if prefers_pip(machine.environ) else "the system's first"
    if missing := [name for name in CUDA_LIBRARIES if name not in loaded]:
        fix = "Run pip install 'tensorflow[and-cuda]'."
        return Check("CUDA", "warning", f"{found}. Missing: {', '.join(missing)}.", fix)
    return Check("CUDA", "ok", found)


def _shared_memory(machine: Machine) -> Check:
    free = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    found = f"{_gigabytes(free)} free in {SHARED_MEMORY}"
    if machine.gpu_count > 1 and free < NCCL_SHARED_BYTES // 2:
        fix = "NCCL may fail. Start the container with --shm-size=1g or --ipc=host."
        return Check("shared memory", "warning", found, fix)
    return Check("shared memory", "ok", found)


def _library(machine: Machine, name: str) -> Iterator[Check]:
    title, framework = LIBRARIES[name].title, LIBRARIES[name].framework
    if not find_package(framework, framework):
        return
    try:
        build = machine.library(name)
    except TfdistError as error:
        yield Check(title, "warning", error.cause, error.fix)
        return
    transports = {"Gloo": build.gloo, "MPI": build.mpi, "NCCL": build.nccl}
    found = f"{build.version} with {', '.join(one for one, has in transports.items() if has)}"
    if machine.gpu_count and not build.nccl:
        fix = f"Its gradients go through the CPU. Install NCCL, and run tfdist setup {name}."
        yield Check(title, "warning", found, fix)
    else:
        yield Check(title, "ok", found)
    if build.mpi and (flavour := find_mpi()):
        yield Check("mpirun", "ok", MPI_NAMES[flavour])
    elif build.mpi:
        yield Check("mpirun", "warning", "not on PATH", f"Only {name}:mpi needs it.")


def _disk() -> Check:
    cache = cache_dir()
    free = shutil.disk_usage(next(path for path in (cache, *cache.parents) if path.exists())).free
    fix = "Set TFDIST_CACHE to a folder with more room." * (free < LOW_DISK_BYTES)
    return Check("disk", "warning" if fix else "ok", f"{_gigabytes(free)} free for {cache}", fix)


def _gigabytes(size: int) -> str:
    return f"{size / 2**30:,.{0 if size >= 10 * 2**30 else 2}f} GB"
