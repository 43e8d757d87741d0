"""Run a study wherever its site says. The command line and the Python API both come here."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from tfdist.launch.launcher import Launcher, Say
from tfdist.launch.selection import choose_launcher, is_queued
from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import resolve_strategy
from tfdist.study.caps import Caps
from tfdist.study.plan import PlannedRun, plan_run, plan_study
from tfdist.study.queue.queue_plan import QueuedPoint, plan_queue
from tfdist.study.queue.queue_runner import Queue
from tfdist.study.reuse import Rerun
from tfdist.study.runner import Observer, Runner
from tfdist.study.study import Study
from tfdist.util.errors import InfeasibleError
from tfdist.util.files import check_writable


def silence() -> AbstractContextManager[Say]:
    return nullcontext(lambda _: None)


@dataclass(frozen=True)
class StudyResult:
    records: list[RunRecord]
    is_chief: bool = True
    stopped: str | None = None
    """Why it ended before its last run, if a cap was reached."""
    queued: int = 0
    """Points that are still to come from Slurm, under --detach."""


@dataclass(frozen=True, kw_only=True)
class Executor:
    """How to run a study, as against what is in it."""

    store: Store
    site: Site = field(default_factory=Site)
    rerun: Rerun = "missing"
    caps: Caps = field(default_factory=Caps)
    command: Sequence[str] = ()
    warn: Say = lambda _: None
    activity: Callable[[], AbstractContextManager[Say]] = silence
    """Shows work of unknown length."""
    progress: Callable[[bool], AbstractContextManager[Observer]] = lambda _: nullcontext(Observer())
    """Shows the runs. It is told whether this process is the chief."""

    def train(self, spec: RunSpec) -> StudyResult:
        """One run. Raises InfeasibleError if it cannot run."""
        self._check_store()
        family = resolve_strategy(spec.strategy, clustered=True).family
        if is_queued(self.site, family):
            (point,) = points = self._plan_queue([spec], 1)
            if point.run.refusal:
                raise point.run.refusal
            result = self._queue(points)
            for record in result.records:
                if record.status == "skipped":  # as its job found it
                    raise InfeasibleError(record.reason or "")
            return result
        with self.activity() as say:
            launcher = choose_launcher(family, self.site, say)
        with launcher:
            with self.activity() as say:
                run = plan_run(spec, launcher, say)
            return self._run(launcher, [run])

    def matrix(self, study: Study) -> StudyResult:
        """Every run that is not yet stored. A point that cannot run is skipped."""
        specs = study.expand(self.warn)  # before any connection is made
        self._check_store()
        if is_queued(self.site):
            return self._queue(self._plan_queue(specs, study.repeats))
        with self.activity() as say:
            launcher = choose_launcher(None, self.site, say)
        with launcher:
            with self.activity() as say:
                runs = plan_study(specs, study.repeats, launcher, say)
            self.store.create()
            with self.store.lock():
                return self._run(launcher, runs)

    def dry_run(self, study: Study) -> list[PlannedRun] | list[QueuedPoint]:
        """What `matrix` would run."""
        specs = study.expand(self.warn)
        if is_queued(self.site):
            return self._plan_queue(specs, study.repeats, dry_run=True)
        with self.activity() as say, choose_launcher(None, self.site, say) as launcher:
            return plan_study(specs, study.repeats, launcher, say, dry_run=True)

    def _check_store(self) -> None:
        """Before a dataset is downloaded. The folder is made only once there is work to store."""
        check_writable(self.store.root, "--out", is_folder=True)

    def _run(self, launcher: Launcher, runs: Sequence[PlannedRun]) -> StudyResult:
        with self.progress(launcher.is_chief) as observer:
            runner = Runner(
                launcher,
                self.store,
                observer,
                rerun=self.rerun,
                command=self.command,
                caps=self.caps,
            )
            records = runner.run(runs)
        stopped = runner.stopped.failure.reason if runner.stopped else None
        return StudyResult(records, launcher.is_chief, stopped)

    def _plan_queue(
        self, specs: Sequence[RunSpec], repeats: int | None, *, dry_run: bool = False
    ) -> list[QueuedPoint]:
        with self.activity() as say:
            return plan_queue(
                specs,
                repeats,
                self.site,
                self.store,
                say,
                rerun=self.rerun,
                command=self.command,
                dry_run=dry_run,
            )

    def _queue(self, points: Sequence[QueuedPoint]) -> StudyResult:
        self.store.create()
        with self.store.lock(), self.activity() as say:
            queue = Queue(self.site, self.store, say, self.caps)
            records = queue.run(points)
        if queue.stopped:
            return StudyResult(records, stopped=queue.stopped.failure.reason)
        return StudyResult(records, queued=queue.unfinished)
