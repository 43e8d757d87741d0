"""Compile Horovod's last release against a framework much newer than it."""

import os
import platform
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from tfdist.install.horovod.build_plan import HOROVOD_VERSION, BuildPlan, Nccl
from tfdist.install.horovod.cuda_toolkit import (
    PIP_TOOLKIT,
    PIP_TOOLKIT_FOLDER,
    choose_host_compiler,
)
from tfdist.util.files import atomic_copy
from tfdist.util.frameworks import environ_for
from tfdist.util.logged_commands import log_failure, run_logged

# Horovod's setup.py is frozen, so these stop at the newest releases known to build it.
BUILD_TOOLS = ("setuptools>=70.1,<85", "cmake>=3.19,<5", "wheel")
RUNTIME_NEEDS = ("cloudpickle", "packaging", "psutil", "pyyaml")
TOOLCHAIN = Path(__file__).with_name("toolchain.cmake")
BYTES_PER_JOB = 2 * 2**30  # The files that include TensorFlow's headers need about this much.

# TensorFlow has moved or dropped these headers. Only Horovod's XLA ops for GPUs use what they held.
MOVED_HEADERS = (
    "tf2xla/xla_op_kernel.h",
    "tf2xla/xla_op_registry.h",
    "xla/client/xla_builder.h",
    "xla/service/custom_call_target_registry.h",
    "xla/service/hlo.pb.h",
    "xla/shape.h",
    "xla/xla_data.pb.h",
)
# Horovod declares this function and expects TensorFlow to define it, which it no longer does.
STREAM_HEADER = """\
#pragma once
#include "xla/stream_executor/stream.h"

namespace stream_executor {
namespace gpu {
inline GpuStreamHandle AsGpuStreamValue(Stream* stream) {
  return reinterpret_cast<GpuStreamHandle>(stream->platform_specific_handle().stream);
}
}  // namespace gpu
}  // namespace stream_executor
"""


def build_wheel(
    plan: BuildPlan, pip: Sequence[str], scratch: Path, log: Path, say: Callable[[str], None]
) -> Path:
    """Compile in `scratch`, which also takes the build tools, and put the wheel beside `log`."""
    folder = log.parent
    say("Fetching the build tools")
    tools = scratch / "tools"
    packages = [*BUILD_TOOLS, *RUNTIME_NEEDS]
    if plan.nccl and not plan.nccl.cuda.home:
        packages.append(PIP_TOOLKIT)
    if run_logged([*pip, "install", "--target", tools, *packages], log):
        raise log_failure(
            "the tools that build Horovod could not be fetched.",
            log,
            "Check that pip can reach a package index from this machine.",
        )

    for runtime in tools.glob(f"{PIP_TOOLKIT_FOLDER}/lib/libcudart.so.*"):
        runtime.with_suffix("").symlink_to(runtime.name)  # CMake looks for the plain name.
    write_stubs(scratch / "stubs", nccl=plan.nccl is not None)
    if plan.nccl:
        link_nccl(plan.nccl, folder / "nccl")
    env = build_environment(plan, scratch, folder / "nccl", os.environ)
    if plan.nccl:
        cuda = plan.nccl.cuda
        say(f"Using CUDA {cuda.release} from {cuda.home or 'pip'}, with {env['CXX']}")
    say(f"Compiling Horovod {HOROVOD_VERSION}, which takes a few minutes; the log is {log}")
    command = [*pip, "wheel", "--verbose", "--no-build-isolation", "--no-deps"]
    # pip's own cache would hand back a wheel compiled for some other version of the framework.
    command += ["--no-cache-dir", "--no-binary", "horovod"]
    command += ["--wheel-dir", str(scratch / "wheel"), f"horovod=={HOROVOD_VERSION}"]
    watcher = _CompileWatcher(say)
    if run_logged(command, log, env=env, on_line=watcher.read):
        parts = [flag for flag, part in (("--no-nccl", plan.nccl), ("--no-mpi", plan.mpi)) if part]
        fix = "Fix the first error in the log and run this again"
        raise log_failure(
            f"Horovod did not compile.{watcher.first_error}",
            log,
            f"{fix}, or try {' or '.join(parts)}." if parts else f"{fix}.",
        )

    (built,) = (scratch / "wheel").glob("horovod-*.whl")
    atomic_copy(built, folder / built.name)
    return folder / built.name


