"""Run a study wherever its site says. The command line and the Python API both come here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from tfdist.launch.launcher import Say, Target
from tfdist.launch.selection import find_launcher, target_class
from tfdist.results.reading import read_results
from tfdist.spec.families.topology import Topology
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import resolve_strategy
from tfdist.study.dispatch import Dispatcher, Execution, PointPreview, StudyResult
from tfdist.study.earlier_length import keep_earlier_length
from tfdist.study.rounds import first_round, run_until_settled
from tfdist.study.run_times import RunTimes
from tfdist.study.settle import settle, settle_one
from tfdist.study.study import Study
from tfdist.util.errors import InputError
from tfdist.util.files import check_writable


@dataclass(frozen=True, kw_only=True)
class Executor(Execution):
    site: Site = field(default_factory=Site)
    warn: Say = lambda _: None

    def train(self, spec: RunSpec) -> StudyResult:
        """Make one run, or raise InfeasibleError if it cannot run."""
        self._check_store()
        with self._connect(resolve_strategy(spec.strategy, clustered=True).topology) as dispatcher:
            with self.activity() as say:
                spec = settle_one(spec, dispatcher.target, say)
            return dispatcher.train(*self._with_length([spec], dispatcher.target))

    def matrix(self, study: Study) -> StudyResult:
        """Make every run that is not yet stored. A point that cannot run is skipped."""
        expand = self._expansion(study)
        if study.repeats.auto and self.site.detach:
            raise InputError(
                "--repeats auto needs a command that waits, and --detach leaves.",
                "Leave --detach out, or give --repeats a number.",
            )
        self._check_store()
        with self._connect() as dispatcher:
            with self.activity() as say:
                specs = settle(expand(dispatcher.target), dispatcher.target, say)
                specs = self._with_length(specs, dispatcher.target)
                planned = dispatcher.plan(specs, study.repeats.most, say)
            if not study.repeats.auto:
                return dispatcher.run_locked(planned)
            with dispatcher.locked():
                return run_until_settled(dispatcher, planned, study.repeats)

    def dry_run(self, study: Study) -> list[PointPreview]:
        """Say what `matrix` would run. Under --repeats auto, that is its first round."""
        expand = self._expansion(study)
        with self._connect() as dispatcher, self.activity() as say:
            specs = settle(expand(dispatcher.target), dispatcher.target, say, dry_run=True)
            specs = self._with_length(specs, dispatcher.target)
            planned = dispatcher.plan(specs, study.repeats.most, say, dry_run=True)
            whole = self._previews(dispatcher, planned)
            if not study.repeats.auto:
                return whole
            first = dispatcher.preview(first_round(dispatcher, planned))
        return [
            replace(
                point,
                repeats=start.repeats,
                runs_left=start.runs_left,
                later_runs=point.runs_left - start.runs_left,
            )
            for point, start in zip(whole, first, strict=True)
        ]

    def dry_train(self, spec: RunSpec) -> list[PointPreview]:
        """Say what `train` would run, or raise InfeasibleError if it cannot run."""
        topology = resolve_strategy(spec.strategy, clustered=True).topology
        with self._connect(topology) as dispatcher, self.activity() as say:
            spec = settle_one(spec, dispatcher.target, say, dry_run=True)
            (spec,) = self._with_length([spec], dispatcher.target)
            (point,) = self._previews(dispatcher, dispatcher.plan_one(spec, say, dry_run=True))
        if point.run.refusal:
            raise point.run.refusal
        return [point]

    def _expansion(self, study: Study) -> Callable[[Target], list[RunSpec]]:
        """Check the study before any host is reached. Return what gives its points on a target."""
        specs = study.timed().expand((lambda _: None) if study.if_gpus else self.warn)

        def on(target: Target) -> list[RunSpec]:
            if not study.if_gpus:
                return specs
            kind = target.machine.device_type(specs[0].device_type, specs[0].framework)
            gpus = sum(target.slots(kind)) if kind == "gpu" else 0
            return study.for_gpus(gpus).timed().expand(self.warn)

        return on

    def _previews(
        self, dispatcher: Dispatcher[Any, Any], planned: Sequence[Any]
    ) -> list[PointPreview]:
        stored = []
        with suppress(InputError):  # The folder need not exist yet.
            stored = read_results([self.store.root], lambda _: None)
        times = RunTimes(stored)
        points = []
        for point in dispatcher.preview(planned):
            shared = bool(point.run.job) and dispatcher.shares_cores(point.run)
            time = times.of(point.run, shares_cores=shared)
            points.append(replace(point, shares_cores=shared, time=time))
        return points

    def _with_length(self, specs: list[RunSpec], target: Target) -> list[RunSpec]:
        # The members of an external cluster may see different folders, and always run anyway.
        return keep_earlier_length(specs, None if target.member else self.store, self.warn)

    def _check_store(self) -> None:
        """Refuse --out before a dataset is downloaded. It is made once there is work to store."""
        check_writable(self.store.root, "--out", is_folder=True)

    @contextmanager
    def _connect(self, topology: Topology | None = None) -> Iterator[Dispatcher[Any, Any]]:
        info = find_launcher(self.site, topology)
        with self.activity() as say:
            target = target_class(info).open(self.site, topology, say)
        with target:
            yield resolve_name(info.dispatcher)(target, self)
