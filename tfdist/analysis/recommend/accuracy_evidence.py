"""What the accuracy results say of a set-up that may itself never have been trained in full.

The data stream depends only on the seed and the global batch, so what one full run learned holds
for any strategy and device count with the same recipe and global batch. Batch norm is the
exception, since it sees only one device's batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tfdist.analysis.equal_work import learning_key, recipe_key
from tfdist.analysis.point import Point

TOLERANCE = 0.01
"""A global batch is supported if it came within this of the best accuracy of as many epochs."""
SMALL_BATCH = 16
"""Per device. Batch norm's error grows fast as its batch shrinks (Wu and He, 2018)."""


class Support(NamedTuple):
    lender: Point | None
    """For a target accuracy: the full run whose recipe and epochs are taken over."""
    warning: str | None = None


def batch_support(point: Point, batch: int | None, results: Sequence[Point]) -> Support:
    """For a training of a given length, with the recipe of `point`."""
    trained = _full_runs(point, results)
    if not trained or not batch:
        return Support(
            None,
            "No full run checks accuracy at this global batch: "
            "equal epochs are not equal accuracy. Try it with --epochs first.",
        )
    # Only the longest trainings count, since short ones favour small batches.
    longest = max(other.epochs or 0 for other in trained)
    scores = [(p, p.val_accuracy.value) for p in trained if p.val_accuracy and p.epochs == longest]
    if not scores and not any(other.diverged_repeats for other in trained):
        return Support(None, "This model has no accuracy to check the global batch against.")
    best = max((score for _, score in scores), default=0.0)
    good = [p for p, score in scores if score >= best - TOLERANCE and not p.diverged_repeats]
    if not good:
        return Support(None, "The full runs of this workload diverged, so no batch is supported.")
    same_recipe = [p for p in good if recipe_key(p) == recipe_key(point)]
    if batch <= max(map(_batch, same_recipe), default=0):
        own = [p for p in trained if p.epochs == longest and _is_run_of(p, point, batch, point)]
        whole = [p for p in own if p.epochs_run == longest]  # not stopped at a target
        if any(p.diverged_repeats for p in own):
            return Support(None, "A full run of this size diverged.")
        if whole and not any(p in good for p in whole):
            return Support(None, f"A full run of this size ended over a point below {best:.1%}.")
        return Support(None, _too_thin(point, batch, same_recipe))
    largest = max(good, key=_batch)
    if batch <= _batch(largest):
        return Support(
            None,
            f"Accuracy results support a global batch of {batch:,} only with the recipe of "
            f"{largest.series}, which this command does not have.",
        )
    return Support(None, _beyond(batch, _batch(largest), f"stayed within a point of {best:.1%}"))


def target_support(point: Point, batch: int | None, results: Sequence[Point]) -> Support:
    """With no lender, `warning` says why the target is out of reach."""
    trained = _full_runs(point, results)
    reached = [other for other in trained if other.target_reached]
    if not reached or not batch:
        alike = "workload, optimizer, precision and compression"
        return Support(None, f"no full run with its {alike} reached the target")
    failed = [other for other in trained if other.target_reached is False or other.diverged_repeats]
    reached = [
        lender
        for lender in reached
        if _is_run_of(lender, point, batch, lender)
        or not any(
            p.epochs == lender.epochs and _is_run_of(p, point, batch, lender) for p in failed
        )
    ]
    if not reached:
        return Support(None, "a full run of this size already missed the target")
    if covering := [other for other in reached if _batch(other) >= batch]:
        lender = min(covering, key=lambda p: (_batch(p), p.epochs_to_target or 0))
        return Support(lender, _too_thin(point, batch, covering))
    lender = min(reached, key=lambda p: (-_batch(p), p.epochs_to_target or 0))
    if missed := [_batch(other) for other in failed if _batch(lender) < _batch(other) <= batch]:
        return Support(None, f"a global batch of {min(missed):,} already missed the target")
    warning = _beyond(batch, _batch(lender), "reached the target")
    return Support(lender, f"{warning} It may need more epochs, or never get there.")


def _is_run_of(run: Point, point: Point, batch: int, recipe_of: Point) -> bool:
    size = (run.devices, _batch(run)) == (point.devices, batch)
    return size and recipe_key(run) == recipe_key(recipe_of)


def _too_thin(point: Point, batch: int, runs: Sequence[Point]) -> str | None:
    parts = point.settings.get("accumulate", 1)  # the same for all of `runs`
    each = batch // point.devices // parts
    tried = min(_batch(run) // run.devices // parts for run in runs)
    if each >= min(tried, SMALL_BATCH):
        return None
    return (
        f"Each device takes {each} examples at a time, and accuracy was checked only down to "
        f"{tried}. A model with batch norm may learn less from so few."
    )


def _beyond(batch: int, supported: int, what: str) -> str:
    return (
        f"A global batch of {batch:,} is beyond what the accuracy results support: "
        f"the largest that {what} is {supported:,}."
    )


def _full_runs(point: Point, results: Sequence[Point]) -> list[Point]:
    if point.outside:
        return []
    key = learning_key(point)
    full = (run for run in results if run.epochs and (run.curves or run.diverged_repeats))
    return [run for run in full if learning_key(run) == key]


def _batch(point: Point) -> int:
    return point.global_batch_size or 0
