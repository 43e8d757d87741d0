"""Turn records into the Summary that every report and figure is made from."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfdist.analysis.accuracy import parse_target, with_accuracy
from tfdist.analysis.allreduce import Benchmark, nccl_benchmarks, pool_benchmarks
from tfdist.analysis.cost import (
    DEFAULT_PROJECT_EPOCHS,
    check_project_epochs,
    with_cost,
    with_projection,
)
from tfdist.analysis.curves import EpochValues
from tfdist.analysis.epoch_sizes import with_epoch_sizes
from tfdist.analysis.labels import Naming, name_series
from tfdist.analysis.outside_points import outside_series
from tfdist.analysis.point import Point
from tfdist.analysis.point_selection import Selection
from tfdist.analysis.pooling import pool
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.ranking import with_ranking
from tfdist.analysis.scaling import with_scaling
from tfdist.analysis.series import Series, find_series
from tfdist.analysis.trained_work import common_unit
from tfdist.analysis.verdicts import Standing
from tfdist.results.imported.nccl_output import NcclRun
from tfdist.results.imported.outside_row import OutsideRow
from tfdist.results.reading import Result
from tfdist.results.record import Environment, RunRecord
from tfdist.util.garbage import paused_gc
from tfdist.util.grouping import grouped

_RUN_KEYS = ("series", "devices", "nodes", "global_batch_size", "run_id", "repeat", "diverged")


@dataclass(frozen=True)
class Summary:
    """A Summary holds the points of some results, and what they have in common."""

    points: list[Point]
    """These come series by series, each in order of size."""
    common_settings: list[str]
    """These settings are in no label, since each holds for every series that it applies to."""
    common_versions: list[str]
    workload: list[str]
    """These few of the common settings say what was trained, and on what."""
    project_epochs: int
    pricing: Pricing
    """This is false if there is no price."""
    environments: list[Environment]
    """These are the distinct machines and software that ran anything, ignoring host names."""
    commands: list[str]
    """These are the distinct commands that made the runs, oldest first, quoted for a shell."""
    benchmarks: list[Benchmark]
    """These are the runs of `tfdist allreduce`, which train nothing and so are not points."""
    standing: Standing | None = None
    """A study with --repeats auto ended so."""

    @property
    def unit(self) -> str:
        return common_unit(self.points)

    @property
    def price_lines(self) -> list[str]:
        """Return a sentence for each catalog price used, with its region, date and source."""
        notes = (note for point in self.points for note in point.notes)
        return list(dict.fromkeys(note.text for note in notes if note.kind == "price"))

    @property
    def spent_usd(self) -> float | None:
        """Return what all the runs cost from launch to exit, failed ones too."""
        spent = [point.spent_usd for point in self.points if point.spent_usd is not None]
        return sum(spent) if spent else None

    def rows(self) -> list[dict[str, Any]]:
        """Return the points as the JSON report has them, ready for `pandas.DataFrame`."""
        return [point.row() for point in self.points]

    def epoch_rows(self) -> list[dict[str, Any]]:
        """Return a row for each epoch of each repeat, diverged ones too."""
        return [
            {
                "series": point.series,
                "devices": point.devices,
                "nodes": point.nodes,
                "global_batch_size": point.global_batch_size,
                "run_id": curve.run_id,
                "repeat": curve.repeat,
                "diverged": curve.diverged,
                **_epoch_row(epoch, with_logs=point.trainer == "fit"),
            }
            for point in self.points
            for curve in point.curves
            for epoch in curve.epochs
        ]


def metric_key(name: str) -> str:
    """Return the key of a metric in an epoch's row: its name, unless that means something else."""
    taken = name in (*_RUN_KEYS, *EpochValues._fields) and name not in ("val_loss", "val_accuracy")
    return f"metric_{name}" if taken else name


def _epoch_row(epoch: EpochValues, *, with_logs: bool) -> dict[str, Any]:
    row = epoch._asdict()
    logs = row.pop("logs")
    return row | {metric_key(name): logs[name] for name in logs} if with_logs else row


