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

TOPICS: dict[str, Callable[[Summary], Iterable[str]]] = {
    "Replaced by tfdist": coverage.substituted,
    "Fastest strategy": strategy_findings.fastest_strategy,
    "Repeats": standing_findings.standing,
    "Scaling": scaling_findings.efficiency,
    "Throughput": coverage.lone_throughput,
    "Fastest set-up": setup_findings.fastest,
    "Cheapest set-up": setup_findings.cheapest,
    "Not compared": setup_findings.unequal_work,
    "Accuracy": setup_findings.best_accuracy,
    "Target accuracy": setup_findings.to_target,
    "Outside tables": scaling_findings.outside,
    "Not measured": coverage.not_measured,
    "Reliability": coverage.reliability,
}
_WITHOUT_RIVALS = {"Fastest set-up": "Time", "Cheapest set-up": "Cost"}


def findings(summary: Summary) -> dict[str, list[str]]:
    """Return the sentences of each topic that has any."""
    found = {
        topic: sentences for topic, find in TOPICS.items() if (sentences := list(find(summary)))
    }
    names = dict(_WITHOUT_RIVALS) if "Throughput" in found else {}
    if any(point.target and not point.target_accuracy for point in summary.points):
        names["Target accuracy"] = "Target"
    return {names.get(topic, topic): sentences for topic, sentences in found.items()}
