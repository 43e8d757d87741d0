"""Run tfdist as a user does."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.components import require
from tfdist.install.libraries import LIBRARIES
from tfdist.results.reading import read_record
from tfdist.spec.strategies import STRATEGIES
from tfdist.util.errors import InfeasibleError

TFDIST = [sys.executable, "-m", "tfdist"]
SMALL = "--model convnet --input-shape 12,12,1 --dataset-size 200"


def command(text, *more, out=None):
    return [*TFDIST, *shlex.split(text), *map(str, more), *(["--out", str(out)] if out else [])]


def tfdist(text, *more, out=None, env=None, under=(), status=0):
    done = subprocess.run(
        [*under, *command(text, *more, out=out)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stderr
    return done


def records(out):
    return [read_record(path) for path in sorted(Path(out).rglob("record.json"))]


def points(out, *flags):
    return json.loads(tfdist("report --format json", out, *flags).stdout)["points"]


def require_horovod(controller="gloo"):
    require_strategy(f"horovod:{controller}")


def require_strategy(name):
    if not (library := name in STRATEGIES and STRATEGIES[name].topology.library):
        return
    transport = "mpi" if name.endswith("mpi") else "gloo"
    try:
        built = getattr(LIBRARIES[library].find(), transport)
    except InfeasibleError:
        built = False
    require(built and (transport != "mpi" or shutil.which("mpirun")), f"{library} with {transport}")