@paused_gc()
def summarise(
    records: Iterable[Result],
    *,
    pricing: Pricing | None = None,
    project_epochs: int = DEFAULT_PROJECT_EPOCHS,
    target_accuracy: float | str | None = None,
    dataset_size: int | None = None,
    selection: Selection | None = None,
) -> Summary:
    """Pool the repeats in `records`, and derive scaling, accuracy, cost and ranking.

    `target_accuracy` replaces any that the runs were given. `dataset_size` is the size of an epoch
    for the runs that do not know theirs. A `selection` leaves out points, but changes no baseline.
    """
    pricing = pricing or Pricing()
    check_project_epochs(project_epochs)
    target = parse_target(target_accuracy)
    results = list(records)
    runs = [result for result in results if isinstance(result, RunRecord)]
    all_series = find_series(run for run in runs if not run.spec.allreduce_bytes)
    naming = name_series(all_series)
    libraries = _ranking_libraries([s.first for s in all_series if s.first.status != "skipped"])
    pooled = [
        [pool(series, label, repeats, libraries) for repeats in series.by_size()]
        for series, label in zip(all_series, naming.labels, strict=True)
    ]
    pooled.sort(key=lambda series: _reading_order(series[0]))
    rows = [result for result in results if isinstance(result, OutsideRow)]
    pooled += outside_series(rows, taken=[label.text for label in naming.labels])
    points = with_epoch_sizes([p for series in pooled for p in with_scaling(series)], dataset_size)
    if selection:
        points, naming = _renamed(selection.among(points), all_series, naming)
        chosen = {run_id for point in points for run_id in point.run_ids}
        runs = [run for run in runs if run.id in chosen]
    points = [with_accuracy(point, target) for point in points]
    points = [with_projection(point, project_epochs, pricing) for point in points]
    points = [with_cost(point, pricing) for point in points]
    ran = sorted((run for run in runs if run.attempts), key=lambda r: (r.attempts[0].started, r.id))
    return Summary(
        points=with_ranking(points),
        common_settings=naming.common_settings,
        common_versions=naming.common_versions,
        workload=naming.workload,
        project_epochs=project_epochs,
        pricing=pricing,
        environments=_environments(ran),
        commands=[shlex.join(c) for c in dict.fromkeys(tuple(run.command) for run in ran) if c],
        benchmarks=[
            *pool_benchmarks(runs),
            *nccl_benchmarks(one for one in results if isinstance(one, NcclRun)),
        ],
    )


def _renamed(
    points: Sequence[Point], all_series: Sequence[Series], naming: Naming
) -> tuple[list[Point], Naming]:
    """Name the series that a selection has left by what tells them from one another."""
    names = {point.series for point in points}
    left = {
        label.text: series
        for series, label in zip(all_series, naming.labels, strict=True)
        if label.text in names
    }
    naming = name_series(list(left.values()))
    labels = dict(zip(left, naming.labels, strict=True))
    return [
        point.but(series=label.text, method=label.method, context=label.context)
        if (label := labels.get(point.series))
        else point
        for point in points
    ], naming


def _environments(runs: Sequence[RunRecord]) -> list[Environment]:
    """Return the distinct environments, without those whose facts are a subset of another's.

    Only Horovod's runs record its version, which does not make theirs another environment.
    """
    distinct: dict[frozenset[object], Environment] = {}
    for run in runs:
        environment = run.environment
        machine = (
            environment.hardware,
            environment.platform,
            environment.tfdist_version,
            frozenset(environment.switches.items()),
        )
        distinct.setdefault(frozenset([machine, *environment.all_versions.items()]), environment)
    return [
        environment
        for facts, environment in distinct.items()
        if not any(facts < other for other in distinct)
    ]


def _reading_order(point: Point) -> tuple[str, ...]:
    """Return a sort key that puts rival methods together, and batch 64 before batch 128."""
    parts = (point.mode, point.context, point.method)
    return tuple(re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(12), p) for p in parts)


def _ranking_libraries(records: Sequence[RunRecord]) -> set[str]:
    """Name the libraries in whose versions ranked strategies must agree.

    Those are all that every run records. Across frameworks they also include any of a framework's
    own that has several versions here, since its runs would otherwise be ranked across those.
    """
    libraries: set[str] = set()
    recorded = [(r.spec.framework, r.environment.all_versions) for r in records]
    for group in grouped(recorded, lambda pair: pair[0]).values():
        for name in set.intersection(*(set(versions) for _, versions in group)):
            in_all = all(name in versions for _, versions in recorded)
            if in_all or len({versions[name] for _, versions in group}) > 1:
                libraries.add(name)
    return libraries
