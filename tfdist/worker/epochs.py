"""Train an epoch and then validate, until the last epoch or the target accuracy."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from tfdist.results.record import Epoch
from tfdist.spec.job import Job
from tfdist.worker.events import RunFailedError
from tfdist.worker.pausing import Checkpoints
from tfdist.worker.run_context import RunContext
from tfdist.worker.schedule import Schedule
from tfdist.worker.self_checks import LOWER_THE_RATE
from tfdist.worker.timing import Report, TimedSteps
from tfdist.worker.validation import Validator

BLOWN_UP = 100
"""A run that ends at this many times its first step's loss has diverged."""


@dataclass(frozen=True, kw_only=True)
class Epochs:
    job: Job
    steps: TimedSteps
    validate: Validator
    schedule: Schedule
    checkpoints: Checkpoints
    context: RunContext
    report: Report
    computes: bool
    """On stand-in GPUs validation runs, and what it finds means nothing."""

    def run(self) -> None:
        job, progress = self.job, self.checkpoints.progress
        for number, last in job.epoch_ends.items():
            first = progress.epochs[-1].step if progress.epochs else 0
            if last <= first:
                continue  # An earlier attempt validated it.
            self.schedule.observe(progress.epochs)
            self.steps.run_to(min(job.warmup_steps, last), warmup=True)
            self.steps.run_to(last, warmup=False)
            means = [total / (last - first) for total in progress.epoch_totals]
            training = dict(zip(self.validate.measures, means, strict=True))
            epoch = self._end_epoch(number, last, training)
            epoch = epoch if self.computes else epoch.without_results()
            progress.epochs.append(epoch)
            progress.epoch_totals = []
            self.report(epoch)
            target = job.spec.target_accuracy if job.spec.stop_at_target else None
            if target and epoch.reaches(target):
                return
        if self.computes:
            self._check_ending(progress.epochs[-1], progress.windows[0].loss or 0.0)

    def _check_ending(self, last: Epoch, first_loss: float) -> None:
        """Fail a run that blew up. Float32 holds losses up to 1e38, so it may still be finite."""
        if last.val_loss is None:
            raise RunFailedError("diverged", "the validation loss is not finite.", LOWER_THE_RATE)
        if 0 < BLOWN_UP * first_loss < (last.train_loss or 0.0):
            cause = f"the loss grew from {first_loss:.3g} to {last.train_loss:.3g}."
            raise RunFailedError("diverged", cause, LOWER_THE_RATE)

    def _end_epoch(self, number: int, step: int, training: Mapping[str, float]) -> Epoch:
        start = time.perf_counter()
        sums, examples = self.validate(self.checkpoints.pause)
        return Epoch(
            epoch=number,
            step=step,
            train_loss=training["loss"],
            train_accuracy=_share(training.get("top1")),
            train_top5_accuracy=_share(training.get("top5")),
            val_loss=sums["loss"] / examples if math.isfinite(sums["loss"]) else None,
            val_correct=round(sums["top1"]) if "top1" in sums else None,
            val_top5_correct=round(sums["top5"]) if "top5" in sums else None,
            val_examples=examples,
            learning_rate=self.schedule.rate(step - 1),
            evaluation_seconds=time.perf_counter() - start,
            wall_seconds=self.context.wall_seconds,
        )


def _share(mean: float | None) -> float | None:
    """Cap a share at 1, which a sum of float32 shares can pass by a rounding error."""
    return None if mean is None else min(mean, 1.0)
