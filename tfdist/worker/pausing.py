"""Saving and restoring a run, and stopping it when a worker is told to.

Only the chief touches the file, so the workers need no shared disk.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.distribute.strategy import Strategy
from tfdist.results.checkpoint import CheckpointError, Progress, read_checkpoint, write_checkpoint
from tfdist.spec.job import Job
from tfdist.util.files import set_aside
from tfdist.worker.events import EventWriter, Notice, RunFailedError, Saved
from tfdist.worker.run_context import RunContext

Arrays = dict[str, NDArray[Any]]


class Checkpoints:
    """Keeps `progress` and `variables`. Every worker must call each method at the same step.

    `averaged` gives the values to save for the variables in which replicas differ.
    """

    def __init__(
        self,
        job: Job,
        strategy: Strategy,
        events: EventWriter,
        attempt: RunContext,
        variables: Mapping[str, tf.Variable],
        averaged: Callable[[], Arrays],
    ) -> None:
        self.progress = Progress(run=job.training_id)
        self._job = job
        self._strategy = strategy
        self._events = events
        self._attempt = attempt
        self._variables = variables
        self._averaged = averaged
        self._saved_step = 0
        self._last_try = time.monotonic()

    def restore(self) -> None:
        """Take up the chief's checkpoint, if it has one that fits."""
        strategy = self._strategy
        header = strategy.share(self._load() if strategy.rank == 0 else b"")
        if header:
            strategy.broadcast(list(self._variables.values()))
            self.progress = Progress.model_validate_json(header)
            self._saved_step = self.progress.step

    def wanted(self) -> bool:
        """Whether `pause` has anything to do."""
        signalled, due = self._look()
        return bool(signalled) or due

    def pause(self) -> None:
        """Save if it is time, or save and raise if a worker was told to stop. Also a barrier."""
        signalled, due = self._look()
        if (signalled or due) and self.progress.step > self._saved_step:
            with self._events.patience("saving a checkpoint"):
                self._save()
        if signalled:
            raise self._preempted(signalled)

    def _look(self) -> tuple[list[int], bool]:
        """The workers that were told to stop, and whether the chief's clock says to save."""
        every = self._job.spec.checkpoint_every
        due = 0 < every <= time.monotonic() - self._last_try
        table = self._strategy.gather([self._attempt.stop_asked, due])
        return np.flatnonzero(table[:, 0]).tolist(), bool(table[0, 1])

    def _save(self) -> None:
        averaged = self._averaged()
        written = self._strategy.rank == 0 and self._write(averaged)
        # This also holds the others back, since a worker that leaves ends the whole group.
        if self._strategy.gather([written])[0, 0]:
            self._saved_step = self.progress.step
        self._last_try = time.monotonic()

    def _write(self, averaged: Arrays) -> bool:
        path, step = self._attempt.folder.checkpoint, self.progress.step
        arrays = {name: self._strategy.local(v)[0].numpy() for name, v in self._variables.items()}
        try:
            write_checkpoint(path, self.progress, arrays | averaged)
        except OSError as error:
            self._tell(
                Notice(text=f"step {step} could not be saved as {path}: {error.strerror or error}.")
            )
            return False
        self._tell(Saved(step=step))
        return True

    def _tell(self, event: Notice | Saved) -> None:
        with suppress(OSError):  # the events may be on the disk that is full
            self._events.send(event)

    def _load(self) -> bytes:
        """Put the file's values into this worker's variables, and return its header."""
        path = self._attempt.folder.checkpoint
        for partial in path.parent.glob(f".{path.name}.*.partial"):
            partial.unlink()  # left by a chief that was killed as it saved
        if not path.exists():
            return b""
        try:
            progress, arrays = read_checkpoint(path)
            self._check_fits(progress, arrays)
        except CheckpointError as error:
            kept = f"It is kept as {set_aside(path).name}, and the run starts afresh."
            self._tell(Notice(text=f"the checkpoint {path} {error.cause}. {kept}"))
            return b""
        for name, variable in self._variables.items():
            self._strategy.local(variable)[0].assign(arrays.pop(name))
        return progress.model_dump_json().encode()

    def _check_fits(self, progress: Progress, arrays: Arrays) -> None:
        if progress.run != self.progress.run or not 0 < progress.step <= self._job.total_steps:
            raise CheckpointError("belongs to a run with other options or data")
        found = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
        if found != {name: (tuple(v.shape), v.dtype.name) for name, v in self._variables.items()}:
            raise CheckpointError("holds other variables than this model and optimizer have")

    def _preempted(self, signalled: list[int]) -> RunFailedError:
        ranks = ", ".join(map(str, signalled))
        who = f"worker {ranks} was" if len(signalled) == 1 else f"workers {ranks} were"
        return RunFailedError(
            "preempted",
            f"{who} told to stop (SIGTERM) at step {self.progress.step}.",
            f"The same command resumes from step {self._saved_step}."
            if self._saved_step
            else "The same command starts the run again.",
        )
