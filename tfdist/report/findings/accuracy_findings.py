"""The best accuracy, what diverged, and the quickest and cheapest way to a target."""

from collections.abc import Iterator, Sequence

from tfdist.analysis import equal_work
from tfdist.analysis.equal_work import trained
from tfdist.analysis.grouping import grouped
from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.findings.contest import Contest
from tfdist.report.findings.phrases import sentence, setup
from tfdist.report.findings.setup_findings import unlike
from tfdist.util.wording import counted, joined, listed

_BEST = Contest(
    lambda point: point.best_val_accuracy,
    numbers.accuracy,
    "reaches",
    "the most",
    highest_wins=True,
    by_time=False,
)
_QUICKEST = Contest(equal_work.time_to_target, numbers.duration, "takes", "the least time")
_CHEAPEST = Contest(equal_work.cost_to_target, numbers.dollars, "costs", "the least")


def best(summary: Summary) -> Iterator[str]:
    points = trained(summary.points)
    tasks = equal_work.one_of_each_work(points)
    # A run that stopped at its target never showed what it could reach.
    whole = [point for point in points if point.status == "ok" and equal_work.time(point)]
    for alike in grouped(whole, lambda point: (equal_work.work(point), point.epochs)).values():
        title = f"Best validation accuracy in {counted(alike[0].epochs or 0, 'epoch')}"
        yield sentence(joined(title, equal_work.work_name(alike[0], tasks)), _BEST.verdict(alike))
    own = [point for point in summary.points if not point.outside]
    for alike in grouped(own, equal_work.work).values():
        if lost := [point for point in alike if point.diverged]:
            names = listed(setup(p, alike) + " in some repeats" * bool(p.repeats) for p in lost)
            task = equal_work.work_name(alike[0], equal_work.one_of_each_work(own))
            yield f"Training diverged{f' on {task}' if task else ''} for {names}."


def to_target(summary: Summary) -> Iterator[str]:
    points = [point for point in trained(summary.points) if point.target_accuracy]
    tasks = equal_work.one_of_each_work(points)
    for (_, target), alike in grouped(
        points, lambda p: (equal_work.work(p), p.target_accuracy)
    ).items():
        goal, task = numbers.target(target or 0), equal_work.work_name(alike[0], tasks)
        if reached := list(filter(equal_work.reached, alike)):
            yield sentence(joined(f"Wall time to {goal}", task), _QUICKEST.verdict(reached))
            if summary.pricing:
                title = joined(f"Cost to {goal}", task, summary.pricing.title)
                yield sentence(title, _CHEAPEST.verdict(reached) + unlike(reached))
        if missed := [point for point in alike if not equal_work.reached(point)]:
            count = f"{len(missed):,} of {counted(len(alike), 'set-up')}"
            yield sentence(task, f"{count} did not reach {goal} {_how(missed)}")


def _how(missed: Sequence[Point]) -> str:
    if any(point.target_repeats for point in missed):
        return "in every repeat, or diverged."
    bests = [point.best_val_accuracy.value for point in missed if point.best_val_accuracy]
    return f"in any epoch. The nearest reached {max(bests):.2%}." if bests else "before diverging."
