"""Submit a study's jobs to a scheduler, follow them, and pick up those of an earlier command."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tfdist.launch.launcher import Say, Stop
from tfdist.launch.scheduler import (
    JobId,
    JobStatus,
    Lifeline,
    QueueFullError,
    Scheduler,
    SchedulerError,
)
from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.run_spec import RunSpec
from tfdist.study.caps import Meter
from tfdist.study.dispatch import Dispatcher, PointPreview, StudyResult
from tfdist.study.queue.queue_plan import QueuedPoint, plan_queue
from tfdist.study.queue.ticket import Outcome
from tfdist.study.reuse import deliver_kept, update_target
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.logged_commands import log_ending
from tfdist.util.wording import counted, size_name

# Polls slow down while nothing changes, since the controller serves everybody.
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 15.0
CONTROLLER_DOWN_SECONDS = 600.0
CHECKPOINT_SECONDS = 22.0


class QueueDispatcher(Dispatcher[Scheduler, QueuedPoint]):
    def plan(
        self, specs: Sequence[RunSpec], repeats: int | None, say: Say, *, dry_run: bool = False
    ) -> list[QueuedPoint]:
        how = self.execution
        return plan_queue(
            specs,
            repeats,
            self.target,
            how.store,
            say,
            rerun=how.rerun,
            command=how.command,
            dry_run=dry_run,
        )

    def run(self, planned: Sequence[QueuedPoint]) -> StudyResult:
        with self.execution.activity() as say:
            runner = QueueRunner(self.target, self.execution.store, say, self.meter)
            records = runner.run(planned)
        if runner.stopped:
            return StudyResult(records, stopped=runner.stopped.failure.reason)
        return StudyResult(records, queued=runner.unfinished)

    def preview(self, planned: Sequence[QueuedPoint]) -> list[PointPreview]:
        return [
            PointPreview(point.run, point.request.repeats, point.runs_left, point.script.text)
            for point in planned
        ]

    def points_by_run(self, planned: Sequence[QueuedPoint]) -> dict[str, str]:
        return {
            name: point.run.point_id
            for point in planned
            for name in (point.run.point_id, *(point.ticket.read(Outcome) or Outcome()).run_ids)
        }

    def only(
        self, planned: Sequence[QueuedPoint], repeats: Mapping[str, range]
    ) -> list[QueuedPoint]:
        def up_to(point: QueuedPoint, wanted: range) -> QueuedPoint:
            # A job goes through all its repeats, so it must not redo those of earlier rounds.
            rerun = "missing" if wanted.start else point.request.rerun
            changes = {"repeats": wanted.stop, "rerun": rerun}
            return replace(point, request=point.request.model_copy(update=changes))

        return [up_to(p, repeats[p.run.point_id]) for p in planned if p.run.point_id in repeats]

    def train(self, spec: RunSpec) -> StudyResult:
        with self.execution.activity() as say:
            (point,) = self.plan_one(spec, say)
        if point.run.refusal:
            raise point.run.refusal
        result = self.run_locked([point])
        for record in result.records:
            if record.status == "skipped":  # The job has judged the point on its own nodes.
                raise InfeasibleError(record.reason or "")
        return result


@dataclass
class _QueuedJob:
    point: QueuedPoint
    id: JobId
    attached: bool
    """This command submitted it and waits for it, and so cancels it when it is stopped."""
    state: str | None = None


class QueueRunner:
    def __init__(self, scheduler: Scheduler, store: Store, say: Say, meter: Meter) -> None:
        if scheduler.site.detach and meter.caps:
            raise InputError(
                "--max-time and --max-cost need a command that waits, and --detach leaves.",
                "Leave --detach out, or bound each job with --time-limit.",
            )
        self.stopped: Stop | None = None
        self.unfinished = 0
        """On return, this many points are still queued, running or not yet submitted."""
        self._scheduler = scheduler
        self._detach = scheduler.site.detach
        self._store = store
        self._say = say
        self._meter = meter
        self._jobs: list[_QueuedJob] = []
        self._waiting: list[QueuedPoint] = []
        self._submitting: QueuedPoint | None = None
        self._records: dict[str, list[RunRecord]] = {}

    def run(self, points: Sequence[QueuedPoint]) -> list[RunRecord]:
        """Return the records of every point that has ended. Under --detach, do so at once."""
        listed = self._poll()
        for point in points:
            if point.ticket.job_name in listed:
                self._jobs.append(
                    _QueuedJob(point, listed[point.ticket.job_name].id, attached=False)
                )
            elif point.run.refusal:
                self._keep(point, point.run.skipped(point.request.command))
            elif not point.run.borrowed:
                records = self._fetch(point)  # An earlier command may have left before the end.
                if point.runs_left:
                    self._waiting.append(point)
                else:
                    self._records[point.ticket.job_name] = records
        new = counted(len(self._waiting), "job")
        self._say(f"{new} to submit, {len(self._jobs)} already in the queue.")
        with Lifeline(self._scheduler.kill_command) as lifeline:
            try:
                self._follow(lifeline)
            except SchedulerError as error:  # The jobs may be well, and days into their work.
                self._jobs = []
                raise SchedulerError(
                    error.cause, "The same command picks its jobs up again."
                ) from None
            finally:
                self.unfinished = len(self._jobs) + len(self._waiting)
                self._cancel(
                    [job for job in self._jobs + self._in_doubt() if job.attached or self.stopped]
                )
                lifeline.hold([])
                self._meter.bill()
        return [
            update_target(
                deliver_kept(record, record.spec, self._store), point.request.spec, self._store
            )
            for point in points
            for record in self._records.get(point.ticket.job_name, [])
        ]

    def _in_doubt(self) -> list[_QueuedJob]:
        """Find a job whose submission was interrupted or fell silent after it was accepted."""
        if (point := self._submitting) is None:
            return []
        found = self._poll().get(point.ticket.job_name)
        return [_QueuedJob(point, found.id, attached=not self._detach)] if found else []

    def _follow(self, lifeline: Lifeline) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            while self._waiting and self._submit(self._waiting[0]):
                self._waiting.pop(0)
                self._submitting = None
                lifeline.hold([job.id for job in self._jobs if job.attached])
            changed = self._update()
            self._meter.bill(*(j.point.run.layout for j in self._jobs if j.state == "running"))
            self.stopped = self._meter.stop()
            if self._detach or self.stopped or not (self._jobs or self._waiting):
                return
            pause = FIRST_PAUSE_SECONDS if changed else min(1.1 * pause, LONGEST_PAUSE_SECONDS)
            time.sleep(pause)

    def _submit(self, point: QueuedPoint) -> bool:
        """Submit a point, or return False when the cluster will take no more jobs for now."""
        ticket, self._submitting = point.ticket, point
        ticket.write(point.request)
        ticket.write(Outcome())
        ticket.script.write_text(point.script.text)
        try:
            job_id = self._scheduler.submit(ticket.job_name, ticket.script, point.script.options)
        except InfeasibleError as refusal:
            refused = replace(point.run, job=None, refusal=refusal)
            self._keep(point, refused.skipped(point.request.command))
            return True
        except SchedulerError as error:
            if isinstance(error, QueueFullError) and self._jobs:
                return False
            raise InputError(error.cause, f"Its script is {ticket.script}.") from None
        self._jobs.append(_QueuedJob(point, job_id, attached=not self._detach))
        ticket.write(point.request.model_copy(update={"job_id": job_id}))
        return True

    def _update(self) -> bool:
        """Poll the jobs, and say whether any has changed its state."""
        listed, changed = self._poll(), False
        for job in list(self._jobs):
            if status := listed.get(job.point.ticket.job_name):
                state = status.state
            else:
                self._jobs.remove(job)
                state = self._collect(job.point)
            if state != job.state:
                job.state, changed = state, True
                run = job.point.run
                size = size_name(run.layout.devices, run.layout.nodes)
                if state:
                    self._say(
                        f"Job {job.id} ({run.spec.strategy}, {run.spec.mode}, {size}): {state}"
                    )
        return changed

    def _poll(self) -> dict[str, JobStatus]:
        """List the jobs, and wait out a controller that is down."""
        deadline = time.monotonic() + CONTROLLER_DOWN_SECONDS
        while True:
            try:
                return self._scheduler.poll()
            except SchedulerError as error:
                if time.monotonic() > deadline:
                    raise
                self._say(f"Warning: {error.cause} Trying again.")
                time.sleep(LONGEST_PAUSE_SECONDS)

    def _fetch(self, point: QueuedPoint) -> list[RunRecord]:
        self._scheduler.fetch(point.ticket.folder)
        return list(filter(None, point.records()))

    def _collect(self, point: QueuedPoint) -> str:
        """Take up the records of a job that has left the queue, and say how it went."""
        records = self._records[point.ticket.job_name] = self._fetch(point)
        outcome = point.ticket.read(Outcome) or Outcome()
        if not any(record.status == "skipped" for record in records):
            self._store.discard(point.run.point_id)
        failed = [record for record in records if record.status != "ok"]
        if outcome.ended and not outcome.error:
            return f"{failed[0].status}: {failed[0].reason}" if failed else "done"
        reason = outcome.error or f"its job ended early. {log_ending(point.ticket.log)}"
        if not failed:
            unplanned = replace(point.run, job=None)
            record = unplanned.record(
                repeat=0, status="failed", failure_kind="crashed", reason=reason
            )
            self._keep(point, record)
        return f"failed: {reason}"

    def _keep(self, point: QueuedPoint, record: RunRecord) -> None:
        self._store.save(record)
        self._records.setdefault(point.ticket.job_name, []).append(record)

    def _cancel(self, jobs: Sequence[_QueuedJob]) -> None:
        """Cancel jobs, asking running ones to checkpoint first. A second Ctrl-C cuts that short."""
        if left := [str(job.id) for job in self._jobs if job not in jobs]:
            self._say(f"These jobs go on without this command: {' '.join(left)}")
        if not jobs:
            return
        ids = [job.id for job in jobs]
        self._say(f"Cancelling the jobs {' '.join(map(str, ids))}")
        self._scheduler.cancel(ids, gently=True)
        deadline = time.monotonic() + CHECKPOINT_SECONDS
        while time.monotonic() < deadline and any(job.id in ids for job in self._poll().values()):
            time.sleep(FIRST_PAUSE_SECONDS)
        self._scheduler.cancel(ids, gently=False)
        for job in jobs:
            self._records[job.point.ticket.job_name] = self._fetch(job.point)
