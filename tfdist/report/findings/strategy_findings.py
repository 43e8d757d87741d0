"""Report which strategy is the fastest at each size, from the ranking that the analysis made."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from tfdist.analysis.point import Point
from tfdist.analysis.ranking import lead_percent, variables_caveat
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.findings.criteria import SPEED
from tfdist.report.findings.phrases import sentence
from tfdist.report.series_names import method_name, scope, sizes
from tfdist.util.grouping import grouped
from tfdist.util.wording import listed

Rivals = Sequence[Point]

_TOO_CLOSE = "are too close to call"
_APART = "Where cores, hardware or compilation differed, a gap is not the strategy's alone."


def fastest_strategy(summary: Summary) -> Iterator[str]:
    measured = [point for point in summary.points if point.images_per_second and not point.outside]
    measured = [point for point in measured if point.comparison or not point.reduces_nothing]
    compared = [point for point in measured if point.comparison]
    apart = False
    for title, points in grouped(compared, scope).items():
        by_size = sorted(points, key=lambda point: (point.devices, point.nodes))
        rankings = grouped(by_size, lambda point: (point.strategy_key, point.devices, point.nodes))
        ran = Counter((p.devices, p.nodes) for p in measured if scope(p) == title)
        outcomes = grouped(rankings.values(), partial(_outcome, ran=ran))
        clauses = [_clause(*outcome, group) for outcome, group in outcomes.items()]
        parts = [f"at {clauses[0]}", *(f"At {clause}" for clause in clauses[1:])]
        apart |= not all(_includes_all(rivals, ran) for rivals in rankings.values())
        yield sentence(title, " ".join(parts))
    unranked = list(_unranked(measured))
    yield from unranked
    if apart or unranked:
        yield _APART


def _unranked(measured: Sequence[Point]) -> Iterator[str]:
    """Name each mode and context in which several strategies ran, and none was ranked."""
    for title, points in grouped(measured, scope).items():
        sending = (point for point in points if not point.reduces_nothing)
        by_size = grouped(sending, lambda point: (point.devices, point.nodes)).values()
        several = [alike[0] for alike in by_size if len(alike) > 1]
        if several and not any(point.comparison for point in points):
            yield sentence(
                title, f"at {sizes(several)}, the strategies did not run on equal terms."
            )


def _includes_all(rivals: Rivals, ran: Counter[tuple[int, int]]) -> bool:
    return len(rivals) >= ran[rivals[0].devices, rivals[0].nodes]


def _outcome(rivals: Rivals, ran: Counter[tuple[int, int]]) -> tuple[str, str]:
    """Return the verdict, without its size or margin, and its caveats."""
    contenders = [point for point in rivals if point.fastest is not False]
    speeds = [point.images_per_second for point in contenders]
    if len(contenders) == 1:
        verdict = f"{method_name(contenders)} is the fastest"
    elif any(speed and speed.low is None for speed in speeds):
        verdict = f"{method_name(SPEED.rank(rivals).points[:1])} leads in these runs"
    else:
        names = listed(method_name([point]) for point in contenders)
        if len(contenders) == len(rivals) > 2 and _includes_all(rivals, ran):
            names = f"the {len(rivals)} strategies"
        lead = " lead, but" if len(contenders) < len(rivals) else ""
        return f"{names}{lead} {_TOO_CLOSE}", variables_caveat(rivals)
    return verdict, variables_caveat(rivals)


def _clause(verdict: str, caveat: str, rankings: Sequence[Rivals]) -> str:
    if not verdict.endswith(_TOO_CLOSE):
        span = numbers.span(list(map(_lead, rankings)), lead_percent)
        verdict += f", about {span} ahead of the next"
    return f"{sizes(rivals[0] for rivals in rankings)}, {verdict}.{caveat}"


def _lead(rivals: Rivals) -> float:
    *_, second, first = sorted(p.images_per_second.value for p in rivals if p.images_per_second)
    return first / second - 1
