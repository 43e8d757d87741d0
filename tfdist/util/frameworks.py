"""Find TensorFlow and PyTorch without importing them.

Their CUDA wheels write different libraries to the same files, and Horovod is built for one of them.
So PyTorch has a folder of its own, which only its processes put first on their path.
"""

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Mapping
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Literal

from tfdist.util.errors import InfeasibleError

Framework = Literal["tensorflow", "torch"]
FRAMEWORK_TITLES: dict[Framework, str] = {"tensorflow": "TensorFlow", "torch": "PyTorch"}
_FIXES = {
    "tensorflow": "Install tfdist with its dependencies.",
    "torch": "Run `tfdist setup torch`.",
}
FRAMEWORK_VARIABLE = "TFDIST_FRAMEWORK"
"""This tells `cuda_environment` whose libraries a worker needs."""
FOLDER_VARIABLE = "TFDIST_TORCH"


def torch_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or Path(sys.prefix, "tfdist-torch")).absolute()


def own_folders(framework: Framework) -> list[str]:
    """Return what a process of this framework searches before the environment's packages."""
    return [str(torch_folder())] if framework == "torch" else []


def use_framework(framework: Framework) -> None:
    sys.path[:0] = own_folders(framework)


def environ_for(framework: Framework, environ: Mapping[str, str]) -> dict[str, str]:
    """Return `environ` for a new process that imports this framework."""
    if not (folders := own_folders(framework)):
        return dict(environ)
    path = os.pathsep.join(filter(None, [*folders, environ.get("PYTHONPATH")]))
    return {**environ, "PYTHONPATH": path, FRAMEWORK_VARIABLE: framework}


def find_package(name: str, framework: Framework) -> Path | None:
    """Return the folder that a process of this framework would import the package from."""
    spec = PathFinder.find_spec(name, own_folders(framework)) or importlib.util.find_spec(name)
    # A plain folder that happens to have the name has no origin.
    return Path(spec.origin).parent if spec and spec.origin else None


def package_version(name: str, framework: Framework) -> str | None:
    found = importlib.metadata.distributions(name=name, path=[*own_folders(framework), *sys.path])
    return next((distribution.version for distribution in found), None)


def not_installed(framework: Framework) -> InfeasibleError:
    return InfeasibleError(f"{FRAMEWORK_TITLES[framework]} is not installed.", _FIXES[framework])


def framework_of(environ: Mapping[str, str]) -> Framework:
    return "torch" if environ.get(FRAMEWORK_VARIABLE) == "torch" else "tensorflow"


@cache
def main_framework() -> Framework:
    """Return the framework by which a machine is judged where no strategy names one."""
    return "tensorflow" if package_version("keras", "tensorflow") else "torch"
