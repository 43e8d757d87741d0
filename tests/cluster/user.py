"""tfdist as the user of a testbed runs it."""

import signal
import subprocess
import sys

import numpy as np

from tests.cluster.testbed import wait_for
from tests.commands import SMALL, command, tfdist
from tests.data.original_files import examples, idx_files
from tfdist.results.checkpoint import checkpoint_step

WORKER = "tfdist.worker.process"
QUICK = f"{SMALL} --global-batch-size 16 --steps 4 --warmup-steps 1"
LONG = f"{SMALL} --global-batch-size 16 --checkpoint-every 0.1"
ENDLESS = f"train {LONG} --nodes 2 --steps 100000000"
# As a path and as a value, this must arrive as it is.
AWKWARD = "a b'c\"d$(touch pwned)`touch pwned`;%j #&"


def run(bed, text, *more, out=None, status=0, env=None, under=()):
    variables = bed.environment | (env or {})
    return tfdist(
        text, *more, out=out, env=variables, under=[*bed.inside("user"), *under], status=status
    )


def start(bed, text, *more, out):
    return subprocess.Popen(
        [*bed.inside("user"), *command(text, *more, out=out)],
        env=bed.environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def saved_step(out):
    return max(
        (checkpoint_step(path) or 0 for path in out.glob("runs/*/checkpoint.npz")), default=0
    )


def wait_for_checkpoint(process, out, after=0):
    wait_for(lambda: saved_step(out) > after or process.poll() is not None, "a checkpoint")
    assert process.poll() is None


def wrapped_python(bed, name, line):
    """A Python at the same path on both hosts, which runs `line` first."""
    path = bed.folder / name
    path.write_text(f'#!/bin/sh\n{line}\nexec {sys.executable} "$@"\n')
    path.chmod(0o755)
    return path


def write_idx(folder, count):
    folder.mkdir()
    for name, content in idx_files(examples(count)).items():
        (folder / name).write_bytes(content)


def gap(first, second):
    with np.load(first) as a, np.load(second) as b:
        assert a.files == b.files
        return max(np.abs(a[name] - b[name]).max() for name in a.files)
