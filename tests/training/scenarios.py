"""Many short runs in one worker process, stopped at chosen moments. Each returns plain data."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from scipy.special import log_softmax

from tfdist.data.example_order import Shard
from tfdist.results.checkpoint import checkpoint_step
from tfdist.results.store import RunFolder
from tfdist.training.trainer import Trainer
from tfdist.worker import timing
from tfdist.worker.events import EventWriter, RunFailedError, parse_event
from tfdist.worker.run_context import RunContext


class _Events(EventWriter):
    """Asks for a stop after a number of steps of any kind, warm-up after a resume included."""

    def __init__(self, path, attempt, stop_after):
        super().__init__(path)
        self._attempt, self._left = attempt, stop_after

    def tick(self):
        super().tick()
        if self.waiting_for is None:
            self._left -= 1
            self._attempt.stop_asked = self._left <= 0


def _attempt(job, strategy, folder, stop_after=np.inf, *, xla=False, **options):
    """Returns the trainer's state after the last step, and what it reported."""
    tuning = job.tuning.model_copy(update={"settings": job.tuning.settings | {"xla": xla}})
    job = job.model_copy(update={"spec": job.spec.changed(**options), "tuning": tuning})
    attempt = RunContext(RunFolder(folder), time.time())
    report, state = {"failure": None}, {}
    with tempfile.NamedTemporaryFile() as log, mock.patch.object(timing, "WINDOW_SHARE_OF_RUN", 99):
        events = _Events(Path(log.name), attempt, stop_after)
        trainer = Trainer(job, strategy, events)
        try:
            with mock.patch("tfdist.training.what_ran._overlap_seconds", return_value=0.0):
                trainer.run(attempt)
            state = trainer.step.state.snapshot()
        except RunFailedError as error:
            report["failure"] = [error.kind, error.cause, error.fix]
        for event in map(parse_event, Path(log.name).read_text().splitlines()):
            report.setdefault(type(event).__name__, []).append(event.model_dump())
    return state, report | {"checkpoint": checkpoint_step(attempt.folder.checkpoint)}


def _gaps(state, reference):
    pairs = zip(state.items(), reference.values(), strict=True)
    return {name: float(np.abs(value - other).max()) for (name, value), other in pairs}


def everything(job, strategy, events):
    # Workers then look for a stop after every step, inside windows that are many steps long.
    timing.LOOK_SECONDS = 1e-9
    found = {}
    for scenario in (_in_epochs, _under_steps, _across_layouts):
        with tempfile.TemporaryDirectory() as scratch:
            found |= scenario(job, strategy, Path(scratch))
    return found | {"copies": _copies(job, strategy, events)}


def _copies(job, strategy, events):
    """The first step's loss with three copies in two micro-batches, and every copy's own."""
    spec = job.spec.model_copy(update={"augment_copies": 3, "accumulate": 2})
    trainer = Trainer(job.model_copy(update={"spec": spec}), strategy, events)
    alone = Shard(global_batch_size=job.layout.global_batch_size, replicas=1, replica_ids=range(1))
    images, labels = trainer.feed.decode(
        "train", next(iter(trainer.feed.training(alone, job.seed)))
    )
    surprise = -log_softmax(trainer.model(images).numpy(), axis=1)
    batches = trainer.batches()
    trainer.step.trace(batches)
    trainer.step(batches)
    return trainer.step.finish()[0], surprise[range(len(labels)), labels.numpy()].tolist()


def _in_epochs(job, strategy, folder):
    """An epoch is 4 steps, and a validation 21, of which the first compiles."""
    recipe = {"optimizer": "adam", "learning_rate": 0.003, "precision": "fp16"}
    recipe |= {"lr_warmup": "1", "lr_decay": "cosine", "warmup_steps": 1}
    with mock.patch("tfdist.training.loss_scale.INITIAL_LOSS_SCALE", 2.0**22):
        reference, whole = _attempt(job, strategy, folder, **recipe)
        _, mid_epoch = _attempt(job, strategy, folder, stop_after=4 + 20 + 2, **recipe)
        _, validating = _attempt(job, strategy, folder, stop_after=2 + 5, **recipe)
        state, last = _attempt(job, strategy, folder, tensorboard=True, **recipe)
    return {
        "epochs": [whole, mid_epoch, validating, last],
        "epochs_gaps": _gaps(state, reference),
        "board": _scalars(RunFolder(folder).tensorboard),
    }


def _across_layouts(job, strategy, folder):
    """Steps 3 to 6, and the validation among them, are compiled. So their weights are flat."""
    recipe = {"epochs": 2, "accumulate": 2, "warmup_steps": 1, "learning_rate": 0.05}
    recipe |= {"weight_decay": 0.01, "weight_decay_on": "kernels", "lr_decay": "cosine"}
    reference, whole = _attempt(job, strategy, folder, **recipe)
    _, first = _attempt(job, strategy, folder, stop_after=2, **recipe)
    _, compiled = _attempt(job, strategy, folder, stop_after=2 + 40 + 2, xla=True, **recipe)
    state, last = _attempt(job, strategy, folder, **recipe)
    return {"layouts": [whole, first, compiled, last], "layouts_gaps": _gaps(state, reference)}


def _scalars(folder):
    (path,) = folder.iterdir()
    scalars = {}
    for event in tf.compat.v1.train.summary_iterator(str(path)):
        for value in event.summary.value:
            scalars.setdefault(value.tag, []).append([event.step, value.simple_value])
    return scalars


def _under_steps(job, strategy, folder):
    """It starts with the checkpoint of another run in its folder."""
    short = {"epochs": None, "steps": 6, "warmup_steps": 2, "optimizer": "lars", "lars_trust": 0.01}
    short |= {"learning_rate": 0.1, "label_smoothing": 0.1, "lr_decay": "polynomial"}
    _attempt(job, strategy, folder, stop_after=1, **short | {"seed": 1})
    (folder / ".checkpoint.npz.0123.partial").touch()
    with mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")):
        reference, full_disk = _attempt(job, strategy, folder, checkpoint_every=1e-9, **short)
    files = sorted(path.name for path in folder.iterdir())
    _, stopped = _attempt(job, strategy, folder, stop_after=5, **short)
    state, resumed = _attempt(job, strategy, folder, **short)
    in_parts, accumulated = _attempt(job, strategy, folder / "other", accumulate=3, **short)
    return {
        "steps": [full_disk, stopped, resumed, accumulated],
        "files": files,
        "steps_gaps": _gaps(state, reference),
        "accumulation_gaps": _gaps(in_parts, reference),
    }
