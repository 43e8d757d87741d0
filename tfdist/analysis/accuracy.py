"""Find the accuracy that a point's repeats reached, and how long they took to reach a target."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfdist.analysis.curves import Curve
from tfdist.analysis.point import Note, Point
from tfdist.analysis.statistics import Sample, mean_fraction, sample_of
from tfdist.util.errors import InputError
from tfdist.util.wording import counted

_NO_EPOCHS = Note("target", "Only runs with --epochs measure accuracy, so this has no target.")
_NO_CLASSES = Note("target", "A target accuracy applies only to classifiers.")
_STOPPED = Note(
    "target", "It stopped at its target accuracy, so its time and cost are for fewer epochs."
)


def check_target(accuracy: float | None) -> None:
    # The test is negated so that NaN fails it too.
    if accuracy is not None and not 0 < accuracy <= 1:
        example = accuracy / 100 if 1 < accuracy <= 100 else 0.94
        raise InputError(
            f"--target-accuracy cannot be {accuracy:g}.",
            f"Give a fraction above 0 and up to 1, such as {example:g} for {example * 100:g}%.",
        )


def with_accuracy(point: Point, target: float | None) -> Point:
    """Return `point` with its accuracy fields set. `target` replaces the one that the runs had."""
    # As with speed, diverged repeats are not averaged with those that succeeded.
    curves = [curve for curve in point.curves if not curve.diverged] or point.curves
    if not curves:
        untrained = target and point.status == "ok" and not point.outside
        return replace(point, notes=(*point.notes, _NO_EPOCHS)) if untrained else point
    if curves[0].best_accuracy is None:
        return _without_accuracy(point, curves, target)
    target = target or point.target_accuracy
    last = [curve.epochs[-1] for curve in curves if not curve.diverged]
    top5 = [1 - epoch.val_top5_error for epoch in last if epoch.val_top5_error is not None]
    stopped = any(epoch.epoch < (point.epochs or 0) for epoch in last)
    point = replace(
        point,
        epochs_run=Sample.of([curve.epochs[-1].epoch for curve in curves]).mean,
        best_val_accuracy=mean_fraction([curve.best_accuracy for curve in curves]),
        val_top5_accuracy=mean_fraction(top5),
        target_accuracy=target,
        notes=(*point.notes, _STOPPED) if stopped else point.notes,
    )
    if target is None:
        return point
    # Divergence is a result of the recipe, so such a repeat counts among those that tried.
    tried = point.repeats + point.diverged_repeats
    hits = [epoch for curve in point.curves if (epoch := curve.first_at(target))]
    point = replace(
        point,
        target_reached=len(hits) == tried,
        target_repeats=len(hits),
        notes=(*point.notes, *_missed(point.curves, len(hits), tried, target)),
    )
    if not hits:
        return point
    return replace(
        point,
        epochs_to_target=Sample.of([epoch.epoch for epoch in hits]).mean,
        wall_seconds_to_target=Sample.of([epoch.wall_seconds for epoch in hits]).as_time(),
        train_seconds_to_target=Sample.of([epoch.train_seconds for epoch in hits]).as_time(),
    )


def _without_accuracy(point: Point, curves: Sequence[Curve], target: float | None) -> Point:
    notes = [_NO_CLASSES] if target else []
    losses = [curve.epochs[-1].val_loss for curve in curves if not curve.diverged]
    if loss := sample_of(losses):
        text = f"Not a classifier, so it has no accuracy. Final validation loss: {loss.mean:.4g}."
        notes.append(Note("target", text))
    return replace(point, notes=(*point.notes, *notes))


def _missed(curves: Sequence[Curve], hits: int, tried: int, target: float) -> Iterator[Note]:
    goal = f"{target * 100:g}% accuracy"
    if not hits:
        best = max((e for curve in curves for e in curve.epochs), key=lambda e: e.val_accuracy or 0)
        text = f"Never reached {goal}: the best was {best.val_accuracy:.2%}, at epoch {best.epoch}."
        yield Note("target", text)
    elif hits < tried:
        yield Note(
            "target",
            f"Only {hits} of {counted(tried, 'repeat')} reached {goal}. Epochs, time and "
            "cost to the target leave the others out, and so are too low.",
        )
