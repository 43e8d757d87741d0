"""Take the extra steps after a run: for a timeline, a profiler trace or control measurements."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfdist.worker.controls import Controls, DivisibleStep
from tfdist.worker.events import EventWriter, Notice
from tfdist.worker.loop import Task
from tfdist.worker.run_context import RunContext

TRACED_STEPS = 10


@dataclass(frozen=True, kw_only=True)
class Instruments:
    """Instruments are a framework's ways to record a block of steps."""

    timeline: Callable[[Path], AbstractContextManager[object]]
    profiler: Callable[[Path], AbstractContextManager[object]]
    marked_step: Callable[[int], AbstractContextManager[object]]
    profiler_errors: tuple[type[Exception], ...]


def investigate(
    task: Task[Any],
    context: RunContext,
    step: DivisibleStep,
    batches: Any,
    make_cached: Callable[[], Any],
    instruments: Instruments,
    *,
    burst: int,
    step_seconds: float,
    may_read_back: bool,
) -> None:
    """Take the steps that the run's flags ask for. `Controls` explains the arguments."""
    spec, peers, events, folder = task.job.spec, task.peers, task.events, context.folder

    def take_steps() -> None:
        peers.barrier()
        for number in range(TRACED_STEPS):
            with instruments.marked_step(number):
                step(batches)
            events.tick()
        step.finish()

    if spec.timeline:
        with events.patience("recording the timeline"), instruments.timeline(folder.timeline):
            take_steps()
    if spec.profile:
        with (
            events.patience("profiling"),
            profiling(instruments, folder.profile(peers.rank), events),
        ):
            take_steps()
    if spec.diagnose:
        with events.patience("loading the data"):
            cached = make_cached()
        controls = Controls(
            peers,
            step,
            events,
            batches,
            cached,
            burst=burst,
            on_gpu=task.job.layout.device_type == "gpu",
            may_read_back=may_read_back,
        )
        controls.measure(step_seconds, lambda: context.stop_asked)


@contextmanager
def profiling(instruments: Instruments, folder: Path, events: EventWriter) -> Iterator[None]:
    """Profile the block. A failure must not cost the run, nor leave the other workers waiting."""

    def attempt(action: Callable[[], object]) -> None:
        try:
            action()
        except instruments.profiler_errors as error:
            events.send(Notice(text=f"the profiler's trace could not be recorded: {error}"))

    shutil.rmtree(folder, ignore_errors=True)
    running = ExitStack()
    attempt(lambda: running.enter_context(instruments.profiler(folder)))
    yield
    attempt(running.close)
