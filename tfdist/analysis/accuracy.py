"""Find what a point's repeats learned, and how long they took to reach a target."""

from collections.abc import Iterator, Sequence

from tfdist.analysis.curves import Curve, metric_names
from tfdist.analysis.point import Note, Point
from tfdist.analysis.statistics import Sample, mean_over_seeds, sample_of
from tfdist.spec.options.target import MetricTarget, missing_metric
from tfdist.util.errors import InputError
from tfdist.util.wording import capitalised, counted

_NO_EPOCHS = Note("target", "Only runs with --epochs measure accuracy, so this has no target.")


def parse_target(target: float | str | None) -> MetricTarget | None:
    """Parse a fraction, or a bound on a metric."""
    # The test is negated so that NaN fails it too.
    if isinstance(target, int | float) and not 0 < target <= 1:
        example = target / 100 if 1 < target <= 100 else 0.94
        raise InputError(
            f"--target-accuracy cannot be {target:g}.",
            f"Give a fraction above 0 and up to 1, such as {example:g} for {example * 100:g}%.",
        )
    try:
        return None if target is None else MetricTarget.of(target)
    except ValueError as error:
        raise InputError(f"--target-accuracy cannot be {target!r}: {error}.") from None


def with_accuracy(point: Point, target: MetricTarget | None) -> Point:
    """Return `point` with its accuracy and metrics. `target` replaces the one that the runs had."""
    # As with speed, diverged repeats are not averaged with those that succeeded.
    ended = [curve for curve in point.curves if not curve.diverged]
    curves = ended or point.curves
    if not curves:
        untrained = target and point.status == "ok" and not point.outside
        return point.but(notes=(*point.notes, _NO_EPOCHS)) if untrained else point
    target = target or point.target
    last = [curve.epochs[-1] for curve in ended]
    errors = ((curve.repeat, curve.epochs[-1].val_top5_error) for curve in ended)
    top5 = [(repeat, 1 - error) for repeat, error in errors if error is not None]
    finals = {name: [epoch.logs.get(name) for epoch in last] for e in last for name in e.logs}
    point = point.but(
        epochs_run=Sample.of([curve.epochs[-1].epoch for curve in curves]).mean,
        best_val_accuracy=mean_over_seeds((c.repeat, c.best_accuracy) for c in curves),
        val_top5_accuracy=mean_over_seeds(top5),
        best_val_top5_accuracy=mean_over_seeds((c.repeat, c.best_top5_accuracy) for c in curves),
        metrics={name: _mean_of_all(values) for name, values in finals.items()} or None,
        target=target,
        target_accuracy=target.accuracy if target else None,
    )
    point = point.but(notes=(*point.notes, *_length_notes(point, ended), *_loss_notes(point)))
    return _with_target(point, target, curves) if target else point


def _mean_of_all(values: Sequence[float | None]) -> float | None:
    """Return the mean, or None if any repeat has no finite value."""
    return None if None in values else sum(filter(None, values)) / len(values)


def _with_target(point: Point, target: MetricTarget, curves: Sequence[Curve]) -> Point:
    if text := lacks_metric(point, target):
        return point.but(notes=(*point.notes, Note("target", text)))
    best = sample_of(curve.best_for(target) for curve in curves)
    # Divergence is a result of the recipe, so such a repeat counts among those that tried.
    tried = point.repeats + point.diverged_repeats
    hits = [epoch for curve in point.curves if (epoch := curve.first_at(target))]
    point = point.but(
        target_best=best.mean if best else None,
        target_reached=len(hits) == tried,
        target_repeats=len(hits),
        notes=(*point.notes, *_missed(point.curves, len(hits), tried, target)),
    )
    if not hits:
        return point
    return point.but(
        epochs_to_target=Sample.of([epoch.epoch for epoch in hits]).mean,
        wall_seconds_to_target=Sample.of([epoch.wall_seconds for epoch in hits]).as_time(),
        train_seconds_to_target=Sample.of([epoch.train_seconds for epoch in hits]).as_time(),
    )


def lacks_metric(point: Point, target: MetricTarget) -> str | None:
    """Say that the point's epochs did not measure the target's metric, and what they did."""
    names = metric_names(point.curves)
    if not (names and (missing := missing_metric(str(target), names))):
        return None
    if target.accuracy and point.trainer == "builtin":
        return f"A target accuracy applies only to classifiers: {missing}"
    return capitalised(missing)


def _length_notes(point: Point, ended: Sequence[Curve]) -> Iterator[Note]:
    """Explain why the epochs that ran are not those that were asked for."""
    asked = point.epochs or 0
    if short := [curve for curve in ended if curve.epochs[-1].epoch < asked]:
        goal = point.spec.target if point.spec and point.spec.stop_at_target else None
        if point.trainer == "fit" and not (goal and all(c.first_at(goal) for c in short)):
            why = "early, by a callback or at the end of its data"
        else:
            why = "at its target" if goal and not goal.accuracy else "at its target accuracy"
        yield Note("target", f"It stopped {why}, so its time and cost are for fewer epochs.")
    if asked and any(curve.epochs[-1].epoch > asked for curve in ended):
        yield Note(
            "warning",
            f"It called fit again after {counted(asked, 'epoch')}. Epochs are numbered on, and "
            "speed, time and cost are over all the calls.",
        )


def _loss_notes(point: Point) -> Iterator[Note]:
    loss = (point.metrics or {}).get("val_loss")
    if point.trainer == "builtin" and not point.best_val_accuracy and loss is not None:
        text = f"Not a classifier, so it has no accuracy. Final validation loss: {loss:.4g}."
        yield Note("target", text)


def _missed(curves: Sequence[Curve], hits: int, tried: int, target: MetricTarget) -> Iterator[Note]:
    if not hits:
        values = [(target.value_in(e.logs), e.epoch) for curve in curves for e in curve.epochs]
        how = "it was never finite"
        if (best := target.best(value for value, _ in values)) is not None:
            epoch = next(epoch for value, epoch in values if value == best)
            how = f"the best was {target.show(best)}, at epoch {epoch}"
        yield Note("target", f"Never reached {target.words}: {how}.")
    elif hits < tried:
        yield Note(
            "target",
            f"Only {hits} of {counted(tried, 'repeat')} reached {target.words}. Epochs, time and "
            "cost to the target leave the others out, and so are too low.",
        )
