"""Watch one run's workers on all its nodes. One dead worker ends the group."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tfdist.launch.launcher import OnEvent, ShouldStop, Stop
from tfdist.launch.nodes.node import NodeLostError
from tfdist.launch.nodes.service import Service
from tfdist.launch.supervision.blame import Blame
from tfdist.launch.supervision.watch import Watch
from tfdist.results.record import Window
from tfdist.util.processes import Stopwatch
from tfdist.worker.events import Failure, Measured, Networked, Notice, Resumed, Saved

# Polls are rare enough to take nothing measurable from a worker on the same core.
POLL_SECONDS = 0.25
# Workers get this long to exit: after a result, and after a failure that they all may see.
EXIT_SECONDS = 15.0
FAILURE_SECONDS = 1.0
# A step is overdue once it has taken this many times as long as the last ones did.
OVERDUE_STEPS = 5


class Supervisor:
    def __init__(
        self, watch: Watch, peers: Sequence[str], on_event: OnEvent, should_stop: ShouldStop
    ) -> None:
        """Prepare to supervise. Once started, the workers listen at the `peers`, by rank."""
        self._watch = watch
        self._blame = Blame(watch, peers)
        self._spec = watch.job.spec
        self._on_event = on_event
        self._should_stop = should_stop
        self._step_seconds: float | None = None
        self._saved_step: int | None = None
        self._measured: Measured | None = None
        self._progress: object = None
        self._stalled = Stopwatch()
        self._next_probe = 0.0

    def run(self) -> Failure | None:
        """Watch the run, and return its first failure, or None once every worker has closed."""
        failure = self._watch_to_the_end()
        return failure and self._blame.with_nccl_log(failure, stepped=bool(self._step_seconds))

    def _watch_to_the_end(self) -> Failure | None:
        watch, starting = self._watch, Stopwatch()
        while True:
            self._look()
            if unlike := self._blame.unlike_networks():
                return unlike
            if watch.all_closed:
                self._wait(lambda: watch.all_ended, EXIT_SECONDS)
                return None
            if stop := self._should_stop():
                stopped = self._stop(stop)
                return stopped and self._unless_measured(stopped)
            if watch.troubled:
                self._wait(lambda: watch.all_ended, FAILURE_SECONDS)
                return self._unless_measured(self._with_checkpoint(self._blame.first_failure()))
            if frozen := self._blame.frozen(self._spec.hang_timeout):
                return self._unless_measured(frozen)
            if not all(worker.joined for worker in watch.workers):
                if starting.seconds() > self._spec.startup_timeout:
                    return self._blame.missing_peer()
            elif hang := self._hang():
                return self._unless_measured(hang)
            time.sleep(POLL_SECONDS)

    def _look(self) -> None:
        for event in self._watch.look():
            match event:
                case Window():
                    self._step_seconds = event.seconds / event.steps
                case Saved() | Resumed():
                    self._saved_step = event.step
                case Measured():
                    self._measured = event
                case Networked(warning=str(text)):
                    self._on_event(Notice(text=text))
            self._on_event(event)

    def _wait(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and not self._watch.lost and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 5)
            self._look()

    def _stop(self, stop: Stop) -> Failure | None:
        watch = self._watch
        # Before the first step there is nothing to save. A lone server is not told of steps.
        if self._step_seconds or all(worker.serves and worker.joined for worker in watch.workers):
            for node in watch.nodes:
                with suppress(NodeLostError):
                    node.call(Service.ask_to_stop)
            self._wait(lambda: watch.all_ended or watch.all_reported, stop.grace_seconds)
        if watch.all_closed:
            return None
        if self._saved_step is None:
            return stop.failure
        reason = (
            f"{stop.failure.reason} The same command resumes it from step {self._saved_step:,}."
        )
        return stop.failure.model_copy(update={"reason": reason})

    def _unless_measured(self, failure: Failure) -> Failure | None:
        """Return the failure, unless it came in the extra steps after a complete result."""
        if self._measured is None:
            return failure
        text = (
            f"the result stands, but the extra steps after it did not end well ({failure.kind}), "
            "so what --diagnose, --timeline or --profile asked for may be missing. "
            f"The logs are in {self._watch.folder.path}, and --rerun all tries again."
        )
        self._on_event(Notice(text=text))
        self._on_event(self._measured.closing)
        return None

    def _with_checkpoint(self, failure: Failure) -> Failure:
        if failure.kind != "out_of_memory" or not self._saved_step:
            return failure
        reason = (
            f"memory ran out after step {self._saved_step:,}, so the batch once fitted. See what "
            "else took memory, then go on from there with --rerun failed."
        )
        return failure.model_copy(update={"reason": reason})

    def _hang(self) -> Failure | None:
        """Detect workers that are alive but get nowhere. Announced slow work gets longer."""
        workers, spec = self._watch.workers, self._spec
        progress = [
            (w.events_seen, w.state.pulse.ticks, w.state.pulse.waiting_for) for w in workers
        ]
        if progress != self._progress:
            self._progress, self._stalled = progress, Stopwatch()
            self._next_probe = spec.hang_timeout
        seconds = self._stalled.seconds()
        if seconds > self._next_probe:
            self._next_probe = seconds + spec.hang_timeout
            if cut_off := self._blame.cut_off():
                return cut_off
        slow_work = next(filter(None, (w.state.pulse.waiting_for for w in workers)), None)
        if slow_work or self._step_seconds is None:
            if seconds > spec.collective_timeout + FAILURE_SECONDS:
                return self._blame.stalled(seconds, slow_work or "starting", "--collective-timeout")
        elif seconds > spec.hang_timeout + OVERDUE_STEPS * self._step_seconds:
            return self._blame.stalled(seconds, "training", "--hang-timeout")
        return None
