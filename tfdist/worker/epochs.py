"""A full run: an epoch of training, then validation, until the last epoch or the target."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from tfdist.results.record import Epoch
from tfdist.spec.job import Job
from tfdist.training.evaluate import Evaluator
from tfdist.training.replicas import LOWER_THE_RATE
from tfdist.worker.events import RunFailedError
from tfdist.worker.pausing import Checkpoints
from tfdist.worker.run_context import RunContext
from tfdist.worker.schedule import Schedule
from tfdist.worker.timing import Report, TimedSteps

BLOWN_UP = 100
"""How many times its first step's loss a run must end at to have diverged."""


@dataclass(frozen=True, kw_only=True)
class Epochs:
    job: Job
    steps: TimedSteps
    evaluate: Evaluator
    schedule: Schedule
    checkpoints: Checkpoints
    attempt: RunContext
    report: Report

    def run(self) -> None:
        job, progress = self.job, self.checkpoints.progress
        for number, last in job.epoch_ends.items():
            first = progress.epochs[-1].step if progress.epochs else 0
            if last <= first:
                continue  # an earlier attempt validated it
            self.schedule.observe(progress.epochs)
            self.steps.run_to(min(job.warmup_steps, last), warmup=True)
            self.steps.run_to(last, warmup=False)
            means = [total / (last - first) for total in progress.epoch_totals]
            training = dict(zip(self.evaluate.measures, means, strict=True))
            epoch = self._validate(number, last, training)
            progress.epochs.append(epoch)
            progress.epoch_totals = []
            self.report(epoch)
            target = job.spec.target_accuracy if job.spec.stop_at_target else None
            if target and (epoch.val_accuracy or 0) >= target:
                return
        self._check_ending(progress.epochs[-1], progress.windows[0].loss or 0.0)

    def _check_ending(self, last: Epoch, first_loss: float) -> None:
        """Float32 holds losses up to 1e38, so a run can blow up and stay finite to its end."""
        if last.val_loss is None:
            raise RunFailedError("diverged", "the validation loss is not finite.", LOWER_THE_RATE)
        if 0 < BLOWN_UP * first_loss < (last.train_loss or 0.0):
            cause = f"the loss grew from {first_loss:.3g} to {last.train_loss:.3g}."
            raise RunFailedError("diverged", cause, LOWER_THE_RATE)

    def _validate(self, number: int, step: int, training: Mapping[str, float]) -> Epoch:
        start = time.perf_counter()
        sums, examples = self.evaluate(self.checkpoints.pause)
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
            wall_seconds=self.attempt.wall_seconds,
        )


def _share(mean: float | None) -> float | None:
    """Sums of float32 shares can pass 1 by a rounding error."""
    return None if mean is None else min(mean, 1.0)
