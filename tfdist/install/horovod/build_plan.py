"""Decide what Horovod will be built against, from what this machine has."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from tfdist.install.horovod.cuda_toolkit import CudaToolkit, can_share_runtime, choose_toolkit
from tfdist.install.horovod.detect import framework_version
from tfdist.install.horovod.tool_output import tool_output
from tfdist.util.errors import InputError
from tfdist.util.frameworks import Framework, find_package
from tfdist.util.gpus import find_gpus

HOROVOD_VERSION = "0.28.1"
SYSTEM_PREFIX = Path("/usr")

Part = TypeVar("Part")


@dataclass(frozen=True)
class Mpi:
    mpirun: str
    version: str  # It is as mpirun words it, with the implementation's name.

    @property
    def is_open_mpi(self) -> bool:
        return "Open MPI" in self.version or "OpenRTE" in self.version


@dataclass(frozen=True)
class Nccl:
    version: str
    header: Path
    library: Path
    cuda: CudaToolkit
    shares_runtime: bool
    """Horovod calls TensorFlow's CUDA runtime if it can. Otherwise the toolkit's is linked in."""


@dataclass(frozen=True)
class BuildPlan:
    """A BuildPlan holds everything that makes one compiled Horovod differ from another."""

    python: str
    system: str
    framework: Framework
    framework_version: str
    mpi: Mpi | None
    nccl: Nccl | None

    @property
    def key(self) -> str:
        """Return a folder name that changes whenever a cached wheel would no longer fit."""
        digest = hashlib.sha256(f"{HOROVOD_VERSION} {self!r}".encode()).hexdigest()[:10]
        parts = [self.python, f"{self.framework}{self.framework_version}"]
        if self.mpi:
            parts.append("mpi")
        if self.nccl:
            parts += [f"nccl{self.nccl.version}", f"cuda{self.nccl.cuda.release}"]
        return "-".join([*parts, digest])


def plan_build(
    mpi: bool | None,
    nccl: bool | None,
    say: Callable[[str], None],
    framework: Framework = "tensorflow",
) -> BuildPlan:
    """Plan a build. For `mpi` and `nccl`, True insists, False omits and None uses it if found."""

    def choose(name: str, wanted: bool | None, find: Callable[[], Part]) -> Part | None:
        if wanted is False:
            return None
        try:
            return find()
        except InputError as missing:
            if wanted:
                raise
            say(f"{name} is not available: {missing.cause}")
            return None

    return BuildPlan(
        python=sys.implementation.cache_tag,
        system=" ".join([sysconfig.get_platform(), *platform.libc_ver()]),
        framework=framework,
        framework_version=framework_version(framework),
        mpi=choose("MPI", mpi, find_mpi),
        nccl=choose("NCCL", nccl, partial(find_nccl, framework)),
    )


def check_compiler() -> None:
    """Fail now, not minutes into the build, when the tools that pip cannot supply are missing."""
    fix = "Install g++ 9 or later and make; on Debian or Ubuntu, `apt install build-essential`."
    compiler = os.environ.get("CXX") or "c++"
    command = [*shlex.split(compiler), "-std=c++17", "-fsyntax-only", "-x", "c++", "-"]
    if tool_output(command, "#include <optional>\n") is None:
        raise InputError(f"Horovod needs a C++17 compiler, and `{compiler}` is not one.", fix)
    if not shutil.which("make"):
        raise InputError("Horovod needs make, which is not on the PATH.", fix)


def find_mpi() -> Mpi:
    fix = (
        "Install it (on Debian or Ubuntu, `apt install libopenmpi-dev openmpi-bin`), "
        "load your cluster's MPI module, or use --no-mpi."
    )
    mpirun = shutil.which("mpirun")
    banner = tool_output([mpirun, "--version"]) if mpirun else None
    if not mpirun or not banner:
        raise InputError("there is no working mpirun on the PATH.", fix)
    # Runtime packages ship the compiler wrapper without the headers.
    if tool_output(["mpicxx", "-E", "-x", "c++", "-"], "#include <mpi.h>\n") is None:
        raise InputError("mpicxx is missing or cannot find mpi.h.", fix)
    # Open MPI puts its version on the first line and MPICH on the second.
    return Mpi(mpirun, " ".join(" ".join(banner.splitlines()[:2]).split()))


def find_nccl(framework: Framework = "tensorflow") -> Nccl:
    cuda = choose_toolkit(find_gpus())
    for home in _nccl_homes(cuda.home, framework):
        header = home / "include" / "nccl.h"
        patterns = ("lib/libnccl.so.2", "lib64/libnccl.so.2", "lib/*/libnccl.so.2")
        libraries = [path for pattern in patterns for path in home.glob(pattern)]
        if header.is_file() and libraries:
            numbers = re.findall(
                r"#define\s+NCCL_(?:MAJOR|MINOR|PATCH)\s+(\d+)", header.read_text()
            )
            shared = framework == "tensorflow" and can_share_runtime(cuda)
            return Nccl(".".join(numbers), header, libraries[0], cuda, shared)
    raise InputError(
        "nccl.h and libnccl.so.2 were not found.",
        "Install tfdist's `cuda` extra, set HOROVOD_NCCL_HOME, or use --no-nccl.",
    )


def _nccl_homes(cuda_home: Path | None, framework: Framework) -> Iterator[Path]:
    if chosen := os.environ.get("HOROVOD_NCCL_HOME"):
        yield Path(chosen).absolute()
        return
    # pip's copy comes first: the framework loads that one, and a process can hold only one.
    if framework == "torch" and (package := find_package("torch", framework)):
        yield package.parent / "nvidia" / "nccl"
        return
    yield from (Path(folder, "nvidia", "nccl").absolute() for folder in sys.path)
    if cuda_home:
        yield cuda_home
    yield SYSTEM_PREFIX
