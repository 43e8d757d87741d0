"""Estimate how long a planned run would take, from the runs that are stored."""

import math
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from tfdist.analysis.equal_work import LEARNING_OPTIONS
from tfdist.results.record import RunRecord
from tfdist.spec.layout import Layout
from tfdist.spec.options.length import MIN_TIMED_STEPS, LengthOptions
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import STRATEGY_OPTIONS
from tfdist.study.plan import PlannedRun
from tfdist.util.grouping import grouped

_MAY_DIFFER = {"strategy", "threads", *STRATEGY_OPTIONS, *LengthOptions.model_fields}
_MAY_DIFFER |= LEARNING_OPTIONS


class RunTime(NamedTuple):
    seconds: float
    """This is from launch to exit."""
    basis: Literal["repeats", "similar"]


class RunTimes:
    def __init__(self, records: Sequence[RunRecord]) -> None:
        timed = (one for one in records if one.status == "ok" and one.step_seconds)
        whole = (one for one in timed if len(one.attempts) == 1)
        self._by_work = grouped(whole, lambda one: _work(one.spec, one.layout))

    def of(self, run: PlannedRun, *, shares_cores: bool = False) -> RunTime | None:
        """Return the time of one repeat, or None if no stored run trained the same."""
        # A login node does not know the device that its jobs will get.
        known = run.environment.device_model
        alike = self._by_work.get(_work(run.spec, run.layout), [])
        here = [one for one in alike if one.environment.device_model == known]
        alike = here or alike
        if not (run.job and alike):
            return None
        asked = run.spec.settings(), run.layout.devices, run.layout.nodes
        same = [r for r in alike if (r.spec.settings(), r.layout.devices, r.layout.nodes) == asked]
        if same:
            return RunTime(
                fmean(record.wall_seconds or 0 for record in same), "repeats" if here else "similar"
            )
        nearest = min(alike, key=lambda record: _distance(record, run))
        seconds = _carried_over(nearest, run, shares_cores)
        return None if seconds is None else RunTime(seconds, "similar")


def _work(spec: RunSpec, layout: Layout) -> Hashable:
    settings = tuple(item for item in spec.settings().items() if item[0] not in _MAY_DIFFER)
    return settings, layout.device_type, spec.framework


def _distance(record: RunRecord, run: PlannedRun) -> tuple[float, bool, bool]:
    sizes = abs(math.log(record.layout.devices / run.layout.devices))
    other_kind = bool(record.spec.epochs) != bool(run.spec.epochs)
    return sizes, record.spec.strategy != run.spec.strategy, other_kind


def _carried_over(record: RunRecord, run: PlannedRun, shares_cores: bool) -> float | None:
    """Keep the stored run's start-up and its time for an example on each device."""
    spec, layout, job = run.spec, run.layout, run.job
    assert job
    share = (layout.batch_size or 1) / (record.layout.batch_size or 1)
    if shares_cores:  # More devices on the same cores do no more in a second.
        share = layout.global_batch_size / record.layout.global_batch_size
    step = (record.step_seconds or 0) * share
    validation = sum(epoch.evaluation_seconds for epoch in record.epochs)
    besides = (record.wall_seconds or 0) - sum(w.seconds for w in record.windows) - validation
    if spec.seconds:
        timed = max(spec.seconds, MIN_TIMED_STEPS * step)
        training = spec.warmup_steps * step + (spec.warmup_seconds or 0) + timed
    elif job.total_steps:
        per_epoch = validation / max(len(record.epochs), 1) * record.layout.devices / layout.devices
        training = job.total_steps * step + (spec.epochs or 0) * per_epoch
    else:
        return None
    return max(besides, 0) + training
