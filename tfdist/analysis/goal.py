"""Rank ways to train by a deadline or a budget."""

import math
from dataclasses import dataclass
from typing import Protocol

from tfdist.analysis.statistics import Estimate
from tfdist.util.errors import InputError


class Costed(Protocol):
    @property
    def seconds(self) -> Estimate: ...

    @property
    def cost_usd(self) -> Estimate: ...


@dataclass(frozen=True, kw_only=True)
class Goal:
    """A Goal holds the limits. With a budget alone the fastest wins, and otherwise the cheapest."""

    deadline_seconds: float | None = None
    budget_usd: float | None = None

    def __post_init__(self) -> None:
        if self.budget_usd is not None and not 0 < self.budget_usd < math.inf:
            raise InputError(f"--budget cannot be {self.budget_usd:g}.", "Give US dollars.")

    @property
    def aim(self) -> str:
        return "fastest" if self.budget_usd and not self.deadline_seconds else "cheapest"

    def score(self, setup: Costed) -> Estimate:
        return setup.seconds if self.aim == "fastest" else setup.cost_usd

    def excess(self, setup: Costed, at_worst: bool = False) -> float:
        """Return the larger of time over the deadline and cost over the budget. Up to 1 fits."""
        pairs = ((setup.seconds, self.deadline_seconds), (setup.cost_usd, self.budget_usd))
        shares = [((at_worst and use.high) or use.value) / limit for use, limit in pairs if limit]
        return max(shares, default=0.0)

    def rank(self, setup: Costed) -> tuple[float, ...]:
        """Return a key that puts what fits first, from the best, and then the nearest."""
        score = self.score(setup).value
        return max(self.excess(setup), 1), score, setup.seconds.value, setup.cost_usd.value
