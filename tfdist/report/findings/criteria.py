"""Rank set-ups by one quantity, and say whether the intervals single one out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfdist.analysis import equal_work
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.report import numbers
from tfdist.report.findings.phrases import with_interval
from tfdist.report.series_names import setup_name
from tfdist.util.grouping import grouped


class Ranking(NamedTuple):
    points: list[Point]
    """These come best first. One set-up that ran under several names is here once."""
    values: list[Estimate]
    close: list[int]
    """These are the places of those that the leader does not surely beat."""

    @property
    def has_intervals(self) -> bool:
        return all(self.values[place].low is not None for place in (0, *self.close))

    def others_close(self) -> str:
        """Return a clause on those besides the runner-up that are too close to call, or ""."""
        leader, others = self.points[0], self.close[1:]
        if len(others) == 1:
            return f", and so is {setup_name(self.points[others[0]], [leader])}"
        return f", and so are {len(others):,} others" * bool(others)


@dataclass(frozen=True)
class Criterion:
    """A Criterion ranks set-ups by one quantity, and words the result."""

    of: Callable[[Point], Estimate | None]
    show: numbers.Show
    verb: str = ""
    """This goes between a set-up and its value, as "takes" does."""
    best: str = ""
    """This describes the winning value, as "the least" does."""
    highest_wins: bool = False

    def rank(self, points: Sequence[Point]) -> Ranking:
        entries = [(point, value) for point in points if (value := self.of(point))]
        entries.sort(key=lambda entry: entry[1].value, reverse=self.highest_wins)
        alike = grouped(entries, lambda entry: equal_work.training_key(entry[0])).values()
        values = [same[0][1] for same in alike]
        close = [n for n, value in enumerate(values) if n and not self._beats(values[0], value)]
        return Ranking([same[0][0] for same in alike], values, close)

    def verdict(self, points: Sequence[Point]) -> str:
        """Name the best of `points`. Without intervals, say only what happened in these runs."""
        ranked, values, close = ranking = self.rank(points)
        names = [setup_name(point, ranked) for point in ranked[: 1 + max([1, *close[:1]])]]
        show = self.show
        if isinstance(show, numbers.Duration):
            show = show.in_unit_of(values[0].value)
        amount = with_interval(values[0], show)
        if len(ranked) == 1:
            return f"{names[0]} {self.verb} {amount}."
        if close and ranking.has_intervals:
            return (
                f"{names[0]} {self.verb} {amount}, but {names[close[0]]} is too close to call, "
                f"at {show(values[close[0]].value)}{ranking.others_close()}."
            )
        among = "in these runs" if close else f"of {len(ranked):,} set-ups"
        return (
            f"{names[0]} {self.verb} {self.best} {among}, {amount}. "
            f"Next is {names[1]}, at {show(values[1].value)}."
        )

    def _beats(self, one: Estimate, other: Estimate) -> bool:
        return one.surely_above(other) if self.highest_wins else other.surely_above(one)


SPEED = Criterion(lambda point: point.images_per_second, numbers.significant, highest_wins=True)
TIME = Criterion(equal_work.time, numbers.duration, "takes", "the least time")
COST = Criterion(equal_work.cost, numbers.dollars, "costs", "the least")
DEVICE_HOURS = Criterion(equal_work.gpu_hours, numbers.significant, "uses", "the fewest")
ACCURACY = Criterion(
    lambda point: point.best_val_accuracy, numbers.accuracy, "reaches", "the most", True
)
TIME_TO_TARGET = Criterion(equal_work.time_to_target, numbers.duration, "takes", "the least time")
COST_TO_TARGET = Criterion(equal_work.cost_to_target, numbers.dollars, "costs", "the least")
