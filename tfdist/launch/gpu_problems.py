"""Find out why a framework could not train on this machine's GPUs, before any run is paid for."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping

from tfdist.spec import entry_points
from tfdist.spec.entry_points import python_arguments
from tfdist.util.cuda_environment import CHOICE_VARIABLE, cuda_environment, prefers_pip
from tfdist.util.errors import InputError
from tfdist.util.frameworks import environ_for, find_package
from tfdist.util.gpus import NVML_ORDER, Gpu, GpuInventory

# TensorFlow 2.22's wheels pass over older GPUs, and run on the CPU without an error.
MIN_COMPUTE_CAPABILITY = (6, 0)
# They are built on CUDA 12.
MIN_DRIVER = 525
# From this release on, cuDNN leaves out V100s and P100s. TensorFlow finds out only as it convolves.
NEW_CUDNN, NEW_CUDNN_CAPABILITY = (9, 11), (7, 5)
# CUDA 13's ptxas leaves out the same GPUs, and Blackwell needs that of CUDA 12.8.
NEW_PTXAS = (13,)
BLACKWELL_PTXAS, BLACKWELL_CAPABILITY = (12, 8), (10, 0)


def find_gpu_problem(
    inventory: GpuInventory, libraries: Mapping[str, str], environ: Mapping[str, str]
) -> InputError | None:
    return _as_error(
        _known_problem(inventory)
        or _age_problem(inventory)
        or _library_problem(inventory, libraries, environ)
        or _tensorflow_problem(inventory, environ)
    )


def find_torch_problem(inventory: GpuInventory, environ: Mapping[str, str]) -> InputError | None:
    """Find the same for PyTorch. Without it, its points are skipped, which is no problem here."""
    if (known := _known_problem(inventory)) or not find_package("torch", "torch"):
        return _as_error(known)
    probe = _probe(entry_points.TORCH_PROBE, environ_for("torch", environ), "gpus")
    said = probe.stderr.strip().splitlines() or [f"it ended with status {probe.returncode}"]
    cause = f"PyTorch cannot use this machine's GPUs: {said[-1].rstrip('.')}."
    fix = (
        f"Point pip at a PyTorch whose CUDA suits them and driver {inventory.driver}, and run "
        "`tfdist setup torch --reinstall`"
    )
    return _as_error((cause, fix) if probe.returncode else None)


def _as_error(found: tuple[str, str] | None) -> InputError | None:
    if found is None:
        return None
    cause, fix = found
    return InputError(cause, f"{fix}, or pass --device-type cpu to measure the CPUs.")


def _known_problem(inventory: GpuInventory) -> tuple[str, str] | None:
    if not inventory.driver:
        return (
            "this machine has NVIDIA GPUs, and no driver answers for them.",
            "Install the driver (in a container, pass the GPUs in)",
        )
    if not inventory.visible:
        return "this machine has GPUs, and CUDA_VISIBLE_DEVICES hides them all.", "Unset it"
    return None


def _age_problem(inventory: GpuInventory) -> tuple[str, str] | None:
    oldest = min(inventory.visible, key=lambda gpu: gpu.compute_capability)
    if oldest.compute_capability < MIN_COMPUTE_CAPABILITY:
        return (
            f"the {oldest.name} is older than the compute capability 6.0 TensorFlow needs.",
            "Use a newer GPU",
        )
    return None


def _library_problem(
    inventory: GpuInventory, libraries: Mapping[str, str], environ: Mapping[str, str]
) -> tuple[str, str] | None:
    def unsuited(name: str, gpu: Gpu, requirement: str) -> tuple[str, str]:
        fix = f"Run {sys.executable} -m pip install '{requirement}'"
        fix += "" if prefers_pip(environ) else f" and unset {CHOICE_VARIABLE}"
        return f"{name} {libraries[name]} does not support the {gpu.name}.", fix

    cudnn, ptxas = (_numbers(libraries.get(name, "")) for name in ("cuDNN", "ptxas"))
    for gpu in inventory.visible:
        old = gpu.compute_capability < NEW_CUDNN_CAPABILITY
        if old and cudnn >= NEW_CUDNN:
            return unsuited("cuDNN", gpu, "nvidia-cudnn-cu12<9.11")
        new = gpu.compute_capability >= BLACKWELL_CAPABILITY
        if (old and ptxas >= NEW_PTXAS) or (new and () < ptxas < BLACKWELL_PTXAS):
            return unsuited("ptxas", gpu, "nvidia-cuda-nvcc-cu12>=12.8")
    return None


def _tensorflow_problem(
    inventory: GpuInventory, environ: Mapping[str, str]
) -> tuple[str, str] | None:
    usable, log = ask_tensorflow(environ)
    if usable >= len(inventory.visible):
        return None
    # This is checked only now, since NVIDIA's compatibility libraries can make an old driver serve.
    if _numbers(inventory.driver) < (MIN_DRIVER,):
        return (
            f"the NVIDIA driver {inventory.driver} is too old for TensorFlow's CUDA 12.",
            f"Install driver {MIN_DRIVER} or later",
        )
    cause = f"this machine has {len(inventory.visible)} GPUs, and TensorFlow can use {usable}."
    if usable and any(gpu.is_slice for gpu in inventory.visible):
        return (
            f"{cause} MIG has divided them.",
            "Turn MIG off, name one slice in CUDA_VISIBLE_DEVICES",
        )
    if failure := re.search(r"failed call to cuInit: (.*)", log):
        return (
            f"{cause} CUDA does not start: {failure[1].strip()}",
            "Behind an NVSwitch, start nvidia-fabricmanager. Otherwise reboot",
        )
    return cause, "Install the CUDA libraries with pip install 'tensorflow[and-cuda]'"


def ask_tensorflow(environ: Mapping[str, str]) -> tuple[int, str]:
    """Return how many GPUs TensorFlow can use, and what it logged as it looked for them."""
    probe = _probe(entry_points.GPU_PROBE, {**environ, "TF_CPP_MIN_LOG_LEVEL": "0"})
    return int(probe.stdout.split()[-1]) if probe.returncode == 0 else 0, probe.stderr


def find_cuda_libraries(environ: Mapping[str, str]) -> dict[str, str]:
    """Load the CUDA libraries in another process, as a worker will, and return their versions."""
    probe = _probe(entry_points.CUDA_PROBE, environ)
    if probe.returncode:
        said = "".join(f"\n  | {line}" for line in probe.stderr.splitlines()[-1:])
        raise InputError(
            f"loading the CUDA libraries ended a process with status {probe.returncode}.{said}",
            "Install them again with pip install --force-reinstall 'tensorflow[and-cuda]', "
            "or pass --device-type cpu to measure the CPUs.",
        )
    return dict(json.loads(probe.stdout.splitlines()[-1]))


def _probe(
    program: str, environ: Mapping[str, str], *arguments: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, *python_arguments(program), *arguments],
        env=cuda_environment({**environ, **NVML_ORDER}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
