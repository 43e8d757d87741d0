"""Build the phrases and verdicts that several findings share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tfdist.analysis.point import Point
from tfdist.analysis.ranking import why_undecided
from tfdist.analysis.statistics import Estimate
from tfdist.report import numbers
from tfdist.report.series_names import distinct_context, shared_context
from tfdist.util.wording import capitalised, counted, joined


def setup_name(point: Point, rivals: Sequence[Point] = ()) -> str:
    """Name a set-up, as in "mirrored on 4 devices (weak scaling, fp16)".

    What all `rivals` share is left out.
    """
    context = distinct_context(point, shared_context(rivals))
    if context and len({(p.method, p.mode, p.devices, p.nodes) for p in rivals}) == 1 < len(rivals):
        return f"the set-up with {context}"
    nodes = f" across {point.nodes} nodes" if point.nodes > 1 else ""
    mode = f"{point.mode} scaling" if point.devices > 1 else ""
    details = joined(mode, context)
    name = f"{point.method} on {counted(point.devices, 'device')}{nodes}"
    return f"{name} ({details})" if details else name


def with_interval(estimate: Estimate, show: numbers.Show) -> str:
    return numbers.with_interval(estimate, show, "95% interval")


def sentence(scope: str, text: str) -> str:
    """Put `scope` before `text`, which keeps its case because it may start with a name."""
    return f"{capitalised(scope)}: {text}" if scope else text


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
