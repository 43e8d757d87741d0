"""Check a set-up against the accuracy of full runs, since it may never have been trained in full.

The data stream depends only on the seed and the global batch, so what one full run learned holds
for any strategy and device count with the same recipe and global batch. Batch norm is the
exception, since it sees only one device's batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tfdist.analysis.equal_work import learning_key, recipe_key
from tfdist.analysis.point import Point

TOLERANCE = 0.01
"""A global batch is validated if it came within this of the best accuracy in as many epochs."""
SMALL_BATCH = 16
"""Under this batch per device, batch norm's error grows fast (Wu and He, 2018)."""


class AccuracySupport(NamedTuple):
    """An AccuracySupport says what the full runs show of the accuracy of a set-up."""

    reference: Point | None
    """For a target accuracy, this is the full run whose recipe and epochs the set-up takes."""
    warning: str | None = None


def batch_warning(point: Point, batch: int | None, results: Sequence[Point]) -> str | None:
    """Warn unless the recipe of `point` was validated at a global batch of `batch` or more."""
    trained = _full_runs(point, results)
    if not trained or not batch:
        return _unchecked_warning(
            point,
            batch,
            "No full run checks accuracy at this global batch: "
            "equal epochs are not equal accuracy. Try it with --epochs first.",
        )
    # Only the longest trainings count, since short ones favour small batches.
    longest = max(other.epochs or 0 for other in trained)
    scores = [(p, p.val_accuracy.value) for p in trained if p.val_accuracy and p.epochs == longest]
    if not scores and not any(other.diverged_repeats for other in trained):
        text = "This model has no accuracy to check the global batch against."
        return _unchecked_warning(point, batch, text)
    best = max((score for _, score in scores), default=0.0)
    good = [p for p, score in scores if score >= best - TOLERANCE and not p.diverged_repeats]
    if not good:
        return "The full runs of this workload diverged, so no batch is supported."
    same_recipe = [p for p in good if recipe_key(p) == recipe_key(point)]
    if batch <= max(map(_batch, same_recipe), default=0):
        same_size = [
            p
            for p in trained
            if p.epochs == longest and _has_size_and_recipe(p, point, batch, point)
        ]
        # A run that stopped at its target does not show its final accuracy.
        complete = [p for p in same_size if p.epochs_run == longest]
        if any(p.diverged_repeats for p in same_size):
            return "A full run of this size diverged."
        if complete and not any(p in good for p in complete):
            return f"A full run of this size ended over a point below {best:.1%}."
        return _small_batch_warning(point, batch, same_recipe)
    largest = max(good, key=_batch)
    if batch <= _batch(largest):
        return (
            f"Accuracy results support a global batch of {batch:,} only with the recipe of "
            f"{largest.series}, which this command does not have."
        )
    return _large_batch_warning(batch, _batch(largest), f"stayed within a point of {best:.1%}")


def target_support(point: Point, batch: int | None, results: Sequence[Point]) -> AccuracySupport:
    """Find the full run that shows how `point` reaches the target at a global batch of `batch`.

    If there is none, the warning says why the target is out of reach.
    """
    trained = _full_runs(point, results)
    reached = [other for other in trained if other.target_reached]
    if not reached or not batch:
        required = "workload, optimizer, precision and compression"
        return AccuracySupport(None, f"no full run with its {required} reached the target")
    failed = [other for other in trained if other.target_reached is False or other.diverged_repeats]
    reached = [
        reference
        for reference in reached
        if _has_size_and_recipe(reference, point, batch, reference)
        or not any(
            p.epochs == reference.epochs and _has_size_and_recipe(p, point, batch, reference)
            for p in failed
        )
    ]
    if not reached:
        return AccuracySupport(None, "a full run of this size already missed the target")
    if covering := [other for other in reached if _batch(other) >= batch]:
        reference = min(covering, key=lambda p: (_batch(p), p.epochs_to_target or 0))
        return AccuracySupport(reference, _small_batch_warning(point, batch, covering))
    reference = min(reached, key=lambda p: (-_batch(p), p.epochs_to_target or 0))
    if missed := [_batch(other) for other in failed if _batch(reference) < _batch(other) <= batch]:
        return AccuracySupport(None, f"a global batch of {min(missed):,} already missed the target")
    warning = _large_batch_warning(batch, _batch(reference), "reached the target")
    return AccuracySupport(reference, f"{warning} It may need more epochs, or never get there.")


def _unchecked_warning(point: Point, batch: int | None, text: str) -> str | None:
    """Warn that nothing checks `batch`, unless it is the one that the script was written for."""
    if not (batch and (asked := point.script_batch_size)):
        return text
    if batch != asked:
        return f"The script's own batch is {asked:,}, and this global batch is {batch:,}. {text}"
    return _batch_norm_warning(batch // point.devices, asked)


def _has_size_and_recipe(run: Point, point: Point, batch: int, recipe_of: Point) -> bool:
    """Return whether `run` had the devices of `point`, `batch` and the recipe of `recipe_of`."""
    size = (run.devices, _batch(run)) == (point.devices, batch)
    return size and recipe_key(run) == recipe_key(recipe_of)


def _small_batch_warning(point: Point, batch: int, runs: Sequence[Point]) -> str | None:
    """Warn if batch norm would see a small batch, and a smaller one than in any of `runs`."""
    # All of `runs` accumulate as `point` does.
    parts = point.settings.get("accumulate", 1)
    per_device = batch // point.devices // parts
    validated = min(_batch(run) // run.devices // parts for run in runs)
    return _batch_norm_warning(per_device, validated)


def _batch_norm_warning(per_device: int, validated: int) -> str | None:
    if per_device >= min(validated, SMALL_BATCH):
        return None
    return (
        f"Each device takes {per_device} examples at a time, and accuracy was checked only down to "
        f"{validated}. A model with batch norm may learn less from so few."
    )


def _large_batch_warning(batch: int, supported: int, what: str) -> str:
    return (
        f"A global batch of {batch:,} is beyond what the accuracy results support: "
        f"the largest that {what} is {supported:,}."
    )


def _full_runs(point: Point, results: Sequence[Point]) -> list[Point]:
    """Return the runs of whole epochs whose accuracy carries over to `point`."""
    if point.outside:
        return []
    key = learning_key(point)
    full = (run for run in results if run.epochs and (run.curves or run.diverged_repeats))
    return [run for run in full if learning_key(run) == key]


def _batch(point: Point) -> int:
    return point.global_batch_size or 0
