"""A Dispatcher plans a study for one target, and hands its runs to that target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from tfdist.analysis.verdicts import Standing
from tfdist.launch.launcher import Launcher, Say, Target
from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.run_spec import RunSpec
from tfdist.study.caps import Caps, Meter
from tfdist.study.plan import PlannedRun, plan_run, plan_study, stored_in
from tfdist.study.plan_layout import busiest_cpu_node
from tfdist.study.reuse import Rerun, is_done
from tfdist.study.run_times import RunTime
from tfdist.study.runner import Observer, Runner
from tfdist.util.errors import InputError

T = TypeVar("T", bound=Target)
Planned = TypeVar("Planned")


def silence() -> AbstractContextManager[Say]:
    return nullcontext(lambda _: None)


@dataclass(frozen=True, kw_only=True)
class Execution:
    """An Execution says how a command runs its study, as against what is in it."""

    store: Store
    rerun: Rerun = "missing"
    caps: Caps = field(default_factory=Caps)
    command: Sequence[str] = ()
    activity: Callable[[], AbstractContextManager[Say]] = silence
    """This shows work of unknown length."""
    progress: Callable[[bool], AbstractContextManager[Observer]] = lambda _: nullcontext(Observer())
    """This shows the runs. It is told whether this process is the chief."""


@dataclass(frozen=True)
class StudyResult:
    records: list[RunRecord]
    is_chief: bool = True
    stopped: str | None = None
    """This says why the study ended before its last run, if a cap was reached."""
    queued: int = 0
    """Under --detach, this many points are still to come from the queue."""
    standing: Standing | None = None
    """Under --repeats auto, this says what is settled."""


@dataclass(frozen=True)
class PointPreview:
    """A PointPreview is what a dry run shows of one point."""

    run: PlannedRun
    repeats: int
    runs_left: int
    script: str | None = None
    """A point for a queue has a batch script, which is empty if the point is skipped."""
    later_runs: int = 0
    """Under --repeats auto, later rounds may make this many more."""
    shares_cores: bool = False
    time: RunTime | None = None
    """One of its runs should take this long."""


@dataclass(frozen=True)
class Dispatcher(ABC, Generic[T, Planned]):
    target: T
    execution: Execution

    @cached_property
    def meter(self) -> Meter:
        """Return the one meter that bills every call of `run`."""
        return Meter(self.execution.caps)

    @abstractmethod
    def plan(
        self, specs: Sequence[RunSpec], repeats: int | None, say: Say, *, dry_run: bool = False
    ) -> list[Planned]:
        """Plan a matrix. A point that cannot run is kept, with the reason."""

    @abstractmethod
    def run(self, planned: Sequence[Planned]) -> StudyResult:
        """Make the runs that are not yet stored. The caller holds the results folder's lock."""

    @abstractmethod
    def preview(self, planned: Sequence[Planned]) -> list[PointPreview]:
        """Say what `run` would do."""

    @abstractmethod
    def train(self, spec: RunSpec) -> StudyResult:
        """Plan and make one run, or raise InfeasibleError."""

    @abstractmethod
    def points_by_run(self, planned: Sequence[Planned]) -> dict[str, str]:
        """Map each point's id, and the id of each of its runs that is known, to the point's id."""

    @abstractmethod
    def only(self, planned: Sequence[Planned], repeats: Mapping[str, range]) -> list[Planned]:
        """Return the part of a plan that makes these repeats of the points with these ids."""

    def plan_one(self, spec: RunSpec, say: Say, *, dry_run: bool = False) -> list[Planned]:
        """Plan the single run of `train`."""
        return self.plan([spec], 1, say, dry_run=dry_run)

    def shares_cores(self, run: PlannedRun) -> bool:
        """Say whether its devices would compete for cores. A queue gives each worker its own."""
        return run.layout.device_type == "cpu" and run.layout.devices > run.layout.workers

    def run_locked(self, planned: Sequence[Planned]) -> StudyResult:
        with self.locked():
            return self.run(planned)

    def locked(self) -> AbstractContextManager[None]:
        self.execution.store.create()
        return self.execution.store.lock()


class DirectDispatcher(Dispatcher[Launcher, PlannedRun]):
    """This makes the runs one after another, through a Launcher."""

    def plan(
        self, specs: Sequence[RunSpec], repeats: int | None, say: Say, *, dry_run: bool = False
    ) -> list[PlannedRun]:
        stored = stored_in(self.execution.store)
        return plan_study(specs, repeats, self.target, say, dry_run=dry_run, stored=stored)

    def run(self, planned: Sequence[PlannedRun]) -> StudyResult:
        launcher, how = self.target, self.execution
        with how.progress(launcher.is_chief) as observer:
            runner = Runner(
                launcher,
                how.store,
                observer,
                rerun=how.rerun,
                command=how.command,
                meter=self.meter,
            )
            records = runner.run(planned)
        stopped = runner.stopped.failure.reason if runner.stopped else None
        return StudyResult(records, launcher.is_chief, stopped)

    def preview(self, planned: Sequence[PlannedRun]) -> list[PointPreview]:
        points: dict[str, list[PlannedRun]] = {}
        for run in planned:
            points.setdefault(run.point_id, []).append(run)
        return [
            PointPreview(runs[0], len(runs), sum(map(self._is_left, runs)))
            for runs in points.values()
        ]

    def train(self, spec: RunSpec) -> StudyResult:
        with self.execution.activity() as say:
            planned = self.plan_one(spec, say)
        # The folder is not locked, since every worker of an external cluster comes here.
        return self.run(planned)

    def plan_one(self, spec: RunSpec, say: Say, *, dry_run: bool = False) -> list[PlannedRun]:
        return [plan_run(spec, self.target, say, stored_in(self.execution.store), dry_run=dry_run)]

    def shares_cores(self, run: PlannedRun) -> bool:
        layout, cores = run.layout, self.target.machine.cores
        workers = busiest_cpu_node([run.spec], self.target)
        cpus = [cpu for own in cores.allot(workers, layout.threads) for cpu in own]
        return super().shares_cores(run) or len(set(cpus)) < len(cpus)

    def points_by_run(self, planned: Sequence[PlannedRun]) -> dict[str, str]:
        return {name: run.point_id for run in planned for name in (run.point_id, run.id)}

    def only(self, planned: Sequence[PlannedRun], repeats: Mapping[str, range]) -> list[PlannedRun]:
        return [
            run
            for run in planned
            if (run.job.repeat if run.job else 0) in repeats.get(run.point_id, ())
        ]

    def _is_left(self, run: PlannedRun) -> bool:
        if run.job is None or run.borrowed:
            return False
        with suppress(InputError):
            return not is_done(run, self.execution.store.load(run.id), self.execution.rerun)
        return True
