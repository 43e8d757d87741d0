"""Write a run's curves as TensorBoard event files."""

import time
from pathlib import Path

from tfdist.results.record import Epoch, Window
from tfdist.spec.job import Job
from tfdist.util.event_files import file_header, scalars_event
from tfdist.worker.events import EventWriter, Notice
from tfdist.worker.peers import Peers
from tfdist.worker.run_context import RunContext
from tfdist.worker.timing import Report

_PREFIX = "events.out.tfevents."


class TensorBoardWriter:
    """A TensorBoardWriter writes a run's windows and epochs, and must be given all of them.

    It replaces earlier attempts' files, which may go on past the checkpoint or lie on another host.
    """

    def __init__(self, folder: Path, events: EventWriter, global_batch_size: int) -> None:
        self._folder = folder
        self._events = events
        self._batch = global_batch_size
        self._step = 0
        self._file: Path | None = None
        self._failed = False

    def add(self, result: Window | Epoch) -> None:
        if isinstance(result, Epoch):
            self._write(result.epoch, _epoch_scalars(result))
            return
        self._step += result.steps
        examples = result.examples or self._batch * result.steps
        speed = None if result.warmup else examples / result.seconds
        self._write(self._step, {"step/loss": result.loss, "step/images_per_second": speed})

    def _write(self, step: int, scalars: dict[str, float | None]) -> None:
        if self._failed:
            return
        known = {tag: value for tag, value in scalars.items() if value is not None}
        try:
            self._file = self._file or self._begin()
            with self._file.open("ab") as file:
                file.write(scalars_event(step, known))
        except OSError as error:
            self._failed = True
            text = f"TensorBoard's file is no longer written: {error.strerror}."
            self._events.send(Notice(text=text))

    def _begin(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        for earlier in self._folder.glob(f"{_PREFIX}*.tfdist"):
            earlier.unlink()
        path = self._folder / f"{_PREFIX}{time.time():.0f}.tfdist"
        path.write_bytes(file_header())
        return path


def listeners_for(job: Job, peers: Peers, context: RunContext, events: EventWriter) -> list[Report]:
    """Return the writer that --tensorboard asks for, on the chief. Stand-in GPUs give no curve."""
    if not job.spec.tensorboard or peers.rank or not peers.computes:
        return []
    batch = job.layout.global_batch_size
    return [TensorBoardWriter(context.folder.tensorboard, events, batch).add]


def _epoch_scalars(epoch: Epoch) -> dict[str, float | None]:
    top5 = epoch.val_top5_correct
    return {
        "train/loss": epoch.train_loss,
        "train/accuracy": epoch.train_accuracy,
        "train/top5_accuracy": epoch.train_top5_accuracy,
        "validation/loss": epoch.val_loss,
        "validation/accuracy": epoch.val_accuracy,
        "validation/top5_accuracy": None if top5 is None else top5 / epoch.val_examples,
        "epoch/learning_rate": epoch.learning_rate,
        "epoch/wall_seconds": epoch.wall_seconds,
    } | {f"metrics/{name}": value for name, value in epoch.metrics.items()}
