"""Submit a study's jobs to Slurm, follow them, and pick up those of an earlier command."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfdist.launch.launcher import Say, Stop, named_variables
from tfdist.launch.slurm.commands import SlurmError, outside_any_job, slurm
from tfdist.launch.slurm.lifeline import Lifeline
from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.options.site import Site
from tfdist.study.caps import Caps, Meter
from tfdist.study.queue.queue_plan import QueuedPoint
from tfdist.study.queue.ticket import Outcome
from tfdist.study.reuse import update_target
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.logged_commands import log_ending
from tfdist.util.wording import counted, size_name

# Polls slow down while nothing changes, since the controller serves everybody.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 15.0
CONTROLLER_DOWN_SECONDS = 600.0
CHECKPOINT_SECONDS = 22.0
_TOO_MANY_JOBS = re.compile(r"MaxSubmit|job submit limit|temporarily unable")
_TOO_LARGE = re.compile(
    r"node configuration is not available|More processors|Node count|MaxNode|MaxGRES"
)


@dataclass
class _Job:
    point: QueuedPoint
    id: int
    own: bool
    """Submitted by this command, which then cancels it when it is stopped."""
    state: str = ""


class Queue:
    def __init__(self, site: Site, store: Store, say: Say, caps: Caps | None = None) -> None:
        if site.detach and caps:
            raise InputError(
                "--max-time and --max-cost need a command that waits, and --detach leaves.",
                "Leave --detach out, or bound each job with --time-limit.",
            )
        self.stopped: Stop | None = None
        self.unfinished = 0
        """The points that are still queued or running, or not yet submitted, on return."""
        self._site = site
        self._store = store
        self._say = say
        self._meter = Meter(caps or Caps())
        self._environment = outside_any_job() | named_variables(site)
        self._jobs: list[_Job] = []
        self._waiting: list[QueuedPoint] = []
        self._submitting: QueuedPoint | None = None
        self._records: dict[str, list[RunRecord]] = {}

    def run(self, points: Sequence[QueuedPoint]) -> list[RunRecord]:
        """The records of every point that has ended. Under --detach it returns at once."""
        listed = self._list()
        for point in points:
            if point.ticket.job_name in listed:
                self._jobs.append(_Job(point, listed[point.ticket.job_name][0], own=False))
            elif point.run.refusal:
                self._keep(point, point.run.skipped(point.request.command))
            elif point.runs_left:
                self._waiting.append(point)
            else:
                self._records[point.ticket.job_name] = list(filter(None, point.records()))
        new = counted(len(self._waiting), "job")
        self._say(f"{new} to submit, {len(self._jobs)} already in the queue.")
        with Lifeline() as lifeline:
            try:
                self._follow(lifeline)
            except SlurmError as error:  # the jobs may be well, and days into their work
                self._jobs = []
                raise SlurmError(error.cause, "The same command picks its jobs up again.") from None
            finally:
                self.unfinished = len(self._jobs) + len(self._waiting)
                self._cancel(
                    [job for job in self._jobs + self._in_doubt() if job.own or self.stopped]
                )
                lifeline.hold([])
        return [
            update_target(record, point.request.spec, self._store)
            for point in points
            for record in self._records.get(point.ticket.job_name, [])
        ]

    def _in_doubt(self) -> list[_Job]:
        """The job of an sbatch that was interrupted or fell silent after Slurm had taken it."""
        if (point := self._submitting) is None:
            return []
        found = self._list().get(point.ticket.job_name)
        return [_Job(point, found[0], own=not self._site.detach)] if found else []

    def _follow(self, lifeline: Lifeline) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            while self._waiting and self._submit(self._waiting[0]):
                self._waiting.pop(0)
                self._submitting = None
                lifeline.hold([job.id for job in self._jobs if job.own])
            changed = self._update()
            self._meter.bill(*(j.point.run.layout for j in self._jobs if j.state == "running"))
            self.stopped = self._meter.stop()
            if self._site.detach or self.stopped or not (self._jobs or self._waiting):
                return
            pause = FIRST_PAUSE_SECONDS if changed else min(1.1 * pause, LONGEST_PAUSE_SECONDS)
            time.sleep(pause)

    def _submit(self, point: QueuedPoint) -> bool:
        """False when the cluster will take no more jobs for now."""
        ticket, self._submitting = point.ticket, point
        ticket.write(point.request)
        ticket.write(Outcome())
        ticket.script.write_text(point.script)
        try:
            answer = slurm(
                "sbatch",
                "--parsable",
                *point.options,
                str(ticket.script),
                environ=self._environment,
            )
        except SlurmError as error:
            if _TOO_MANY_JOBS.search(error.cause) and self._jobs:
                return False
            if not _TOO_LARGE.search(error.cause):
                raise InputError(error.cause, f"Its script is {ticket.script}.") from None
            refusal = InfeasibleError(
                f"{error.cause}.", "Ask for less, or for another --partition."
            )
            self._keep(
                point, replace(point.run, job=None, refusal=refusal).skipped(point.request.command)
            )
            return True
        job_id = int(answer.split()[-1].partition(";")[0])
        self._jobs.append(_Job(point, job_id, own=not self._site.detach))
        ticket.write(point.request.model_copy(update={"job_id": job_id}))
        return True

    def _update(self) -> bool:
        """Whether any job has changed its state."""
        listed, changed = self._list(), False
        for job in list(self._jobs):
            _, state = listed.get(job.point.ticket.job_name, (None, None))
            if state is None:
                self._jobs.remove(job)
                state = self._collect(job.point)
            if state != job.state:
                job.state, changed = state, True
                run = job.point.run
                size = size_name(run.layout.devices, run.layout.nodes)
                if state not in ("completing", "pending"):  # which pass in a moment
                    self._say(
                        f"Job {job.id} ({run.spec.strategy}, {run.spec.mode}, {size}): {state}"
                    )
        return changed

    def _list(self) -> dict[str, tuple[int, str]]:
        """The id and state of each of this user's jobs, by name."""
        deadline = time.monotonic() + CONTROLLER_DOWN_SECONDS
        while True:
            try:
                table = slurm(
                    "squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"
                )
                break
            except SlurmError as error:  # which says nothing of the jobs
                if time.monotonic() > deadline:
                    raise
                self._say(f"Warning: {error.cause} Trying again.")
                time.sleep(LONGEST_PAUSE_SECONDS)
        jobs = {}
        for row in (line.strip().split("|", 3) for line in table.splitlines()):
            if len(row) == 4 and row[0].isdecimal():
                job_id, state, reason, name = row
                why = f" ({reason})" if state == "PENDING" and reason != "None" else ""
                jobs[name] = (int(job_id), state.lower() + why)
        return jobs

    def _any_listed(self, ids: Sequence[str]) -> bool:
        return any(str(job_id) in ids for job_id, _ in self._list().values())

    def _collect(self, point: QueuedPoint) -> str:
        """Take up the records of a job that has left the queue, and say how it went."""
        outcome = point.ticket.read(Outcome) or Outcome()
        records = list(filter(None, point.records()))
        self._records[point.ticket.job_name] = records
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

    def _cancel(self, jobs: Sequence[_Job]) -> None:
        """Running jobs are asked to checkpoint first. A second Ctrl-C cuts that short."""
        if left := [str(job.id) for job in self._jobs if job not in jobs]:
            self._say(f"These jobs go on without this command: {' '.join(left)}")
        if not jobs:
            return
        ids = [str(job.id) for job in jobs]
        self._say(f"Cancelling the jobs {' '.join(ids)}")
        with suppress(SlurmError):
            slurm("scancel", "--quiet", "--state=PENDING", *ids)
        with suppress(SlurmError):
            slurm("scancel", "--quiet", "--state=RUNNING", "--batch", "--signal=TERM", *ids)
        deadline = time.monotonic() + CHECKPOINT_SECONDS
        while time.monotonic() < deadline and self._any_listed(ids):
            time.sleep(FIRST_PAUSE_SECONDS)
        with suppress(SlurmError):
            slurm("scancel", "--quiet", *ids)
        for job in jobs:
            self._records[job.point.ticket.job_name] = list(filter(None, job.point.records()))
