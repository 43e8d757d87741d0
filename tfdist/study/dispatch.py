"""A Dispatcher plans a study for one target, and hands its runs to that target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tfdist.launch.launcher import Launcher, Say, Target
from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.run_spec import RunSpec
from tfdist.study.caps import Caps
from tfdist.study.plan import PlannedRun, plan_run, plan_study
from tfdist.study.reuse import Rerun, is_done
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


@dataclass(frozen=True)
class PointPreview:
    """A PointPreview is what a dry run shows of one point."""

    run: PlannedRun
    repeats: int
    runs_left: int
    script: str | None = None
    """A point for a queue has a batch script, which is empty if the point is skipped."""


@dataclass(frozen=True)
class Dispatcher(ABC, Generic[T, Planned]):
    target: T
    execution: Execution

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

    def run_locked(self, planned: Sequence[Planned]) -> StudyResult:
        self.execution.store.create()
        with self.execution.store.lock():
            return self.run(planned)


class DirectDispatcher(Dispatcher[Launcher, PlannedRun]):
    """This makes the runs one after another, through a Launcher."""

    def plan(
        self, specs: Sequence[RunSpec], repeats: int | None, say: Say, *, dry_run: bool = False
    ) -> list[PlannedRun]:
        return plan_study(specs, repeats, self.target, say, dry_run=dry_run)

    def run(self, planned: Sequence[PlannedRun]) -> StudyResult:
        launcher, how = self.target, self.execution
        with how.progress(launcher.is_chief) as observer:
            runner = Runner(
                launcher, how.store, observer, rerun=how.rerun, command=how.command, caps=how.caps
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
            run = plan_run(spec, self.target, say)
        # The folder is not locked, since every worker of an external cluster comes here.
        return self.run([run])

    def _is_left(self, run: PlannedRun) -> bool:
        if run.job is None:
            return False
        with suppress(InputError):
            return not is_done(run, self.execution.store.load(run.id), self.execution.rerun)
        return True
