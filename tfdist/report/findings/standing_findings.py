"""Say what a study with --repeats auto has decided, found equal and left open."""

from collections.abc import Iterator
from typing import Any

from tfdist.analysis.point import Point
from tfdist.analysis.ranking import lead_percent
from tfdist.analysis.summary import Summary
from tfdist.analysis.verdicts import Standing, Verdict
from tfdist.report.series_names import places, scope, sizes
from tfdist.util.wording import counted, listed


def standing(summary: Summary) -> list[str]:
    return list(_lines(summary.standing)) if summary.standing else []


def _lines(standing: Standing) -> Iterator[str]:
    tolerance = f"{standing.tolerance * 100:g}%"
    titles = {"decided": "Decided", "equal": f"Equal within {tolerance}", "open": "Still open"}
    for kind, title in titles.items():
        yield from (f"{title}. {_words(one)}" for one in standing.verdicts if one.kind == kind)
    if standing.wide:
        widest = max(map(_margin, standing.wide))
        most = f" The widest is ±{lead_percent(widest)}." if widest else ""
        yield f"Still wider than ±{tolerance}: {places(standing.wide)}.{most}"
    elif standing.points:
        counts = sorted({point.repeats for point in standing.points})
        span = f"{counts[0]} to " * (len(counts) > 1) + counted(counts[-1], "repeat")
        yield f"Every speed is known to ±{tolerance}, after {span}."
    if standing.wide or any(one.kind == "open" for one in standing.verdicts):
        yield "To go on, run it again with a higher limit, a wider --tolerance or more --seconds."


def standing_json(standing: Standing) -> dict[str, Any]:
    def named(point: Point) -> dict[str, Any]:
        return {"series": point.series, "devices": point.devices, "nodes": point.nodes}

    verdicts = [
        {
            "verdict": one.kind,
            "contenders": list(map(named, one.contenders)),
            "beaten": list(map(named, one.beaten)),
        }
        for one in standing.verdicts
    ]
    wide = list(map(named, standing.wide))
    return {"tolerance": standing.tolerance, "verdicts": verdicts, "wider_than_tolerance": wide}


def _words(verdict: Verdict) -> str:
    leader = verdict.contenders[0]
    where = f"{scope(leader)} at {sizes([leader])}"
    if verdict.kind != "decided":
        behind = f", ahead of {listed(p.method for p in verdict.beaten)}" if verdict.beaten else ""
        return f"{where}: {listed(p.method for p in verdict.contenders)}{behind}."
    second = verdict.beaten[0]
    lead = lead_percent(_step(second) / _step(leader) - 1)
    return f"{where}: {leader.method} is the fastest, {lead} ahead of {second.method}."


def _step(point: Point) -> float:
    assert point.step_sample
    return point.step_sample.mean


def _margin(point: Point) -> float:
    speed = point.images_per_second
    return speed.high / speed.value - 1 if speed and speed.high else 0.0
