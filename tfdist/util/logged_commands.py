"""Run a noisy command with its output in a log, and show the end of that log if it fails."""

import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tfdist.util.errors import TfdistError
from tfdist.util.processes import end_trees

TAIL_LINES = 15
TAIL_BYTES = 2**16
POLL_SECONDS = 0.2
GRACE_SECONDS = 3


def run_logged(
    command: Sequence[str | Path],
    log: Path,
    *,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] = lambda line: None,
    timeout_seconds: float = float("inf"),
) -> int:
    """Append the output of `command` to `log` and return its exit status.

    Neither a time-out nor an interrupt leaves any of its processes running.
    """
    deadline = time.monotonic() + timeout_seconds
    with log.open("a") as writer, log.open(errors="replace") as reader:
        print("$", shlex.join(map(str, command)), file=writer, flush=True)
        reader.seek(0, 2)
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=writer, stderr=writer, env=env
        )
        try:
            unfinished_line = ""
            while True:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
                *lines, unfinished_line = (unfinished_line + reader.read()).split("\n")
                for line in lines:
                    on_line(line)
                if process.returncode is not None:
                    return process.returncode
                if time.monotonic() > deadline:
                    print(f"Stopped after {timeout_seconds:g} s.", file=writer, flush=True)
                    return 1
        finally:
            if process.poll() is None:
                end_trees([psutil.Process(process.pid)], GRACE_SECONDS)
                process.wait()


def log_failure(cause: str, log: Path, fix: str) -> TfdistError:
    """Return an error that carries the log's path and last lines."""
    return TfdistError(f"{cause} {log_ending(log)}", fix)


def log_ending(log: Path, lines: str | None = None) -> str:
    """Return a message with the log's path and last lines, which are read from it unless given."""
    lines = last_lines(log) if lines is None else lines
    return f"The log is {log}, and ends:\n{lines}" if lines else f"The log, {log}, is empty."


def last_lines(log: Path) -> str:
    """Return the end of a log, however long the log is, set off as a quotation."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    lines = [line for line in text.splitlines() if line.strip()]
    return "\n".join(f"  | {line[:200]}" for line in lines[-TAIL_LINES:])
