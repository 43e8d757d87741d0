"""Report the best accuracy, what diverged, and the quickest and cheapest way to a target."""

from collections.abc import Iterator, Sequence

from tfdist.analysis import equal_work
from tfdist.analysis.equal_work import trained
from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.findings.phrases import Criterion, sentence, setup_name
from tfdist.report.findings.setup_findings import price_mismatch_caveat
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined, listed

_BEST = Criterion(
    lambda point: point.best_val_accuracy,
    numbers.accuracy,
    "reaches",
    "the most",
    highest_wins=True,
    by_time=False,
)
_QUICKEST = Criterion(equal_work.time_to_target, numbers.duration, "takes", "the least time")
_CHEAPEST = Criterion(equal_work.cost_to_target, numbers.dollars, "costs", "the least")


def best(summary: Summary) -> Iterator[str]:
    points = trained(summary.points)
    works = equal_work.one_of_each_work(points)
    # A run that stopped at its target never showed what it could reach.
    complete = [point for point in points if point.status == "ok" and equal_work.time(point)]
    for group in grouped(complete, lambda point: (equal_work.work(point), point.epochs)).values():
        title = f"Best validation accuracy in {counted(group[0].epochs or 0, 'epoch')}"
        yield sentence(joined(title, equal_work.work_name(group[0], works)), _BEST.verdict(group))
    measured = [point for point in summary.points if not point.outside]
    for group in grouped(measured, equal_work.work).values():
        if diverged := [point for point in group if point.diverged]:
            names = listed(
                setup_name(p, group) + " in some repeats" * bool(p.repeats) for p in diverged
            )
            work_name = equal_work.work_name(group[0], equal_work.one_of_each_work(measured))
            yield f"Training diverged{f' on {work_name}' if work_name else ''} for {names}."


def to_target(summary: Summary) -> Iterator[str]:
    points = [point for point in trained(summary.points) if point.target_accuracy]
    works = equal_work.one_of_each_work(points)
    for (_, target), group in grouped(
        points, lambda p: (equal_work.work(p), p.target_accuracy)
    ).items():
        goal, work_name = numbers.target(target or 0), equal_work.work_name(group[0], works)
        if reached := list(filter(equal_work.reached, group)):
            yield sentence(joined(f"Wall time to {goal}", work_name), _QUICKEST.verdict(reached))
            if summary.pricing:
                title = joined(f"Cost to {goal}", work_name, summary.pricing.title)
                yield sentence(title, _CHEAPEST.verdict(reached) + price_mismatch_caveat(reached))
        if missed := [point for point in group if not equal_work.reached(point)]:
            count = f"{len(missed):,} of {counted(len(group), 'set-up')}"
            yield sentence(work_name, f"{count} did not reach {goal} {_how_missed(missed)}")


def _how_missed(missed: Sequence[Point]) -> str:
    if any(point.target_repeats for point in missed):
        return "in every repeat, or diverged."
    bests = [point.best_val_accuracy.value for point in missed if point.best_val_accuracy]
    return f"in any epoch. The nearest reached {max(bests):.2%}." if bests else "before diverging."
