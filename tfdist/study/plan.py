"""Turn RunSpecs into runs, each with its id, its layout, and its job or why it is refused."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tfdist.launch.launcher import Say, Target
from tfdist.results.record import Environment, RunRecord
from tfdist.results.store import Store
from tfdist.spec.code_names import slug
from tfdist.spec.job import Job
from tfdist.spec.layout import Layout, Placement
from tfdist.spec.loops.loop_registry import choose_loop
from tfdist.spec.prepared_data import DataSummary
from tfdist.spec.run_spec import RunSpec, flag
from tfdist.study.plan_layout import busiest_cpu_node, check_point, lay_out
from tfdist.study.workload_checks import check_job
from tfdist.study.workloads import Workloads
from tfdist.util.digests import digest
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.files import check_writable
from tfdist.util.frameworks import not_installed
from tfdist.util.grouping import grouped


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    """A PlannedRun has either a `job`, or a `refusal` that says why the point cannot run."""

    spec: RunSpec
    layout: Layout
    environment: Environment
    job: Job | None = None
    refusal: InfeasibleError | None = None
    code: str = ""
    """This is a hash of the user's code and data, if the run has any."""
    names_placement: bool = False
    """If so, the id tells this from other ways to place as many devices on as many nodes."""
    borrowed: bool = False
    """If so, the same run is made in the other mode of scaling, and serves both."""

    @property
    def reason(self) -> str | None:
        return self.refusal.reason if self.refusal else None

    @property
    def point_id(self) -> str:
        """Return the point's id with the code's hash, so a job for other code is not reused."""
        return "-".join(filter(None, [self._asked, self.code[:6]]))

    @property
    def id(self) -> str:
        """Return the name of the run's folder, by which a command finds what it made before."""
        if self.job is None:
            return self.point_id
        conditions = conditions_id(self.layout, self.environment, self.job.data)
        return f"{self._asked}-{conditions}-r{self.job.repeat}"

    @property
    def _asked(self) -> str:
        return point_id(self.spec, self.layout, placed=self.names_placement)

    def record(self, **fields: Any) -> RunRecord:
        return RunRecord(
            id=self.id, spec=self.spec, layout=self.layout, environment=self.environment, **fields
        )

    def skipped(self, command: Sequence[str]) -> RunRecord:
        return self.record(repeat=0, status="skipped", reason=self.reason, command=command)


StoredPlacement = Callable[[PlannedRun], Placement | None]
"""This returns the placement of what is stored under a run's id, if anything."""


def stored_in(store: Store) -> StoredPlacement:
    return partial(_stored_placement, store)


def _stored_placement(store: Store, run: PlannedRun) -> Placement | None:
    with suppress(InputError):  # The runner sets a damaged record aside.
        if record := store.load(run.id):
            asked = {(spec.nodes, spec.devices_per_node) for spec in (record.spec, run.spec)}
            # The first release kept no placement, but the same request gave the same one.
            alike = len(asked) == 1 and not record.layout.placement
            return run.layout.placement if alike else record.placement
    return None


def _nothing(_: PlannedRun) -> None:
    return None


def plan_run(
    spec: RunSpec,
    target: Target,
    say: Say,
    stored: StoredPlacement = _nothing,
    *,
    dry_run: bool = False,
) -> PlannedRun:
    """Plan one run and prepare its data, or raise InfeasibleError if it cannot run."""
    if target.is_chief:
        check_outputs([spec])
    run = _plan_point(spec, target, Workloads(target, say, dry_run=dry_run))
    if run.refusal:
        raise run.refusal
    return _named(run, stored)


def plan_study(
    specs: Sequence[RunSpec],
    repeats: int | None,
    target: Target,
    say: Say,
    *,
    dry_run: bool = False,
    stored: StoredPlacement = _nothing,
) -> list[PlannedRun]:
    """Plan every run of an expanded study, in order. A dry run prepares no data."""
    specs = equalise_threads(specs, target, busiest_cpu_node(specs, target))
    return plan_points(specs, repeats, target, say, dry_run=dry_run, stored=stored)


def plan_points(
    specs: Sequence[RunSpec],
    repeats: int | None,
    target: Target,
    say: Say,
    *,
    dry_run: bool = False,
    id_in_outputs: bool | None = None,
    stored: StoredPlacement = _nothing,
) -> list[PlannedRun]:
    """Plan all points once and then all again, so that drift in the machine hits them alike.

    Without `repeats`, each point has its own default.
    `id_in_outputs` puts each run's id in the names of the files it saves, as several runs need.
    """
    if target.member:
        raise InputError(
            f"{target.member.origin} fixes the cluster, and a matrix starts its own workers.",
            f"Use tfdist train for each point, or run this without {target.member.origin}.",
        )
    check_outputs(specs)
    workloads = Workloads(target, say, dry_run=dry_run)
    planned = (_named(_plan_point(spec, target, workloads), stored) for spec in specs)
    points = _sharing_baselines(list({point.id: point for point in planned}.values()), stored)
    counts = [repeats or point.spec.default_repeats for point in points]
    runs = points + [
        replace(point, job=point.job.model_copy(update={"repeat": repeat}))
        for repeat in range(1, max(counts))
        for point, count in zip(points, counts, strict=True)
        if point.job and repeat < count
    ]
    id_in_outputs = len(runs) > 1 if id_in_outputs is None else id_in_outputs
    return [_with_id_in_outputs(run) for run in runs] if id_in_outputs else runs


