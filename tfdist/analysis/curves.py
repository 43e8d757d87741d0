"""Build the learning curves of full runs, epoch by epoch."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tfdist.results.record import RunRecord
    from tfdist.spec.options.target import MetricTarget


class EpochValues(NamedTuple):
    """EpochValues holds what one epoch measured. An error is the fraction 1 − accuracy.

    None means that a value was not recorded, or that a loss was not finite.
    """

    epoch: int
    """This counts from 1, and goes on if a script calls `fit` again."""
    wall_seconds: float
    """This runs from the first launch to the end of this validation, over every attempt."""
    train_seconds: float
    """This is the time in training steps so far, including steps that were taken twice."""
    train_loss: float | None
    val_loss: float | None
    """These are the losses in training and in validation."""
    train_error: float | None
    train_top5_error: float | None
    val_accuracy: float | None
    val_error: float | None
    val_top5_error: float | None
    """These are fractions. An error is 1 − accuracy."""
    learning_rate: float | None
    """This is the rate at the end of the epoch."""
    logs: Mapping[str, float | None]
    """These are all its metrics, by Keras's names."""


@dataclass(frozen=True)
class Curve:
    """A Curve holds the epochs of one repeat of a full run."""

    run_id: str
    repeat: int
    diverged: bool
    epochs: tuple[EpochValues, ...]
    """These are never empty, but end early if the run reached its target or diverged."""
    first_validation_seconds: float = 0.0

    @property
    def best_accuracy(self) -> float | None:
        """Return the best validation accuracy, or None for a model that is not a classifier."""
        scored = (epoch.val_accuracy for epoch in self.epochs if epoch.val_accuracy is not None)
        return max(scored, default=None)

    @property
    def best_top5_accuracy(self) -> float | None:
        errors = (epoch.val_top5_error for epoch in self.epochs)
        return max((1 - error for error in errors if error is not None), default=None)

    def first_at(self, target: "MetricTarget") -> EpochValues | None:
        return next((epoch for epoch in self.epochs if target.is_met_by(epoch.logs)), None)

    def best_for(self, target: "MetricTarget") -> float | None:
        return target.best(target.value_in(epoch.logs) for epoch in self.epochs)


def metric_names(curves: Iterable[Curve]) -> list[str]:
    """Return the names of the metrics in any epoch of `curves`, in the order that they came."""
    return list({name: None for curve in curves for epoch in curve.epochs for name in epoch.logs})


def curve_of(record: "RunRecord") -> Curve | None:
    """Return the run's curve, or None if it finished no epoch."""
    if not record.epochs:
        return None
    ends = list(accumulate((window.steps for window in record.windows), initial=0))
    times = list(accumulate((window.seconds for window in record.windows), initial=0.0))
    # Older records have no clock per epoch, and their every attempt started from nothing.
    overhead = sum(a.wall_seconds for a in record.attempts[:-1])
    overhead += sum(record.startup_seconds.values())
    epochs = []
    for epoch in record.epochs:
        stepping = _seconds_until(epoch.step, ends, times)
        overhead += epoch.evaluation_seconds
        top5 = epoch.val_top5_correct
        epochs.append(
            EpochValues(
                epoch=epoch.epoch,
                wall_seconds=epoch.wall_seconds or overhead + stepping,
                train_seconds=stepping + _lost_before(epoch.step, record),
                train_loss=epoch.train_loss,
                val_loss=epoch.val_loss,
                train_error=_error(epoch.accuracy),
                train_top5_error=_error(epoch.train_top5_accuracy),
                val_accuracy=epoch.val_accuracy,
                val_error=_error(epoch.val_accuracy),
                val_top5_error=None if top5 is None else 1 - top5 / epoch.val_examples,
                learning_rate=epoch.learning_rate,
                logs=epoch.logs,
            )
        )
    return Curve(
        record.id,
        record.repeat,
        record.failure_kind == "diverged",
        tuple(epochs),
        record.epochs[0].evaluation_seconds,
    )


def _seconds_until(step: int, ends: list[int], times: list[float]) -> float:
    """Interpolate the training time up to `step` between the ends of the timing windows."""
    index = bisect_left(ends, step)
    if index == 0 or index == len(ends):
        return times[-1] if index else 0.0
    beyond = (ends[index] - step) / (ends[index] - ends[index - 1])
    return times[index] - beyond * (times[index] - times[index - 1])


def _lost_before(step: int, record: "RunRecord") -> float:
    """Return the seconds lost to restarts before `step`.

    A record holds only the total that was lost, so each restart is given an equal share.
    """
    restarts = record.attempts[1:]
    if not restarts:
        return record.lost_seconds
    return record.lost_seconds * sum(a.first_step < step for a in restarts) / len(restarts)


def _error(accuracy: float | None) -> float | None:
    return None if accuracy is None else 1 - accuracy
