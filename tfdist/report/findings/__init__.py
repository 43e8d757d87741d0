"""This package words what the results show, and claims no more than the intervals allow."""

from collections.abc import Callable, Iterable

from tfdist.analysis.summary import Summary
from tfdist.report.findings import (
    coverage,
    scaling_findings,
    setup_findings,
    standing_findings,
    strategy_findings,
)
from tfdist.report.findings.opening import answer

ANSWER = "Answer"
TOPICS: dict[str, Callable[[Summary], Iterable[str]]] = {
    "Replaced by tfdist": coverage.substituted,
    "Fastest strategy": strategy_findings.fastest_strategy,
    "Repeats": standing_findings.standing,
    "Scaling": scaling_findings.efficiency,
    "Fastest set-up": setup_findings.fastest,
    "Cheapest set-up": setup_findings.cheapest,
    "Accuracy": setup_findings.best_accuracy,
    "Diverged": setup_findings.diverged,
    "Target accuracy": setup_findings.to_target,
    "Outside tables": scaling_findings.outside,
    "Before you decide": coverage.reliability,
}


def findings(summary: Summary) -> dict[str, list[str]]:
    """Return the answer, and then the sentences of each topic that has any others to add."""
    opening = answer(summary)
    found = {ANSWER: opening} | {
        topic: [sentence for sentence in find(summary) if sentence not in opening]
        for topic, find in TOPICS.items()
    }
    on_a_metric = any(point.target and not point.target_accuracy for point in summary.points)
    names = {"Target accuracy": "Target"} if on_a_metric else {}
    return {names.get(topic, topic): said for topic, said in found.items() if said}
