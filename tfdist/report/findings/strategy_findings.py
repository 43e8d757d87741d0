"""Report which strategy is the fastest at each size, from the ranking that the analysis made."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from tfdist.analysis.point import Point
from tfdist.analysis.ranking import lead_percent, variables_caveat, why_undecided
from tfdist.analysis.summary import Summary
from tfdist.report.findings.phrases import sentence
from tfdist.report.series_names import scope, sizes
from tfdist.util.grouping import grouped
from tfdist.util.wording import listed

Rivals = Sequence[Point]

_APART = "Strategies that differed in cores, hardware or compilation are not ranked together."


def fastest_strategy(summary: Summary) -> Iterator[str]:
    measured = [point for point in summary.points if point.images_per_second and not point.outside]
    measured = [point for point in measured if point.comparison or not point.reduces_nothing]
    compared = [point for point in measured if point.comparison]
    for title, points in grouped(compared, scope).items():
        by_size = sorted(points, key=lambda point: (point.devices, point.nodes))
        rankings = grouped(by_size, lambda point: (point.strategy_key, point.devices, point.nodes))
        ran = Counter((p.devices, p.nodes) for p in measured if scope(p) == title)
        outcomes = grouped(rankings.values(), partial(_outcome, ran=ran))
        clauses = [_clause(*outcome, group) for outcome, group in outcomes.items()]
        parts = [f"at {clauses[0]}", *(f"At {clause}" for clause in clauses[1:])]
        if not all(_includes_all(rivals, ran) for rivals in rankings.values()):
            parts.append(_APART)
        yield sentence(title, " ".join(parts))
    yield from unranked(summary)


def unranked(summary: Summary) -> Iterator[str]:
    """Explain a mode and context in which several strategies ran, and none was ranked."""
    measured = [point for point in summary.points if point.images_per_second and not point.outside]
    for title, points in grouped(measured, scope).items():
        sending = (point for point in points if not point.reduces_nothing)
        by_size = grouped(sending, lambda point: (point.devices, point.nodes)).values()
        several = [alike[0] for alike in by_size if len(alike) > 1]
        if several and not any(point.comparison for point in points):
            yield sentence(title, f"at {sizes(several)}, there is no verdict. {_APART}")


def _includes_all(rivals: Rivals, ran: Counter[tuple[int, int]]) -> bool:
    return len(rivals) >= ran[rivals[0].devices, rivals[0].nodes]


def _outcome(rivals: Rivals, ran: Counter[tuple[int, int]]) -> tuple[str, str]:
    """Return the verdict, without its size or margin, and its caveats."""
    contenders = [point for point in rivals if point.fastest is not False]
    if len(contenders) == 1:
        verdict = f"{contenders[0].method} is the fastest"
    else:
        why = why_undecided([point.images_per_second for point in contenders])
        names = listed(point.method for point in contenders)
        if len(contenders) == len(rivals) > 2 and _includes_all(rivals, ran):
            names = f"the {len(rivals)} strategies"
        lead = " lead, but" if len(contenders) < len(rivals) else ""
        verdict = f"{names}{lead} cannot be told apart, since {why}"
    shared = any(point.shared_cores for point in rivals)
    caveat = " Cores were shared, so this ranks overhead only." * shared
    return verdict, caveat + variables_caveat(rivals)


def _clause(verdict: str, caveat: str, rankings: Sequence[Rivals]) -> str:
    if any(point.fastest for point in rankings[0]):
        leads = sorted(map(_lead, rankings))
        span = " to ".join(dict.fromkeys(map(lead_percent, (leads[0], leads[-1]))))
        verdict += f", about {span} ahead of the next"
    return f"{sizes(rivals[0] for rivals in rankings)}, {verdict}.{caveat}"


def _lead(rivals: Rivals) -> float:
    *_, second, first = sorted(p.images_per_second.value for p in rivals if p.images_per_second)
    return first / second - 1
