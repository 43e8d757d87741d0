"""Build a run's record from its workers' events. A failed run keeps what it got to."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from tfdist.results.diagnostics import ControlRound, Reduction, Usage
from tfdist.results.record import Attempt, Closing, Effective, Epoch, RunRecord, Window
from tfdist.spec.job import Job
from tfdist.study.plan import PlannedRun
from tfdist.worker.events import Event, Failure, Kept, Loaded, Networked, Phase, Resumed

_UNDER_WAY = Failure(
    kind="interrupted", reason="it is still running, or its command was killed before it ended."
)
_BLENDED = (
    "It resumed with another release's step, other CUDA libraries or another network, so its speed "
    "is a blend of two. Measure it again with --rerun all."
)


class Recorder:
    """A Recorder records one attempt. `earlier` is the record of the attempts before it."""

    def __init__(
        self,
        run: PlannedRun,
        job: Job,
        earlier: RunRecord | None,
        command: Sequence[str],
        hosts: Sequence[str],
    ) -> None:
        self._run = run
        self._job = job
        self._command = list(command)
        self._hosts = list(hosts)
        self._earlier = earlier
        self._attempts = earlier.attempts if earlier else []
        self._started, self._clock = datetime.now(UTC), time.monotonic()
        # Earlier steps are lost, but for those that a checkpoint turns out to hold.
        self._lost_seconds = earlier.lost_seconds + _seconds(earlier.windows) if earlier else 0.0
        self._first_step = 0
        self._startup_seconds: dict[str, float] = {}
        self._effective: Effective | None = None
        self._networked: Networked | None = None
        self._windows: list[Window] = []
        self._epochs: list[Epoch] = []
        self._closing: Closing | None = None
        self._usage: Usage | None = None
        self._controls: list[ControlRound] = []
        self._reductions: list[Reduction] = []
        self._kept: dict[str, str] = {}

    def add(self, event: Event) -> None:
        match event:
            case Phase(name=name, seconds=seconds):
                self._startup_seconds[name] = self._startup_seconds.get(name, 0.0) + seconds
            case Loaded():
                loaded = self._run.environment.model_copy(update=event.model_dump())
                self._run = replace(self._run, environment=loaded)
            case Networked():
                self._networked = event
            case Effective():
                self._effective = event
            case Resumed():
                self._first_step = event.step
                self._windows, self._epochs = list(event.windows), list(event.epochs)
                self._lost_seconds = max(0.0, self._lost_seconds - _seconds(event.windows))
            case Window():
                self._windows.append(event)
            case Epoch():
                self._epochs.append(event)
            case Usage():
                self._usage = event
            case ControlRound():
                self._controls.append(event)
            case Reduction():
                self._reductions.append(event)
            case Kept():
                self._kept[event.option] = event.place
            case Closing():
                self._closing = event

    def draft(self) -> RunRecord:
        """Return the record that is to stand if this process is killed now."""
        return self.record(_UNDER_WAY)

    def record(self, failure: Failure | None) -> RunRecord:
        kind = failure.kind if failure else None
        attempt = Attempt(
            started=self._started,
            wall_seconds=time.monotonic() - self._clock,
            failure_kind=kind,
            first_step=self._first_step,
            hosts=self._hosts,
        )
        script = self._job.program if self._job.spec.script else None
        effective, networked = self._effective, self._networked
        if effective:
            more = [networked.warning] if networked and networked.warning else []
            more += [_BLENDED] * self._is_blended(effective)
            effective = effective.model_copy(update={"warnings": effective.warnings + more})
        return self._run.record(
            repeat=self._job.repeat,
            data=self._job.data,
            command=self._command,
            script_epochs=script.epochs if script else None,
            script_batch_size=script.batch_size if script else None,
            status="failed" if failure else "ok",
            failure_kind=kind,
            reason=failure.reason if failure else None,
            attempts=[*self._attempts, attempt],
            effective=effective,
            nccl_network=networked.network if networked else None,
            startup_seconds=self._startup_seconds,
            windows=self._windows,
            epochs=self._epochs,
            closing=self._closing,
            lost_seconds=self._lost_seconds,
            usage=self._usage,
            controls=self._controls,
            reductions=self._reductions,
            kept_outputs=self._kept,
        )

    def _is_blended(self, effective: Effective) -> bool:
        """Say whether the windows from the checkpoint were timed under other conditions."""
        earlier = self._earlier
        if not (self._first_step and earlier and earlier.effective):
            return False
        networks = {earlier.nccl_network, self._networked and self._networked.network} - {None}
        return (
            _BLENDED in earlier.effective.warnings
            or earlier.effective.step_revision != effective.step_revision
            or earlier.environment.has_other_libraries(self._run.environment)
            or len(networks) > 1
        )


def _seconds(windows: Sequence[Window]) -> float:
    return sum(window.seconds for window in windows)
