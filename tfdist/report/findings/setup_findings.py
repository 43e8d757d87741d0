"""Rank the set-ups that did equal work by time, cost and accuracy, and word the verdicts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tfdist.analysis import equal_work
from tfdist.analysis.equal_work import trained
from tfdist.analysis.point import Point
from tfdist.analysis.ranking import why_undecided
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.findings.phrases import sentence, setup_name, with_interval
from tfdist.report.spending import hours_name
from tfdist.spec.options.target import MetricTarget
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined, listed


@dataclass(frozen=True)
class Criterion:
    """A Criterion ranks set-ups by one quantity, and words the result."""

    of: Callable[[Point], Estimate | None]
    show: Callable[[float], str]
    verb: str
    """This goes between a set-up and its value, as "takes" does."""
    best: str
    """This describes the winning value, as "the least" does."""
    highest_wins: bool = False
    by_time: bool = True
    """This says whether the quantity depends on time, so that shared cores distort it."""

    def verdict(self, points: Sequence[Point]) -> str:
        """Name the best of `points`, or say that the intervals do not single one out."""
        entries = [(point, value) for point in points if (value := self.of(point))]
        entries.sort(key=lambda entry: entry[1].value, reverse=self.highest_wins)
        alike = grouped(entries, lambda entry: equal_work.training_key(entry[0]))
        entries = [same[0] for same in alike.values()]
        (leader, best), *others = entries
        close = [(point, value) for point, value in others if not self._beats(best, value)]
        amount = with_interval(best, self.show)
        name = partial(setup_name, rivals=[point for point, _ in entries])
        if not others:
            text = f"{name(leader)} {self.verb} {amount}."
        elif not close:
            runner_up, second = others[0]
            text = (
                f"{name(leader)} {self.verb} {self.best} of {len(entries):,} set-ups, {amount}. "
                f"Next is {name(runner_up)}, at {self.show(second.value)}."
            )
        else:
            rival, second = close[0]
            more = f" and {counted(len(close) - 1, 'other')}" if close[1:] else ""
            why = why_undecided([best, *(value for _, value in close)])
            text = (
                f"{name(leader)} {self.verb} {self.best} in these runs, {amount}, but cannot be "
                f"told apart from {name(rival)} at {self.show(second.value)}{more}, since {why}."
            )
        if self.by_time and any(point.shared_cores for point, _ in entries):
            text += " Some devices shared cores, and would be faster with their own."
        return text

    def _beats(self, one: Estimate, other: Estimate) -> bool:
        return one.surely_above(other) if self.highest_wins else other.surely_above(one)


_IDLE_GPUS = " Idle GPUs are billed, so fewer devices may cost less on a smaller machine."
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


def fastest(summary: Summary) -> Iterator[str]:
    criterion = Criterion(equal_work.time, numbers.duration, "takes", "the least time")
    for title, points in _comparable_groups(summary):
        yield sentence(title, criterion.verdict(points))


def cheapest(summary: Summary) -> Iterator[str]:
    unit = summary.pricing.title or f"in {hours_name(summary.points)}"
    criterion = Criterion(equal_work.cost, numbers.dollars, "costs", "the least")
    if not summary.pricing:
        criterion = Criterion(equal_work.gpu_hours, numbers.significant, "uses", "the fewest")
    for title, points in _comparable_groups(summary):
        # An hour of one device model is not an hour of another, and one price cannot fit both.
        models = grouped(points, lambda point: point.device_model)
        for model, group in models.items():
            verdict = criterion.verdict(group)
            # The set-up that fills a VM wins, whatever a smaller VM would cost.
            if any(point.idle_gpu_share for point in group):
                verdict += _IDLE_GPUS
            scope = joined(title, f"on {model}" * (len(models) > 1), unit)
            yield sentence(scope, verdict + _price_mismatch_caveat(group))


def _price_mismatch_caveat(points: Sequence[Point]) -> str:
    mismatch = any(note.kind == "price_mismatch" for point in points for note in point.notes)
    return " That instance is not the hardware that was measured." * mismatch


def _comparable_groups(summary: Summary) -> Iterator[tuple[str, list[Point]]]:
    """Yield the title and the points of each group whose times and costs may be compared.

    If there are several groups, a set-up with no rival is left to the table.
    """
    timed = [p for p in summary.points if p.status == "ok" and not p.outside and equal_work.time(p)]
    works = equal_work.one_of_each_work(timed)
    copies = len({point.augment_copies for point in timed}) > 1
    groups = list(grouped(timed, equal_work.time_key).values())
    for points in groups:
        if len(points) == 1 and len(groups) > 1:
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
    points = equal_work.aimed(summary.points)
    works = equal_work.one_of_each_work(points)
    for (_, target), group in grouped(points, lambda p: (equal_work.work(p), p.target)).items():
        assert target
        goal, work_name = target.name, equal_work.work_name(group[0], works)
        if reached := list(filter(equal_work.reached, group)):
            yield sentence(joined(f"Wall time to {goal}", work_name), _QUICKEST.verdict(reached))
            if summary.pricing:
                title = joined(f"Cost to {goal}", work_name, summary.pricing.title)
                yield sentence(title, _CHEAPEST.verdict(reached) + _price_mismatch_caveat(reached))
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
