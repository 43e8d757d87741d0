"""Rank the set-ups that did equal work by time, cost and accuracy, and word the verdicts."""

from collections.abc import Iterator, Sequence

from tfdist.analysis import equal_work
from tfdist.analysis.equal_work import trained
from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report.findings import criteria
from tfdist.report.findings.phrases import sentence
from tfdist.report.series_names import setup_name
from tfdist.report.spending import hours_name
from tfdist.spec.options.target import MetricTarget
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined, listed


def fastest(summary: Summary) -> Iterator[str]:
    for title, points in _comparable_groups(summary):
        yield sentence(title, criteria.TIME.verdict(points))


def cheapest(summary: Summary) -> Iterator[str]:
    unit = summary.pricing.title or f"in {hours_name(summary.points)}"
    criterion = criteria.COST if summary.pricing else criteria.DEVICE_HOURS
    for title, points in _comparable_groups(summary):
        # An hour of one device model is not an hour of another, and one price cannot fit both.
        models = grouped(points, lambda point: point.device_model)
        for model, group in models.items():
            scope = joined(title, f"on {model}" * (len(models) > 1), unit)
            yield sentence(scope, criterion.verdict(group))


def _comparable_groups(summary: Summary) -> Iterator[tuple[str, list[Point]]]:
    """Yield the title and the points of each group whose times and costs may be compared.

    A set-up with no rival is left to the answer and the table.
    """
    timed = [p for p in summary.points if p.status == "ok" and not p.outside and equal_work.time(p)]
    works = equal_work.one_of_each_work(timed)
    copies = len({point.augment_copies for point in timed}) > 1
    groups = list(grouped(timed, equal_work.time_key).values())
    for points in groups:
        if len(points) == 1:
            continue
        first = points[0]
        epochs = counted(equal_work.full_epochs(first), "epoch")
        parts = (
            f"For {epochs}" if first.epochs else f"Projected to {epochs}",
            equal_work.work_name(first, works),
            f"M = {first.augment_copies}" * copies,
        )
        yield joined(*parts), points


def unequal_work(summary: Summary) -> Iterator[str]:
    """Say why set-ups that share a model's name are not ranked together."""
    timed = [point for point in summary.points if point.images_per_second and not point.outside]
    for alike in grouped(timed, lambda point: (point.model, point.dataset)).values():
        works = equal_work.one_of_each_work(alike)
        if len({(point.code_digest, point.data_digest) for point in works}) > 1:
            names = listed(equal_work.work_name(point, works) for point in works)
            yield (
                f"The runs of {works[0].model} differ in its code or its data ({names}), so they "
                "are not ranked against each other. Measure the strategies again on one version."
            )


def best_accuracy(summary: Summary) -> Iterator[str]:
    points = [point for point in trained(summary.points) if point.best_val_accuracy]
    works = equal_work.one_of_each_work(points)
    # A run that stopped at its target never showed what it could reach.
    complete = [point for point in points if point.status == "ok" and equal_work.time(point)]
    by_length = grouped(complete, lambda p: (equal_work.work(p), equal_work.full_epochs(p)))
    for (_, epochs), group in by_length.items():
        title = f"Best validation accuracy in {counted(epochs, 'epoch')}"
        yield sentence(
            joined(title, equal_work.work_name(group[0], works)), criteria.ACCURACY.verdict(group)
        )


def diverged(summary: Summary) -> Iterator[str]:
    measured = [point for point in summary.points if not point.outside]
    for group in grouped(measured, equal_work.work).values():
        if lost := [point for point in group if point.diverged]:
            names = listed(
                setup_name(p, group) + " in some repeats" * bool(p.repeats) for p in lost
            )
            work_name = equal_work.work_name(group[0], equal_work.one_of_each_work(measured))
            yield f"Training diverged{f' on {work_name}' if work_name else ''} for {names}."


def to_target(summary: Summary) -> Iterator[str]:
    points = equal_work.aimed(summary.points)
    works = equal_work.one_of_each_work(points)
    for (_, target), group in grouped(points, lambda p: (equal_work.work(p), p.target)).items():
        assert target
        goal, work_name = target.name, equal_work.work_name(group[0], works)
        if reached := list(filter(equal_work.reached, group)):
            yield sentence(
                joined(f"Wall time to {goal}", work_name), criteria.TIME_TO_TARGET.verdict(reached)
            )
            if summary.pricing:
                title = joined(f"Cost to {goal}", work_name, summary.pricing.title)
                yield sentence(title, criteria.COST_TO_TARGET.verdict(reached))
        if missed := [point for point in group if not equal_work.reached(point)]:
            count = f"{len(missed):,} of {counted(len(group), 'set-up')}"
            how = _how_missed(missed, target)
            yield sentence(work_name, f"{count} did not reach {goal} {how}")


def _how_missed(missed: Sequence[Point], target: MetricTarget) -> str:
    if any(point.target_repeats for point in missed):
        return "in every repeat, or diverged."
    if (best := target.best(point.target_best for point in missed)) is not None:
        return f"in any epoch. The nearest reached {target.show(best)}."
    return "before diverging." if all(point.diverged for point in missed) else "in any epoch."