def write_stubs(folder: Path, *, nccl: bool) -> None:
    """Write stand-ins for the headers that Horovod includes and TensorFlow no longer has."""
    stubs = dict.fromkeys(MOVED_HEADERS, "")
    if nccl:
        # Only the XLA ops include this one, so it switches them off and leaves the GPU ops on.
        stubs[MOVED_HEADERS[0]] = "#undef HAVE_GPU\n"
        stubs["xla/stream_executor/stream.h"] = STREAM_HEADER
    for name, text in stubs.items():
        path = folder / "tensorflow" / "compiler" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def link_nccl(nccl: Nccl, home: Path) -> None:
    """Lay NCCL out as CMake expects: pip's package has no plain libnccl.so to link with."""
    for name, target in (("include", nccl.header.parent), ("lib/libnccl.so", nccl.library)):
        link = home / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)


def build_environment(
    plan: BuildPlan, scratch: Path, nccl_home: Path, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that make Horovod's setup.py build exactly what `plan` says."""
    # Switches left over from a user's own attempts would make the wheel differ from its cache key.
    env = {name: value for name, value in inherited.items() if not name.startswith("HOROVOD_")}

    def prepend(name: str, value: str, separator: str = " ") -> None:
        env[name] = separator.join(filter(None, [value, env.get(name)]))

    env = environ_for(plan.framework, env)
    wanted, other = "TENSORFLOW", "PYTORCH"
    if plan.framework == "torch":
        wanted, other = other, wanted
    prepend("PYTHONPATH", str(scratch / "tools"), os.pathsep)
    prepend("CXXFLAGS", shlex.join(["-iquote", str(scratch / "stubs")]))
    env.setdefault("CMAKE_TOOLCHAIN_FILE", str(TOOLCHAIN))
    env.setdefault("MAKEFLAGS", f"-j{_jobs()}")
    env |= {
        "TMPDIR": str(scratch),
        "PYTHONUNBUFFERED": "1",
        "CMAKE_GENERATOR": "Unix Makefiles",  # setup.py passes arguments that only make takes.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 refuses the bundled Gloo otherwise.
        "HOROVOD_CMAKE": str(scratch / "tools" / "cmake" / "data" / "bin" / "cmake"),
        f"HOROVOD_WITH_{wanted}": "1",
        "HOROVOD_WITH_GLOO": "1",
        "HOROVOD_WITH_MPI" if plan.mpi else "HOROVOD_WITHOUT_MPI": "1",
        f"HOROVOD_WITHOUT_{other}": "1",
        "HOROVOD_WITHOUT_MXNET": "1",
        "HOROVOD_WITHOUT_NVTX": "1",
    }
    if plan.nccl:
        cuda_home = plan.nccl.cuda.home or scratch / "tools" / PIP_TOOLKIT_FOLDER
        compiler = choose_host_compiler(cuda_home)
        env["CXX"] = env.get("CXX") or compiler  # The user's may have flags too.
        # Horovod asks the first nvcc on the PATH which GPUs to compile for.
        prepend("PATH", str(cuda_home / "bin"), os.pathsep)
        # conda's toolkits have their headers only in here, where Horovod does not look.
        for target in cuda_home.glob(f"targets/{platform.machine()}-linux"):
            prepend("CMAKE_PREFIX_PATH", str(target), os.pathsep)
        # The loader does not search pip's NCCL folder unless the library names it.
        prepend("LDFLAGS", shlex.quote(f"-Wl,-rpath,{plan.nccl.library.parent}"))
        env |= {
            "HOROVOD_GPU_OPERATIONS": "NCCL",
            "HOROVOD_NCCL_LINK": "SHARED",
            "TFDIST_CUDA_RUNTIME": "Shared" if plan.nccl.shares_runtime else "Static",
            "HOROVOD_NCCL_HOME": str(nccl_home),
            "HOROVOD_CUDA_HOME": str(cuda_home),
        }
    return env


def _jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, psutil.virtual_memory().available // BYTES_PER_JOB))


class _CompileWatcher:
    """This turns make's output into progress, and keeps the error that pip's traceback buries."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._tenths = 0
        self.first_error = ""

    def read(self, line: str) -> None:
        percent = re.match(r"\s*\[\s*(\d+)%\]", line)
        if percent and int(percent[1]) // 10 > self._tenths:
            self._tenths = int(percent[1]) // 10
            self._say(f"Compiling Horovod: {self._tenths * 10}%")
        if not self.first_error and re.search(r": (fatal )?error\b|CMake Error", line):
            self.first_error = f" The first error was:\n  | {line.strip()[:300]}\n"