def _named(run: PlannedRun, stored: StoredPlacement) -> PlannedRun:
    """Name an uneven placement in the id, unless the plain id already holds that placement."""
    if run.layout.nodes == 1 or not run.layout.placement:
        return run
    found = stored(run)
    apart = run.layout.is_uneven if found is None else found != run.layout.placement
    return replace(run, names_placement=apart)


def _sharing_baselines(points: Sequence[PlannedRun], stored: StoredPlacement) -> list[PlannedRun]:
    """Run one device in one mode only, since strong and weak scaling do the same there."""

    def series(point: PlannedRun) -> object:
        return tuple(point.spec.settings().items())

    # Reports lend the runs to a series that has some other point.
    longer = {series(point) for point in points if point.layout.devices > 1}
    alone = [point for point in points if point.job and point.layout.devices == 1]
    borrowed = set()
    for pair in grouped(alone, lambda point: point.spec.settings_but_mode()).values():
        pair.sort(key=lambda point: (not stored(point), series(point) in longer))
        borrowed |= {one.id for one in pair[1:] if series(one) in longer and not stored(one)}
    return [replace(point, borrowed=point.id in borrowed) for point in points]


def equalise_threads(specs: Sequence[RunSpec], target: Target, busiest: int) -> list[RunSpec]:
    """Give every CPU worker of a study the share of cores that its largest point can have.

    Otherwise the one-device baseline would get the whole machine, and no point could beat it.
    """
    if busiest == 1:
        return list(specs)
    share = {"threads": target.default_threads(busiest)}
    return [
        spec
        if spec.threads or target.machine.device_type(spec.device_type, spec.framework) == "gpu"
        else spec.model_copy(update=share)
        for spec in specs
    ]


def _plan_point(spec: RunSpec, target: Target, workloads: Workloads) -> PlannedRun:
    strategy, layout = lay_out(spec, target)
    machine, loop = target.machine, choose_loop(spec, strategy)
    environment = machine.environment(
        layout.device_type, loop=loop.name, libraries=strategy.topology.libraries
    )
    run = PlannedRun(spec=spec, layout=layout, environment=environment)
    try:
        target.check(spec, strategy, layout)
        check_point(spec, strategy, layout, machine)
        loop.check_spec(spec)
        if machine.same_python and loop.packages.keys() - environment.versions.keys():
            raise not_installed(loop.framework)
        workload = workloads.of(spec)
        facts = machine.loop_facts(loop.name)
        job = Job(
            spec=spec,
            repeat=0,
            strategy=strategy.name,
            loop=loop.name,
            layout=layout,
            tuning=loop.tune(spec, layout.device_type, facts, workload.user_model),
            data=workload.data,
            prepared=workload.prepared,
            user_model=workload.user_model,
            program=workload.program,
        )
        check_job(job)
        loop.check(job)
    except InfeasibleError as refusal:
        return replace(run, refusal=refusal)
    return replace(run, job=job, code=workload.digest)


def _with_id_in_outputs(run: PlannedRun) -> PlannedRun:
    if not (run.job and (outputs := run.spec.outputs)):
        return run
    renamed = {name: path.with_stem(f"{path.stem}-{run.id}") for name, path in outputs.items()}
    spec = run.spec.model_copy(update=renamed)
    return replace(run, spec=spec, job=run.job.model_copy(update={"spec": spec}))


def check_outputs(specs: Sequence[RunSpec]) -> None:
    for name, path in {output for spec in specs for output in spec.outputs.items()}:
        check_writable(path, flag(name))


def point_id(spec: RunSpec, layout: Layout, *, placed: bool = False) -> str:
    """Return the id of what was asked for. A skipped point is stored under it."""
    asked = [spec.settings(), layout.devices, layout.nodes]
    if layout.servers:
        asked += [layout.servers, layout.server_nodes]
    if placed:
        asked += [{"placement": layout.placement}]
    strategy = spec.strategy.replace(":", "-")
    return f"{slug(spec.subject)}-{strategy}-{spec.mode}-{layout.devices}dev-{digest(asked, 8)}"


def conditions_id(layout: Layout, environment: Environment, data: DataSummary) -> str:
    """Hash the data, code, hardware and software, so that a change of them measures afresh."""
    conditions = [
        data.fingerprint,
        layout.workers,
        layout.threads,
        environment.hardware,
        environment.versions,
        environment.switches,
    ]
    return digest(conditions, 6)
