"""Check a set-up against the accuracy of full runs, since it may never have been trained in full.

The data stream depends only on the seed and the global batch, so what one full run learned holds
for any strategy and device count with the same recipe and global batch. Batch norm is the
exception, since it sees only one device's batch.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tfdist.analysis.equal_work import learning_key, recipe_key
from tfdist.analysis.point import Point
from tfdist.util.grouping import grouped

TOLERANCE = 0.01
"""A global batch is validated if it came within this of the best accuracy in as many epochs."""
SMALL_BATCH = 16
"""Under this batch per device, batch norm's error grows fast (Wu and He, 2018)."""


class AccuracySupport(NamedTuple):
    """An AccuracySupport says what the full runs show of the accuracy of a set-up."""

    reference: Point | None
    """For a target accuracy, this is the full run whose recipe and epochs the set-up takes."""
    warning: str | None = None


class FullRuns:
    """FullRuns holds runs of whole epochs whose accuracy carries over to the same set-ups."""

    def __init__(self, runs: Sequence[Point] = ()) -> None:
        self._runs = runs
        self._recipes = {id(run): recipe_key(run) for run in runs}
        self._by_size = grouped(runs, lambda run: (run.devices, _batch(run), self._recipe(run)))
        self._diverged = any(run.diverged_repeats for run in runs)
        # Only the longest trainings count, since short ones favour small batches.
        self._longest = max((run.epochs or 0 for run in runs), default=0)
        longest = (run for run in runs if run.epochs == self._longest)
        scores = [(run, run.val_accuracy.value) for run in longest if run.val_accuracy]
        self._best = max((score for _, score in scores), default=None)
        least = (self._best or 0) - TOLERANCE
        good = [run for run, score in scores if score >= least and not run.diverged_repeats]
        self._good = grouped(good, self._recipe)
        self._supported = {key: max(map(_batch, alike)) for key, alike in self._good.items()}
        self._good_ids = set(map(id, good))
        self._largest_good = max(good, key=_batch, default=None)

    def batch_warning(self, point: Point, batch: int | None) -> str | None:
        """Warn unless the recipe of `point` was validated at a global batch of `batch` or more."""
        if not self._runs or not batch:
            return _unchecked_warning(
                point,
                batch,
                "No full run checks accuracy at this global batch: "
                "equal epochs are not equal accuracy. Try it with --epochs first.",
            )
        if self._best is None and not self._diverged:
            text = "This model has no accuracy to check the global batch against."
            return _unchecked_warning(point, batch, text)
        if not (largest := self._largest_good):
            return "The full runs of this workload diverged, so no batch is supported."
        same_recipe = self._good.get(recipe := recipe_key(point), [])
        if batch <= self._supported.get(recipe, 0):
            same_size = self._by_size.get((point.devices, batch, recipe), [])
            same_size = [run for run in same_size if run.epochs == self._longest]
            # A run that stopped at its target does not show its final accuracy.
            complete = {id(run) for run in same_size if run.epochs_run == self._longest}
            if any(run.diverged_repeats for run in same_size):
                return "A full run of this size diverged."
            if complete and complete.isdisjoint(self._good_ids):
                return f"A full run of this size ended over a point below {self._best:.1%}."
            return _small_batch_warning(point, batch, same_recipe)
        if batch <= _batch(largest):
            return (
                f"Accuracy results support a global batch of {batch:,} only with the recipe of "
                f"{largest.series}, which this command does not have."
            )
        within = f"stayed within a point of {self._best:.1%}"
        return _large_batch_warning(batch, _batch(largest), within)

    def target_support(self, point: Point, batch: int | None) -> AccuracySupport:
        """Find the full run that shows how `point` reaches the target at this global batch.

        If there is none, the warning says why the target is out of reach.
        """
        reached = [run for run in self._runs if run.target_reached]
        if not reached or not batch:
            required = "workload, optimizer, precision and compression"
            return AccuracySupport(None, f"no full run with its {required} reached the target")
        failed = [run for run in self._runs if run.target_reached is False or run.diverged_repeats]
        size = point.devices, batch
        missed_here = {
            (p.epochs, self._recipe(p)) for p in failed if (p.devices, _batch(p)) == size
        }
        reached = [
            run
            for run in reached
            if (run.devices, _batch(run)) == size
            or not (missed_here and (run.epochs, self._recipe(run)) in missed_here)
        ]
        if not reached:
            return AccuracySupport(None, "a full run of this size already missed the target")
        if covering := [run for run in reached if _batch(run) >= batch]:
            reference = min(covering, key=lambda p: (_batch(p), p.epochs_to_target or 0))
            return AccuracySupport(reference, _small_batch_warning(point, batch, covering))
        reference = min(reached, key=lambda p: (-_batch(p), p.epochs_to_target or 0))
        if missed := [_batch(run) for run in failed if _batch(reference) < _batch(run) <= batch]:
            why = f"a global batch of {min(missed):,} already missed the target"
            return AccuracySupport(None, why)
        warning = _large_batch_warning(batch, _batch(reference), "reached the target")
        return AccuracySupport(reference, f"{warning} It may need more epochs, or never get there.")

    def _recipe(self, run: Point) -> Hashable:
        return self._recipes[id(run)]


def full_runs_by_key(results: Sequence[Point]) -> dict[Hashable, FullRuns]:
    """Sort the runs of whole epochs by their `learning_key`."""
    full = (run for run in results if run.epochs and (run.curves or run.diverged_repeats))
    return {key: FullRuns(runs) for key, runs in grouped(full, learning_key).items()}


def _unchecked_warning(point: Point, batch: int | None, text: str) -> str | None:
    """Warn that nothing checks `batch`, unless it is the one that the script was written for."""
    if not (batch and (asked := point.script_batch_size)):
        return text
    if batch != asked:
        return f"The script's own batch is {asked:,}, and this global batch is {batch:,}. {text}"
    return _batch_norm_warning(batch // point.devices, asked)


def _small_batch_warning(point: Point, batch: int, runs: Sequence[Point]) -> str | None:
    """Warn if batch norm would see a small batch, and a smaller one than in any of `runs`."""
    # All of `runs` accumulate as `point` does.
    parts = point.settings.get("accumulate", 1)
    per_device = batch // point.devices // parts
    if per_device >= SMALL_BATCH:
        return None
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


def _batch(point: Point) -> int:
    return point.global_batch_size or 0
