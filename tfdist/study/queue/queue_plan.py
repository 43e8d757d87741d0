"""Plan a study for a queue: one job for each point, sized for it."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tfdist.launch.launcher import Say
from tfdist.launch.placement import most_processes, spread
from tfdist.launch.scheduler import BatchScript, JobOrder, Scheduler
from tfdist.launch.selection import scheduler_name
from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.entry_points import BATCH_JOB, python_arguments
from tfdist.spec.job import Job
from tfdist.spec.layout import Placement
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.study.plan import PlannedRun, plan_points
from tfdist.study.plan_layout import busiest_cpu_node, lay_out
from tfdist.study.queue.ticket import Outcome, Request, Ticket
from tfdist.study.reuse import Rerun, is_done
from tfdist.util.digests import digest
from tfdist.util.errors import InputError

# A job needs these options of the site once it runs. The rest is in its script.
_FOR_THE_JOB = {"interface", "port", "stage_data", "stage_dir", "time_limit"}


@dataclass(frozen=True)
class QueuedPoint:
    run: PlannedRun
    """This is the point as the login node sees it. The job plans it again, on its own nodes."""
    ticket: Ticket
    request: Request
    script: BatchScript

    def records(self) -> list[RunRecord | None]:
        """Return the record of each run that the job named, or None where it cannot be read."""
        outcome, found = self.ticket.read(Outcome), []
        for run_id in (outcome.run_ids if outcome else [])[: self.request.repeats]:
            record = None
            with suppress(InputError):
                record = self.ticket.store.load(run_id)
            found.append(record)
        return found

    @property
    def runs_left(self) -> int:
        if self.run.refusal or self.run.borrowed:
            return 0
        return self.request.repeats - sum(map(self._is_done, filter(None, self.records())))

    def _is_done(self, record: RunRecord) -> bool:
        asked = self.request.spec
        # The job puts each run's id in the names of the files that it saves.
        named = {name: record.spec.outputs.get(name, path) for name, path in asked.outputs.items()}
        return is_done(
            replace(self.run, spec=asked.model_copy(update=named)), record, self.request.rerun
        )


def plan_queue(
    specs: Sequence[RunSpec],
    repeats: int | None,
    scheduler: Scheduler,
    store: Store,
    say: Say,
    *,
    rerun: Rerun = "missing",
    command: Sequence[str] = (),
    dry_run: bool = False,
) -> list[QueuedPoint]:
    site, busiest = scheduler.site, busiest_cpu_node(specs, scheduler)
    # Values reach the job through the scheduler's environment, so that no file holds them.
    names = tuple(text.partition("=")[0] for text in site.env)
    by_point: dict[str, QueuedPoint] = {}
    specs = list(map(_with_code_dir, specs))

    def ticket_of(run: PlannedRun) -> Ticket:
        conditions = [
            site.model_dump(include=set(scheduler.conditions), exclude_defaults=True),
            busiest,
            str(site.stage_data or run.spec.data_dir),
            run.environment.versions,
            run.environment.switches,
            *[run.spec.labelling] * any(run.spec.labelling),
        ]
        return Ticket(
            store.root / scheduler.folder_name / f"{run.point_id}-{digest(conditions, 6)}"
        )

    def stored(run: PlannedRun) -> Placement | None:
        request = ticket_of(run).read(Request)
        return lay_out(request.spec, scheduler)[1].placement if request else None

    planned = plan_points(
        specs, 1, scheduler, say, dry_run=dry_run, id_in_outputs=False, stored=stored
    )
    counts = [repeats or run.spec.default_repeats for run in planned]
    for run, count in zip(planned, counts, strict=True):
        ticket, cpus = ticket_of(run), scheduler.cpus_per_task(run.layout, busiest)
        request = Request(
            spec=run.spec,
            repeats=count,
            busiest=busiest,
            own_outputs=sum(counts) > 1,
            site=Site(**site.model_dump(include=_FOR_THE_JOB), cpus_per_task=cpus, env=names),
            scheduler=scheduler_name(scheduler),
            rerun=rerun,
            command=list(command),
            defaulted=run.spec.defaulted,
        )
        script = _script(scheduler, run.job, ticket, cpus) if run.job else BatchScript("")
        by_point[ticket.job_name] = QueuedPoint(run, ticket, request, script)
    return list(by_point.values())


def _with_code_dir(spec: RunSpec) -> RunSpec:
    """Name the current folder, so that a job finds the user's code wherever it starts."""
    implicit = spec.has_user_code and not spec.code_dir
    return spec.model_copy(update={"code_dir": Path.cwd()}) if implicit else spec


def _script(scheduler: Scheduler, job: Job, ticket: Ticket, cpus: int | None) -> BatchScript:
    layout, kind = job.layout, job.layout.device_type
    shares = spread(
        job.spec, job.topology, kind, layout.devices, layout.nodes, scheduler.slots(kind)
    )
    cpus_per_node = None
    if cpus and kind == "cpu" and layout.servers and not layout.server_nodes:
        cpus_per_node = cpus * most_processes(shares, layout.servers, server_nodes=0)
    python = scheduler.site.remote_python or sys.executable
    order = JobOrder(
        name=ticket.job_name,
        command=[python, *python_arguments(BATCH_JOB), str(ticket.folder)],
        log=ticket.log,
        layout=layout,
        fullest=max(shares),
        cpus_per_task=cpus,
        cpus_per_node=cpus_per_node,
    )
    return scheduler.render(order)
