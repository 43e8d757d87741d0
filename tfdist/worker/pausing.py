"""Save and restore a run, and stop it when a worker is told to.

Only the chief touches the file, so the workers need no shared disk.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tfdist.results.checkpoint import CheckpointError, Progress, read_checkpoint, write_checkpoint
from tfdist.spec.job import Job
from tfdist.util.files import set_aside
from tfdist.worker.events import EventWriter, Notice, RunFailedError, Saved
from tfdist.worker.peers import Peers
from tfdist.worker.run_context import RunContext

Arrays = dict[str, NDArray[Any]]


class State(Protocol):
    """A State is a loop's variables, by their names in a checkpoint."""

    def shapes(self) -> Mapping[str, tuple[tuple[int, ...], str]] | None:
        """Return each variable's shape, with the name of its NumPy type, if they are known yet."""

    def snapshot(self) -> Arrays:
        """Return the values to save. Every worker calls this, and only the chief's are used."""

    def load(self, arrays: Arrays) -> None:
        """Take up saved values, on the chief alone."""

    def broadcast(self) -> None:
        """Give every replica the values that the chief has loaded."""


class Checkpoints:
    """Checkpoints saves and restores a run. Every worker must call it at the same steps."""

    def __init__(
        self,
        job: Job,
        peers: Peers,
        events: EventWriter,
        context: RunContext,
        state: State,
    ) -> None:
        self.progress = Progress(run=job.training_id)
        self.frozen = False
        """Once this is set, the latest checkpoint stays the latest."""
        self._job = job
        self._peers = peers
        self._events = events
        self._context = context
        self._state = state
        self._saved_step = 0
        self._last_try = time.monotonic()

    def restore(self) -> None:
        """Take up the chief's checkpoint, if it has one that fits."""
        peers = self._peers
        header = peers.share(self._load() if peers.rank == 0 else b"")
        if header:
            self._state.broadcast()
            self.progress = Progress.model_validate_json(header)
            self._saved_step = self.progress.step

    def wanted(self) -> bool:
        """Say whether `pause` has anything to do."""
        signalled, due = self._look()
        return bool(signalled) or due

    def pause(self) -> None:
        """Save if it is time, or save and raise if a worker was told to stop. It is a barrier."""
        signalled, due = self._look()
        if (signalled or due) and self.progress.step > self._saved_step and not self.frozen:
            with self._events.patience("saving a checkpoint"):
                self._save()
        if signalled:
            raise self._preempted(signalled)

    def _look(self) -> tuple[str, bool]:
        """Say who was told to stop, if anyone was, and whether the chief says to save."""
        every = self._job.spec.checkpoint_every
        due = 0 < every <= time.monotonic() - self._last_try
        table = self._peers.gather([self._context.stop_asked, due, self._peers.server_stopping])
        ranks = list(map(str, np.flatnonzero(table[:, 0])))
        who = f"worker {ranks[0]} was" if len(ranks) == 1 else f"workers {', '.join(ranks)} were"
        return who if ranks else "a server was" * bool(table[0, 2]), bool(table[0, 1])

    def _save(self) -> None:
        arrays = self._state.snapshot()
        written = self._peers.rank == 0 and self._write(arrays)
        # This also holds the others back, since a worker that leaves ends the whole group.
        if self._peers.gather([written])[0, 0]:
            self._saved_step = self.progress.step
        self._last_try = time.monotonic()

    def _write(self, arrays: Arrays) -> bool:
        path, step = self._context.folder.checkpoint, self.progress.step
        try:
            write_checkpoint(path, self.progress, arrays)
        except OSError as error:
            self._tell(
                Notice(text=f"step {step} could not be saved as {path}: {error.strerror or error}.")
            )
            return False
        self._tell(Saved(step=step))
        return True

    def _tell(self, event: Notice | Saved) -> None:
        with suppress(OSError):  # The events may be on the disk that is full.
            self._events.send(event)

    def _load(self) -> bytes:
        """Put the file's values into this worker's variables, and return its header."""
        path = self._context.folder.checkpoint
        for partial in path.parent.glob(f".{path.name}.*.partial"):
            partial.unlink()  # A chief that was killed as it saved left this.
        if not path.exists():
            return b""
        try:
            progress, arrays = read_checkpoint(path)
            self._check_fits(progress, arrays)
        except CheckpointError as error:
            kept = f"It is kept as {set_aside(path).name}, and the run starts afresh."
            self._tell(Notice(text=f"the checkpoint {path} {error.cause}. {kept}"))
            return b""
        self._state.load(arrays)
        return progress.model_dump_json().encode()

    def _check_fits(self, progress: Progress, arrays: Arrays) -> None:
        shapes = self._state.shapes()
        # A program that makes its own variables decides how long it trains, and so does a clock.
        last = progress.step if shapes is None or self._job.spec.seconds else self._job.total_steps
        if progress.run != self.progress.run or not 0 < progress.step <= last:
            raise CheckpointError("belongs to a run with other options or data")
        found = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
        if shapes not in (None, found):
            raise CheckpointError("holds other variables than this model and optimizer have")

    def _preempted(self, who: str) -> RunFailedError:
        return RunFailedError(
            "preempted",
            f"{who} told to stop (SIGTERM) at step {self.progress.step}.",
            f"The same command resumes from step {self._saved_step}."
            if self._saved_step
            else "The same command starts the run again.",
        )
