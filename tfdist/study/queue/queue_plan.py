"""Plan a study for Slurm's queue: one job for each point, sized for it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfdist.launch.launcher import Say, named_variables
from tfdist.launch.placement import spread
from tfdist.launch.slurm.partition import PartitionTarget, find_partition
from tfdist.launch.slurm.sbatch import job_options, render_script
from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.layout import Layout
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.study.plan import PlannedRun, plan_points
from tfdist.study.plan_layout import busiest_cpu_node
from tfdist.study.queue.ticket import Outcome, Request, Ticket
from tfdist.study.reuse import Rerun, is_done
from tfdist.util.digests import digest
from tfdist.util.errors import InputError

# What a job needs of the site once it runs. The rest is in its script.
_FOR_THE_JOB = {"interface", "port", "stage_data", "stage_dir", "cpus_per_task", "time_limit"}
# These choose the hardware or the software, so a point that was run under others is not done.
_CONDITIONS = {"partition", "gpu_type", "cpus_per_task", "exclusive", "setup", "remote_python"}
_CONDITIONS |= {"interface", "sbatch_option"}


@dataclass(frozen=True)
class QueuedPoint:
    run: PlannedRun
    """As the login node sees it. The job plans it again, on its own nodes."""
    ticket: Ticket
    request: Request
    options: list[str]
    """Also given on sbatch's command line, since SBATCH_* variables outrank a script."""
    script: str

    def records(self) -> list[RunRecord | None]:
        """One for each run that the job named, or None where there is none that can be read."""
        outcome, found = self.ticket.read(Outcome), []
        for run_id in (outcome.run_ids if outcome else [])[: self.request.repeats]:
            record = None
            with suppress(InputError):
                record = self.ticket.store.load(run_id)
            found.append(record)
        return found

    @property
    def runs_left(self) -> int:
        if self.run.refusal:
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
    site: Site,
    store: Store,
    say: Say,
    *,
    rerun: Rerun = "missing",
    command: Sequence[str] = (),
    dry_run: bool = False,
) -> list[QueuedPoint]:
    site = site.model_copy(
        update={"partition": site.partition or os.environ.get("SBATCH_PARTITION")}
    )
    target = PartitionTarget(site, find_partition(site))
    target.machine.variables = named_variables(site)
    busiest = busiest_cpu_node(specs, target)
    # Values reach the job through sbatch's environment, so that no file holds them.
    names = tuple(text.partition("=")[0] for text in site.env)
    by_point: dict[str, QueuedPoint] = {}
    planned = plan_points(specs, 1, target, say, dry_run=dry_run, own_outputs=False)
    counts = [repeats or run.spec.default_repeats for run in planned]
    for run, count in zip(planned, counts, strict=True):
        layout, environment = run.layout, run.environment
        sized = site.model_copy(update={"cpus_per_task": _cpus_per_task(target, layout, busiest)})
        conditions = [
            site.model_dump(include=_CONDITIONS, exclude_defaults=True),
            busiest,
            str(site.stage_data or run.spec.data_dir),
            environment.versions,
            environment.switches,
        ]
        ticket = Ticket(store.slurm / f"{run.point_id}-{digest(conditions, 6)}")
        request = Request(
            spec=run.spec,
            repeats=count,
            busiest=busiest,
            own_outputs=sum(counts) > 1,
            site=Site(**sized.model_dump(include=_FOR_THE_JOB), env=names),
            rerun=rerun,
            command=list(command),
        )
        options, script = [], ""
        if job := run.job:
            kind = layout.device_type
            shares = spread(
                run.spec, job.family, kind, layout.devices, layout.nodes, target.slots(kind)
            )
            options = job_options(sized, ticket.job_name, layout, max(shares), ticket.folder)
            script = render_script(site, options, ticket.folder)
        by_point[ticket.job_name] = QueuedPoint(run, ticket, request, options, script)
    return list(by_point.values())


def _cpus_per_task(target: PartitionTarget, layout: Layout, busiest: int) -> int | None:
    """On a shared node Slurm gives a task one CPU, which favours strategies with many tasks."""
    site, node = target.site, target.partition
    if site.cpus_per_task or site.exclusive:
        return site.cpus_per_task
    if layout.device_type == "cpu":
        return max(1, node.cpus // busiest)
    return max(1, node.cpus // max(1, node.gpus)) * max(1, layout.devices // layout.workers)
