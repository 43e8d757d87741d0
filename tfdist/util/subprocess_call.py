"""Call a function that needs TensorFlow, or runs the user's code, in a separate process.

That keeps TensorFlow's messages off the terminal, and TensorFlow off GPUs that a run may be using.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pkgutil import resolve_name

from tfdist.util.errors import ERRORS, TfdistError
from tfdist.util.lean_imports import lean_imports
from tfdist.util.processes import exit_at_once

_ENVIRONMENT = {
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "PYTHONHASHSEED": "0",
    "NO_GCE_CHECK": "true",
    "KERAS_BACKEND": "tensorflow",
}
_TAIL_LINES = 8


def call_in_subprocess(
    function: str, request: str, *, environ: Mapping[str, str] | None = None
) -> str:
    """Call "module:function" on `request` and return its answer, or raise its TfdistError.

    Unless it is given an `environ`, it has this process's with the GPUs hidden.
    """
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, function],
        input=request,
        env={**(environ or os.environ | {"CUDA_VISIBLE_DEVICES": ""}), **_ENVIRONMENT},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        ending = "".join(f"\n  | {line}" for line in done.stderr.splitlines()[-_TAIL_LINES:])
        raise TfdistError(
            f"a process that tfdist started ended with status {done.returncode}.{ending}"
        )
    reply = json.loads(done.stdout.splitlines()[-1])
    if "answer" not in reply:
        raise ERRORS[reply["kind"]](reply["cause"], reply["fix"])
    return str(reply["answer"])


def _main(function: str) -> None:
    reply: dict[str, object]
    try:
        with lean_imports(hiding=False):  # The user's code may need any optional package.
            call = resolve_name(function)
        reply = {"answer": call(sys.stdin.read())}
    except TfdistError as error:
        kind = next(kind.__name__ for kind in type(error).__mro__ if kind in ERRORS.values())
        reply = {"cause": error.cause, "fix": error.fix, "kind": kind}
    print("\n" + json.dumps(reply), flush=True)
    exit_at_once(0)  # tf.data's threads may still be calling Python.


if __name__ == "__main__":
    _main(sys.argv[1])
