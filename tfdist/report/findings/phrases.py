"""Build the phrases that several findings share."""

from tfdist.analysis.statistics import Estimate
from tfdist.report import numbers
from tfdist.util.wording import capitalised


def with_interval(estimate: Estimate, show: numbers.Show) -> str:
    return numbers.with_interval(estimate, show, "95% interval")


def sentence(scope: str, text: str) -> str:
    """Put `scope` before `text`, which keeps its case because it may start with a name."""
    return f"{capitalised(scope)}: {text}" if scope else text


def and_cost(usd: float | None, with_startup: bool) -> str:
    """Word the cost that follows a time in training steps. Whole machines are billed for more."""
    if usd is None:
        return ""
    return f" and cost {numbers.dollars(usd)}" + ", with the start-up" * with_startup
