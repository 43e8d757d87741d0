"""Name the best of some points, or say that the intervals do not single one out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tfdist.analysis.point import Point
from tfdist.analysis.ranking import why_undecided
from tfdist.analysis.statistics import Estimate
from tfdist.report.findings.phrases import setup, with_interval
from tfdist.util.wording import counted


@dataclass(frozen=True)
class Contest:
    of: Callable[[Point], Estimate | None]
    show: Callable[[float], str]
    verb: str
    """Goes between a set-up and its value, such as "takes"."""
    best: str
    """Such as "the least"."""
    highest_wins: bool = False
    by_time: bool = True
    """Whether shared cores distort it."""

    def verdict(self, points: Sequence[Point]) -> str:
        entries = [(point, value) for point in points if (value := self.of(point))]
        entries.sort(key=lambda entry: entry[1].value, reverse=self.highest_wins)
        (leader, best), *others = entries
        close = [(point, value) for point, value in others if not self._beats(best, value)]
        amount = with_interval(best, self.show)
        name = partial(setup, rivals=[point for point, _ in entries])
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
