"""Score a model on the test set, in the same way under every framework."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tfdist.worker import timing
from tfdist.worker.peers import Peers


class Validator(Protocol):
    """A Validator scores the model on the test set."""

    @property
    def measures(self) -> Sequence[str]:
        """Name the measures: "loss", and then "top1" and "top5" where they apply."""

    def __call__(self, look: Callable[[], None]) -> tuple[dict[str, float], int]:
        """Return the sum of each measure and the number of examples, over all workers.

        Every worker calls `look` at the same steps, a few seconds apart.
        """


def score_names(classes: int) -> tuple[str, ...]:
    """Name a classifier's scores. Among five classes, any answer is within the top five."""
    return ("top1", "top5") if classes > 5 else ("top1",)


class PacedSums:
    """This adds up all workers' scores, a few seconds' worth of batches at a time.

    `score` takes a number of batches, and returns this worker's sums over them.
    """

    def __init__(self, peers: Peers, score: Callable[[int], Sequence[float]]) -> None:
        self._peers = peers
        self._score = score
        self._between_looks = 1

    def __call__(self, steps: int, look: Callable[[], None]) -> Any:
        totals: Any = 0.0
        while steps:
            now, start = min(steps, self._between_looks), time.perf_counter()
            sums = self._score(now)
            table = self._peers.gather([time.perf_counter() - start, *sums])
            totals = totals + table[:, 1:].sum(axis=0)
            self._between_looks = math.ceil(timing.LOOK_SECONDS * now / table[:, 0].max())
            if steps := steps - now:
                look()
        return totals
