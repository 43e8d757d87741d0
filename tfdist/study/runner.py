"""Carry out planned runs one after another, storing each as it ends."""

import time
from collections.abc import Sequence
from contextlib import suppress

from tfdist.launch.launcher import Launch, Launcher, ShouldStop, Stop
from tfdist.results.record import RETRIED, RunRecord
from tfdist.results.store import Store
from tfdist.spec.job import Job
from tfdist.study.caps import Caps, Meter
from tfdist.study.interrupts import held_interrupts
from tfdist.study.plan import PlannedRun
from tfdist.study.recorder import Recorder
from tfdist.study.reuse import Rerun, deliver_kept, is_done, update_target
from tfdist.util.errors import InputError, TfdistError
from tfdist.util.files import set_aside
from tfdist.worker.events import Event, Kept, Notice, Saved

# The record of a run in progress is at most this stale when its command is killed outright.
SAVE_EVERY_SECONDS = 30.0
LONGEST_PAUSE_SECONDS = 60.0


class Observer:
    """An Observer is told how a study is going. This base class ignores it."""

    def study_started(self, pending: Sequence[Job], stored: int, skipped: int) -> None: ...

    def run_started(self, job: Job) -> None: ...

    def run_progressed(self, event: Event) -> None: ...

    def run_ended(self, record: RunRecord) -> None: ...

    def run_retried(self, record: RunRecord) -> None: ...

    def warn(self, message: str) -> None: ...


class Runner:
    def __init__(
        self,
        launcher: Launcher,
        store: Store,
        observer: Observer | None = None,
        *,
        rerun: Rerun = "missing",
        command: Sequence[str] = (),
        meter: Meter | None = None,
        should_stop: ShouldStop = lambda: None,
    ) -> None:
        self.stopped: Stop | None = None
        """This says why the study ended early, if a cap or `should_stop` ended it."""
        self._launcher = launcher
        self._store = store
        self._observer = observer or Observer()
        # Workers of an external cluster cannot agree to skip a run, so they always make it.
        self._rerun: Rerun = "all" if launcher.member else rerun
        self._command = list(command)
        self._meter = meter or Meter(Caps())
        self._should_stop = should_stop

    def run(self, runs: Sequence[PlannedRun]) -> list[RunRecord]:
        """Return each run's record, whether stored, skipped or new. A stop leaves some out."""
        self._store.create()
        records, pending = {}, []
        for run in runs:
            if run.borrowed:
                self._store.discard(run.point_id)  # It may once have been stored as skipped.
                continue
            if run.job is None:
                records[run.id] = run.skipped(self._command)
                self._store.save(records[run.id])
                continue
            earlier = self._load(run) if self._launcher.is_chief else None
            if earlier and is_done(run, earlier, self._rerun):
                earlier = deliver_kept(earlier, run.spec, self._store)
                records[run.id] = update_target(earlier, run.spec, self._store)
            else:
                pending.append((run, run.job))
        skipped = sum(run.job is None for run in runs)
        self._observer.study_started([job for _, job in pending], len(records) - skipped, skipped)
        for run, job in pending:
            if self._stop():
                break
            if self._launcher.is_chief:
                with self._store.lock(run.id):
                    records[run.id] = self._try(run, job, self._load(run))
            else:
                records[run.id] = self._try(run, job, None)
        return [records[run.id] for run in runs if run.id in records]

    def _load(self, run: PlannedRun) -> RunRecord | None:
        try:
            return self._store.load(run.id)
        except InputError as error:
            kept = set_aside(self._store.folder(run.id).record)
            self._observer.warn(f"{error.cause} It is kept as {kept.name}, and will run again.")
            return None

    def _stop(self) -> Stop | None:
        self.stopped = self.stopped or self._should_stop() or self._meter.stop()
        return self.stopped

    def _try(self, run: PlannedRun, job: Job, stored: RunRecord | None) -> RunRecord:
        member, folder = self._launcher.member, self._store.folder(run.id)
        if self._launcher.is_chief:
            folder.remove_partial_files()
        # mpirun and horovodrun bring their ranks together only once.
        retries = job.spec.retries if member is None or member.addresses else 0
        # A crash was paid for, so its time counts. A finished run that is redone starts afresh.
        redoing = bool(stored and stored.finished)
        earlier = stored
        if redoing:
            earlier = self._store.load_redo(run.id) or (
                stored if folder.checkpoint.exists() else None
            )
        record = self._attempt(run, job, earlier, redoing)
        for retry in range(retries):
            if record.failure_kind not in RETRIED or self._stop():
                break
            self._observer.run_retried(record)
            if record.failure_kind == "host_lost":  # A preempted VM takes a while to come back.
                time.sleep(min(LONGEST_PAUSE_SECONDS, 2.0 ** min(retry + 1, 10)))
            record = self._attempt(run, job, record, redoing)
        self._observer.run_ended(record)
        return record

    def _attempt(
        self, run: PlannedRun, job: Job, earlier: RunRecord | None, redoing: bool
    ) -> RunRecord:
        launcher, folder = self._launcher, self._store.folder(run.id)
        recorder = Recorder(run, job, earlier, self._command, launcher.hosts(job))
        if launcher.is_chief:
            self._store.save(recorder.draft(), redo=redoing)
        saved = time.monotonic()

        def save_draft(*, now: bool) -> None:
            nonlocal saved
            if launcher.is_chief and (now or time.monotonic() - saved > SAVE_EVERY_SECONDS):
                saved = time.monotonic()
                with suppress(TfdistError):  # The disk may have room again by the end.
                    self._store.save(recorder.draft(), redo=redoing)

        def on_event(event: Event) -> None:
            if isinstance(event, Notice):
                self._observer.warn(event.text)
                return
            if isinstance(event, Kept):
                self._observer.warn(
                    f"{job.spec.outputs[event.option]} could not be written, so it is kept as "
                    f"{event.place}. Free some space, and move it or run the same command again."
                )
            recorder.add(event)
            save_draft(now=isinstance(event, Saved))
            self._observer.run_progressed(event)

        def should_stop() -> Stop | None:
            save_draft(now=False)
            return interrupts.stop() or self._stop()

        self._observer.run_started(job)
        launch = Launch(
            job=job,
            folder=folder,
            on_event=on_event,
            should_stop=should_stop,
            earlier_seconds=(earlier.wall_seconds or 0.0) if earlier else 0.0,
        )
        with held_interrupts(self._observer.warn) as interrupts, self._meter.running(job.layout):
            record = recorder.record(interrupts.unless_insisted(lambda: launcher.launch(launch)))
            if launcher.is_chief:
                self._keep(run, record, redoing)
        return record

    def _keep(self, run: PlannedRun, record: RunRecord, redoing: bool) -> None:
        folder = self._store.folder(run.id)
        # Memory may run out on the second day, and --rerun failed then goes on from the checkpoint.
        if record.failure_kind in (None, "diverged", "replicas_disagree"):
            folder.checkpoint.unlink(missing_ok=True)
        if redoing and not record.finished:  # A crash is no reason to lose the earlier result.
            self._store.save(record, redo=True)
            return
        if redoing:
            set_aside(folder.record)
        self._store.save(record)
        folder.redo.unlink(missing_ok=True)
        self._store.discard(run.point_id)  # The point may once have been stored as skipped.
