"""End processes by their ids, with all that they started, and handle signals to end this one."""

import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

import psutil

_POLL_SECONDS = 0.05
# A process that holds a GPU can take this long to let go of it.
_DYING_SECONDS = 15.0


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def end_trees(roots: Iterable[psutil.Process], grace_seconds: float = 0.0) -> None:
    """Kill `roots` and their descendants, after a SIGTERM if there is any grace.

    Launchers put their ranks in new sessions, where a signal to the group would miss them.
    """
    tree = []
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            tree += [root, *root.children(recursive=True)]
    if grace_seconds:
        _signal_and_wait(tree, "terminate", grace_seconds)
    _signal_and_wait(tree, "kill", _DYING_SECONDS)


def exit_at_once(status: int) -> NoReturn:
    """Exit without waiting for any thread, and end the pools that the user's code has left."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
        end_trees(psutil.Process().children())
    finally:
        os._exit(status)


def _signal_and_wait(processes: list[psutil.Process], action: str, seconds: float) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            getattr(process, action)()
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def interrupt_on_termination() -> None:
    """Make SIGTERM and SIGHUP end a study as Ctrl-C does: workers stop, and results are kept."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # A signal that nohup ignores stays ignored.
            signal.signal(number, signal.default_int_handler)


_LONGEST_LAP_SECONDS = 3.0


class Stopwatch:
    """A Stopwatch leaves out most of a long gap between readings, so it must be read often.

    Such a gap arises when Slurm suspends a job.
    """

    def __init__(self) -> None:
        self._last = time.monotonic()
        self._seconds = 0.0

    def seconds(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._last, _LONGEST_LAP_SECONDS)
        self._last = now
        return self._seconds
