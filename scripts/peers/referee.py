"""Start contenders, and give them the cores one step at a time.

A shared machine's speed drifts by tens of percent within a minute, so only neighbouring steps
compare fairly. Waiting contenders are suspended, since OpenMP's and Horovod's threads spin.
"""

import json
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
from common import REFEREE

from tfdist.launch.nodes.process_group import Process
from tfdist.util.errors import TfdistError
from tfdist.util.logged_commands import log_ending

START_SECONDS = 1800  # All start at once, and some compile.
SLICE_SECONDS = 0.05


@dataclass(frozen=True)
class Entry:
    processes: Sequence[Process]
    workers: int = 1


def entry(*command: object, workers: int = 1, variables: Mapping[str, str] | None = None) -> Entry:
    return Entry([Process(list(map(str, command)), os.environ | dict(variables or {}))], workers)


class Contender:
    """An entry's running processes. They start at once, and are ended on leaving the block."""

    def __init__(self, entered: Entry, folder: Path) -> None:
        folder.mkdir()
        self._log = folder / "log"
        self.workers = entered.workers
        self._listener = socket.create_server(str(folder / "socket"), family=socket.AF_UNIX)
        self._listener.settimeout(1)
        variables = {REFEREE: str(folder / "socket"), "CUDA_VISIBLE_DEVICES": ""}
        with self._log.open("w") as log:
            self._roots = [
                psutil.Popen(
                    p.command, env=p.environment | variables, stdout=log, stderr=subprocess.STDOUT
                )
                for p in entered.processes
            ]
        self._tree: list[psutil.Process] = []
        self._lines = []
        self.parameters = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._tree or self._processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for root in self._roots:
            root.wait()

    def wait_for_first_step(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while len(self._lines) < self.workers:
            with suppress(TimeoutError):
                self._lines.append(self._listener.accept()[0].makefile("rw"))
            if time.monotonic() > deadline or any(r.poll() is not None for r in self._roots):
                raise TfdistError(f"a contender did not start. {log_ending(self._log)}")
        self._hear()
        self._tree = self._processes()

    def suspend(self) -> None:
        for process in self._tree:
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def resume(self) -> None:
        for process in self._tree:
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def release(self) -> None:
        for line in self._lines:
            print(file=line, flush=True)

    def has_ended(self) -> bool:
        statuses = [root.poll() for root in self._roots]
        if any(statuses):
            raise TfdistError(f"a contender failed. {log_ending(self._log)}")
        return None not in statuses

    def step(self) -> float:
        """The seconds until every worker has finished one step."""
        self.resume()
        start = time.perf_counter()
        self.release()
        self._hear()
        seconds = time.perf_counter() - start
        self.suspend()
        return seconds

    def peak_megabytes(self) -> float:
        return sum(map(peak_megabytes, self._tree))

    def _hear(self) -> None:
        for line in self._lines:
            if not (said := line.readline()):
                raise TfdistError(f"a contender failed. {log_ending(self._log)}")
            self.parameters = json.loads(said)["parameters"]

    def _processes(self) -> list[psutil.Process]:
        alive = [root for root in self._roots if root.poll() is None]
        return [process for root in alive for process in (root, *root.children(recursive=True))]


def share_time(contenders: Sequence[Contender]) -> None:
    """Run contenders that time themselves to their ends, in equal slices of the clock.

    One that has ended keeps its slice, so that the others' clocks stay slowed alike.
    """
    for contender in contenders:
        contender.wait_for_first_step()
    for contender in contenders:
        contender.suspend()
        contender.release()
    while not all(contender.has_ended() for contender in contenders):
        for contender in contenders:
            contender.resume()
            time.sleep(SLICE_SECONDS)
            contender.suspend()


def peak_megabytes(process: psutil.Process) -> float:
    """The most memory that a live process has had resident."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
