"""Record a timeline of the collectives or a profiler trace, of a few steps that are not timed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfdist.data.tensorflow_internals import profiled_step
from tfdist.distribute.strategy import Strategy
from tfdist.training.step import TrainStep
from tfdist.worker.events import EventWriter, Notice

TRACED_STEPS = 10


def take_steps(strategy: Strategy, step: TrainStep, batches: Any, events: EventWriter) -> None:
    strategy.barrier()
    for number in range(TRACED_STEPS):
        with profiled_step(number):
            step(batches)
        events.tick()
    step.finish()


@contextmanager
def profiling(folder: Path, events: EventWriter) -> Iterator[None]:
    """Profile the block. A failure must not cost the run, nor leave the other workers waiting."""
    shutil.rmtree(folder, ignore_errors=True)
    started = False
    with _failure_as_notice(events):
        tf.profiler.experimental.start(str(folder))
        started = True
    yield
    if started:
        with _failure_as_notice(events):
            tf.profiler.experimental.stop()


@contextmanager
def _failure_as_notice(events: EventWriter) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, OSError) as error:
        events.send(Notice(text=f"the profiler's trace could not be recorded: {error}"))
