"""Rank the strategies at each size, as far as their intervals allow."""

from collections.abc import Hashable, Iterable, Sequence

from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.util.grouping import grouped
from tfdist.util.wording import listed


def with_ranking(points: Sequence[Point]) -> list[Point]:
    """Set `fastest` and `comparison` wherever points differ only in their method."""
    ranked = list(points)
    speeds = {i: p.images_per_second for i, p in enumerate(points) if p.images_per_second}
    for rivals in rival_groups(points):
        rivals.sort(key=lambda index: -speeds[index].value)
        leader = speeds[rivals[0]]
        beaten = {index for index in rivals if leader.surely_above(speeds[index])}
        contenders = [index for index in sorted(rivals) if index not in beaten]
        won = len(contenders) == 1
        if won:
            lead = leader.value / speeds[rivals[1]].value - 1
            verdict = (
                f"{points[rivals[0]].method} is the fastest of {len(rivals)}, "
                f"{lead_percent(lead)} ahead of {points[rivals[1]].method}."
            )
            if any(points[index].shared_cores for index in rivals):
                verdict += " Cores were shared, so this ranks overhead only."
        else:
            why = why_undecided(speeds[index] for index in contenders)
            *others, last = (points[index].method for index in contenders)
            verdict = f"{', '.join(others)} and {last} cannot be told apart, since {why}."
        verdict += variables_caveat([points[index] for index in rivals])
        for index in rivals:
            fastest = False if index in beaten else (won or None)
            ranked[index] = points[index].but(fastest=fastest, comparison=verdict)
    return ranked


def rival_groups(points: Sequence[Point]) -> list[list[int]]:
    """Return the places in `points` of each group of two or more strategies that are ranked."""

    def what_differs(index: int) -> Hashable:
        spec = points[index].spec
        # Without an all-reduce, a framework's strategies run one step, and only noise differs.
        return spec.framework if spec and points[index].reduces_nothing else index

    timed = [index for index, point in enumerate(points) if point.images_per_second]
    groups = grouped(timed, lambda i: (points[i].strategy_key, points[i].devices, points[i].nodes))
    distinct = ([same[0] for same in grouped(g, what_differs).values()] for g in groups.values())
    return [rivals for rivals in distinct if len(rivals) > 1]


def variables_caveat(rivals: Sequence[Point]) -> str:
    """Return a sentence that names the environment variables in which `rivals` differ, or "".

    A variable may be part of a method or an oversight, so it does not prevent a ranking.
    """
    switches = [point.environment.switches for point in rivals if point.environment]
    names = {name for variables in switches for name in variables}
    unequal = sorted(name for name in names if len({one.get(name) for one in switches}) > 1)
    return f" They ran with different {listed(unequal)}." if unequal else ""


def why_undecided(estimates: Iterable[Estimate | None]) -> str:
    """Return a clause that says why `estimates` cannot be told apart."""
    if any(estimate and estimate.low is None for estimate in estimates):
        return "one repeat gives no interval"
    return "their intervals overlap"


def lead_percent(fraction: float) -> str:
    """Format a lead with enough digits that a small one never reads as 0%."""
    return f"{fraction:,.0%}" if fraction >= 0.1 else f"{fraction * 100:.2g}%"
