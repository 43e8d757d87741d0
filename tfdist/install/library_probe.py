"""Load an optional library in another process, to see that it works and what it was built with."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from tfdist.spec.entry_points import python_arguments
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.files import atomic_write
from tfdist.util.frameworks import Framework, environ_for

PROBE_TIMEOUT_SECONDS = 600  # Importing a framework from a cold network disk takes minutes.


def stamp_of(files: Sequence[Path], *facts: str) -> str:
    """Return a name that changes whenever one of these files is replaced."""
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    # On clusters, whether libmpi loads depends on the modules that set the library path.
    everything = (stamps, *facts, os.environ.get("LD_LIBRARY_PATH", ""))
    return hashlib.sha256(repr(everything).encode()).hexdigest()[:16]


@cache
def probe_library(record: Path, probe: tuple[str, ...], framework: Framework) -> LibraryBuild | str:
    """Return the build, or why it does not load. Only a success is kept, in `record`.

    `probe` is a program, which prints the build as JSON, and its arguments.
    """
    with suppress(OSError, ValueError, TypeError):
        return LibraryBuild(**json.loads(record.read_bytes()))
    found = _run(probe, framework)
    if isinstance(found, LibraryBuild):
        # Ranks that get here together write the same bytes, so they need no lock.
        with suppress(OSError), atomic_write(record) as file:
            file.write(json.dumps(asdict(found)).encode())
    return found


def _run(probe: tuple[str, ...], framework: Framework) -> LibraryBuild | str:
    quiet = {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"}
    try:
        done = subprocess.run(
            [sys.executable, *python_arguments(probe[0]), *probe[1:]],
            env=environ_for(framework, os.environ) | quiet,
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
