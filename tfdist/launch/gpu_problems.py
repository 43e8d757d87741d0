"""Find out why TensorFlow could not train on this machine's GPUs, before any run is paid for."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata

from tfdist.spec import entry_points
from tfdist.spec.entry_points import python_arguments
from tfdist.util.errors import InputError
from tfdist.util.gpus import NVML_ORDER, GpuInventory

# TensorFlow 2.22's wheels pass over older GPUs, and run on the CPU without an error.
MIN_COMPUTE_CAPABILITY = (6, 0)
# They are built on CUDA 12.
MIN_DRIVER = 525
# From this release on, cuDNN leaves out V100s and P100s. TensorFlow finds out only as it convolves.
NEW_CUDNN, NEW_CUDNN_CAPABILITY = (9, 11), (7, 5)
_CUDNN_PACKAGE = "nvidia-cudnn-cu12"


def find_gpu_problem(
    inventory: GpuInventory, variables: Mapping[str, str] = {}
) -> InputError | None:
    found = _known_problem(inventory) or _tensorflow_problem(inventory, variables)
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
    oldest = min(inventory.visible, key=lambda gpu: gpu.compute_capability)
    if oldest.compute_capability < MIN_COMPUTE_CAPABILITY:
        return (
            f"the {oldest.name} is older than the compute capability 6.0 TensorFlow needs.",
            "Use a P100 or a newer GPU",
        )
    if oldest.compute_capability < NEW_CUDNN_CAPABILITY and _numbers(cudnn_version()) >= NEW_CUDNN:
        return (
            f"cuDNN {cudnn_version()} no longer supports the {oldest.name}.",
            f"Run {sys.executable} -m pip install '{_CUDNN_PACKAGE}<9.11'",
        )
    return None


def _tensorflow_problem(
    inventory: GpuInventory, variables: Mapping[str, str]
) -> tuple[str, str] | None:
    usable, log = ask_tensorflow(variables)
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


def ask_tensorflow(variables: Mapping[str, str]) -> tuple[int, str]:
    """Return how many GPUs TensorFlow can use, and what it logged as it looked for them."""
    probe = subprocess.run(
        [sys.executable, *python_arguments(entry_points.GPU_PROBE)],
        env={**os.environ, **variables, **NVML_ORDER, "TF_CPP_MIN_LOG_LEVEL": "0"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    return int(probe.stdout.split()[-1]) if probe.returncode == 0 else 0, probe.stderr


def cudnn_version() -> str:
    """Return the version of pip's cuDNN, which TensorFlow loads before any other, or "" if none."""
    try:
        return metadata.version(_CUDNN_PACKAGE)
    except metadata.PackageNotFoundError:
        return ""


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
