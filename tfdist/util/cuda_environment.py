"""Set up the environment of a process that will use this machine's GPUs.

Cloud images put their own CUDA on LD_LIBRARY_PATH and PATH. Both outrank the libraries that pip
installed for the framework, and neither need suit it.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfdist.util.errors import InputError
from tfdist.util.fabric import SYSFS, has_rdma
from tfdist.util.frameworks import find_package, framework_of

CHOICE_VARIABLE = "TFDIST_CUDA_LIBRARIES"
GIB_DROPPED = (
    "NCCL_NET=gIB and its plugin were dropped, since this machine has no RDMA device "
    "and NCCL would not start with them."
)
# The folder of CUDA 13's wheels is left out, since some of its libraries have the same names.
_COMPONENTS = (
    *("cuda_runtime", "cudnn", "cublas", "nccl", "cuda_nvrtc", "nvjitlink"),
    *("cufft", "curand", "cusolver", "cusparse", "cuda_cupti", "nvshmem"),
)
_GIB_HOME = "/usr/local/gib/"
_DATA_DIR = re.compile(r"""--xla_gpu_cuda_data_dir=(?:'([^']*)'|"((?:\\.|[^"\\])*)"|(\S*))""")


def restart_for_cuda() -> None:
    """Start this program again in `cuda_environment`, unless it is in that already.

    The loader reads its path only as a process starts. A process sets it for itself, so that each
    node judges by its own files, and after any launcher has put its own folders in front.
    """
    if (wanted := cuda_environment(os.environ)) != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], wanted)


def cuda_environment(environ: Mapping[str, str], sysfs: Path = SYSFS) -> dict[str, str]:
    """Return `environ` with the chosen CUDA libraries first. A second call changes nothing."""
    result = _without_gib(environ) if has_unusable_gib(environ, sysfs) else dict(environ)
    pip_first = prefers_pip(environ)
    if framework_of(environ) == "torch":
        package = find_package("torch", "torch")
        beside = sorted(package.parent.glob("nvidia/*/lib")) if package else []
        _add_to_path(result, "LD_LIBRARY_PATH", beside, first=pip_first)
        return result
    # The rest of the path stays, since the driver and NCCL's network plugins are found through it.
    libraries = [folder for name in _COMPONENTS if (folder := pip_folder(f"{name}/lib"))]
    _add_to_path(result, "LD_LIBRARY_PATH", libraries, first=pip_first)
    programs = pip_folder("cuda_nvcc/bin")
    if programs and pip_first and xla_data_dir(environ) is None:
        quoted = re.sub(r'["\\]', r"\\\g<0>", str(programs.parent))
        result["XLA_FLAGS"] = f'--xla_gpu_cuda_data_dir="{quoted}" {_xla_flags(environ)}'.strip()
        # TensorFlow's own kernels that are compiled on first use do not read that flag.
        _add_to_path(result, "PATH", [programs], first=True)
    return result


def prefers_pip(environ: Mapping[str, str]) -> bool:
    choice = environ.get(CHOICE_VARIABLE) or "pip"
    if choice not in ("pip", "system"):
        raise InputError(f"{CHOICE_VARIABLE} is {choice!r}.", "Set it to pip or system.")
    return choice == "pip"


def pip_folder(name: str) -> Path | None:
    """Find a folder of NVIDIA's wheels, in the first `nvidia` package on the path that has it."""
    candidates = (Path(entry, "nvidia", name).absolute() for entry in sys.path)
    return next(filter(os.path.isdir, candidates), None)


def xla_data_dir(environ: Mapping[str, str]) -> str | None:
    """Return the folder in which XLA_FLAGS tells XLA to look for ptxas first, if it names one."""
    if not (found := _DATA_DIR.findall(_xla_flags(environ))):
        return None
    single_quoted, double_quoted, bare = found[-1]
    return str(single_quoted or re.sub(r"\\(.)", r"\1", double_quoted) or bare)


def has_unusable_gib(environ: Mapping[str, str], sysfs: Path = SYSFS) -> bool:
    """Say whether NCCL is told to use Google's RDMA network on a machine that has none.

    GCP's deep-learning images set that in every login shell, whatever the machine.
    """
    named = environ.get("NCCL_NET", "").lower() == "gib"
    on_path = _GIB_HOME in environ.get("LD_LIBRARY_PATH", "")
    return (named or on_path) and not has_rdma(sysfs)


def _without_gib(environ: Mapping[str, str]) -> dict[str, str]:
    result = {
        name: value
        for name, value in environ.items()
        if (name, value.lower()) != ("NCCL_NET", "gib")
        and not (name.startswith("NCCL_") and value.startswith(_GIB_HOME))
    }
    # NCCL loads the plugin from the path unasked, and the plugin's own checks can end the process.
    if path := result.get("LD_LIBRARY_PATH"):
        kept = (entry for entry in path.split(os.pathsep) if not entry.startswith(_GIB_HOME))
        result["LD_LIBRARY_PATH"] = os.pathsep.join(kept)
    return result


def _xla_flags(environ: Mapping[str, str]) -> str:
    """Return the user's flags. XLA takes a value that is no flag for the name of a file of them."""
    flags = environ.get("XLA_FLAGS", "").strip()
    if not flags or flags.startswith("-"):
        return flags
    try:
        return Path(flags).read_text().strip()
    except (OSError, UnicodeError):
        raise InputError(
            f"XLA_FLAGS is {flags!r}, which is neither flags nor a file of them.",
            "Start each flag with --.",
        ) from None


def _add_to_path(
    environ: dict[str, str], name: str, folders: Sequence[Path], *, first: bool
) -> None:
    if not folders:
        return
    added = list(map(str, folders))
    before = environ[name].split(os.pathsep) if environ.get(name) else []
    entries = [*added, *before] if first else [*before, *added]
    environ[name] = os.pathsep.join(dict.fromkeys(entries))
