"""Report where scaling efficiency falls under 80%."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report.findings.phrases import sentence
from tfdist.report.series_names import method_name, scope, sizes
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, listed

MIN_EFFICIENCY = 0.8
_ROUNDING = 1e-9
"""This margin keeps exactly 80%, as a table gives it, from counting as under 80%."""
_FALLS = "falls under 80%"


class _Outcome(NamedTuple):
    """An _Outcome says what happens to one series' efficiency, where, and at which point."""

    what: str
    where: str
    point: Point


def efficiency(summary: Summary) -> Iterator[str]:
    measured = [point for point in summary.points if point.efficiency and not point.outside]
    for title, points in grouped(measured, scope).items():
        all_series = grouped(points, lambda point: point.series).values()
        outcomes = list(filter(None, map(_outcome, all_series)))
        if not outcomes:
            continue
        outcomes.sort(key=lambda outcome: (outcome.what != _FALLS, outcome.point.devices))
        clauses = [
            f"{what} {_places(group)}."
            for what, group in grouped(outcomes, lambda outcome: outcome.what).items()
        ]
        yield sentence(title, f"efficiency {' It '.join(clauses)}")


def outside(summary: Summary) -> Iterator[str]:
    points = [point for point in summary.points if point.outside]
    if not points:
        return
    all_series = grouped(points, lambda point: point.series)
    scaled = [[point for point in series if point.efficiency] for series in all_series.values()]
    scaled = [series for series in scaled if series]
    under = [next((p for p in series if _under(p, "value")), None) for series in scaled]
    fallen = sorted(filter(None, under), key=lambda p: (p.devices, _efficiency(p).value))
    subject = counted(len(all_series), "series comes", "series come")
    text = (
        f"{subject} from outside tables. "
        "Such figures were not measured here, and are not ranked against any others."
    )
    if fallen:
        names = listed(f"{p.series} at {sizes([p])} ({_amount(p)})" for p in fallen)
        text += f" As given, efficiency falls under 80% in {len(fallen):,} series: {names}."
    elif scaled:
        lowest = min((p for series in scaled for p in series), key=lambda p: _efficiency(p).value)
        text += f" As given, efficiency never falls under 80%: the lowest is {_percent(lowest)}."
    yield text


def _outcome(series: Sequence[Point]) -> _Outcome | None:
    baseline, *larger = series
    judged = [point for point in larger if not point.shared_cores]
    if baseline.shared_cores or not judged:
        return None
    doubtful = next((point for point in judged if _under(point, "low")), None)
    if doubtful is None:
        return _Outcome("stays at 80% or more", f"up to {sizes(judged[-1:])}", judged[-1])
    under = next((point for point in judged if _under(point, "high")), None)
    if under is None:
        return _Outcome("may be under 80%", f"at {sizes([doubtful])}", doubtful)
    earlier = "" if under is doubtful else f" (perhaps at {doubtful.devices:,})"
    return _Outcome(_FALLS, f"at {sizes([under])}{earlier}", under)


def _places(outcomes: Sequence[_Outcome]) -> str:
    return "; ".join(
        f"{where} for {listed(f'{method_name([o.point])} ({_amount(o.point)})' for o in group)}"
        for where, group in grouped(outcomes, lambda outcome: outcome.where).items()
    )


def _efficiency(point: Point) -> Estimate:
    assert point.efficiency
    return point.efficiency


def _under(point: Point, end: Literal["low", "value", "high"]) -> bool:
    """Return whether this end of the efficiency, or its value if it has none, is under 80%."""
    estimate = _efficiency(point)
    return (getattr(estimate, end) or estimate.value) < MIN_EFFICIENCY - _ROUNDING


def _amount(point: Point) -> str:
    baseline = point.baseline_devices or 1
    return _percent(point) + f" relative to {counted(baseline, 'device')}" * (baseline > 1)


def _percent(point: Point) -> str:
    value = _efficiency(point).value
    # 79.8% must not read "under 80% (80%)".
    return f"{min(value, 0.799):.1%}" if value > 0.79 and _under(point, "value") else f"{value:.0%}"
