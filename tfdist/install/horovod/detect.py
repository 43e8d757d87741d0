"""Find out, without importing TensorFlow, whether Horovod works here and what it was built with."""

import hashlib
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from tfdist.spec import entry_points
from tfdist.spec.entry_points import python_arguments
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.cache import cache_dir
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.files import atomic_write

PROBE = (sys.executable, *python_arguments(entry_points.HOROVOD_PROBE))
PROBE_TIMEOUT_SECONDS = 600  # Importing TensorFlow from a cold network disk takes minutes.
TENSORFLOW_DISTRIBUTIONS = ("tensorflow", "tensorflow-cpu", "tf-nightly")


def find_horovod() -> LibraryBuild:
    """Return the installed Horovod, whoever built it, or raise InfeasibleError if none loads.

    The first call for a given library imports it in a subprocess; later ones read the cache.
    """
    found = _look_up(cache_dir() / "horovod" / "probes" / f"{install_key()}.json")
    if isinstance(found, str):
        raise InfeasibleError(
            f"Horovod does not load with TensorFlow {tensorflow_version()}: {found}",
            "Run `tfdist setup horovod` to build one that does.",
        )
    return found


def install_key() -> str:
    """Return a name that changes whenever Horovod's library or TensorFlow is replaced."""
    spec = importlib.util.find_spec("horovod")
    # A plain folder that happens to be called horovod has no origin.
    if spec is None or spec.origin is None:
        raise InfeasibleError(
            "Horovod is not installed.", "Run `tfdist setup horovod` to build and install it."
        )
    libraries = sorted(Path(spec.origin).parent.glob("tensorflow/mpi_lib*.so"))
    if not libraries:
        raise InfeasibleError(
            "the installed Horovod was built without TensorFlow support.",
            "Run `tfdist setup horovod` to build one that has it.",
        )
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in libraries]
    # On clusters, whether libmpi loads depends on the modules that set the library path.
    facts = (stamps, tensorflow_version(), os.environ.get("LD_LIBRARY_PATH", ""))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def tensorflow_version() -> str:
    for name in TENSORFLOW_DISTRIBUTIONS:
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    raise InputError("TensorFlow is not installed.", "Install tfdist with its dependencies.")


@cache
def _look_up(record: Path) -> LibraryBuild | str:
    """Return the build, or why it does not load. Only a success is kept beyond this process."""
    with suppress(OSError, ValueError, TypeError):
        return LibraryBuild(**json.loads(record.read_bytes()))
    found = _probe()
    if isinstance(found, LibraryBuild):
        # Ranks that get here together write the same bytes, so they need no lock.
        with suppress(OSError), atomic_write(record) as file:
            file.write(json.dumps(asdict(found)).encode())
    return found


def _probe() -> LibraryBuild | str:
    try:
        done = subprocess.run(
            [*PROBE, "describe"],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"importing it took over {PROBE_TIMEOUT_SECONDS} s."
    if done.returncode < 0:
        return f"importing it crashed with signal {-done.returncode}."
    if done.returncode:
        return (done.stderr.strip().splitlines() or ["importing it failed."])[-1]
    return LibraryBuild(**json.loads(done.stdout.splitlines()[-1]))
