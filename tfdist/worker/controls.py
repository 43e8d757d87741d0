"""Control measurements: the step with one of its parts taken out at a time."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdist.data.file_feed import READS_PER_REPLICA
from tfdist.distribute.strategy import Strategy
from tfdist.results.diagnostics import ControlRound
from tfdist.training.step import TrainStep
from tfdist.worker.events import EventWriter

# The controls take turns, so that a drift in the machine's speed reaches them all.
ROUNDS = 4
WINDOW_SECONDS = 0.3
MAX_STEPS = 200
# Batches that are read side by side arrive in bursts, so a window holds whole bursts.
BURST = READS_PER_REPLICA
# Steps this long vary little, and cost much.
SLOW_STEP_SECONDS, SLOW_ROUNDS = 0.5, 2
# More batches than any feed reads ahead.
READ_AHEAD = 10


class Controls:
    """`batches` must go on where training stopped: a disk's cache would hold earlier ones."""

    def __init__(
        self, strategy: Strategy, step: TrainStep, events: EventWriter, batches: Any, cached: Any
    ) -> None:
        self._strategy = strategy
        self._step = step
        self._events = events
        self._batches = batches
        self._cached = cached

    def measure(self, step_seconds: float, stop_asked: Callable[[], bool]) -> None:
        """Send a ControlRound at a time. `step_seconds` must be the same on every worker."""
        steps = min(BURST * math.ceil(WINDOW_SECONDS / step_seconds / BURST), MAX_STEPS)
        with self._events.patience("taking control measurements"):
            alone = self._step.without_all_reduce(self._cached)
            alone(self._cached)  # the first call compiles
            for _ in range(SLOW_ROUNDS if step_seconds > SLOW_STEP_SECONDS else ROUNDS):
                self._events.send(self._round(alone, steps))
                if self._strategy.gather([stop_asked()]).any():
                    return

    def _round(self, alone: Callable[[Any], None], steps: int) -> ControlRound:
        def slowest(work: Callable[[Any], object], batches: Any) -> float:
            return float(self._time(work, batches, steps).mean(axis=1).max())

        # What was read ahead would come for free.
        for _ in range(READ_AHEAD):
            next(self._batches)
            self._events.tick()
        input_alone = slowest(next, self._batches)
        whole = slowest(self._step, self._batches)
        several = self._strategy.replicas > 1
        unreduced = slowest(alone, self._batches) if several else whole
        # The pipeline now reads ahead again, on the cores that the next steps need.
        for _ in range(READ_AHEAD):
            time.sleep(input_alone)
            self._events.tick()
        own = self._time(alone, self._cached, steps)
        # A host runs ahead of its GPUs, so there the time of a single call says nothing.
        longest = own.mean(axis=1).max() if self._strategy.setup.on_gpu else own.max(axis=0).mean()
        return ControlRound(
            steps=steps,
            whole=whole,
            cached=slowest(self._step, self._cached) if several else longest,
            unreduced=unreduced,
            input_alone=input_alone,
            worker_compute=own.mean(axis=1).tolist(),
            slowest_compute=longest,
        )

    def _time(self, work: Callable[[Any], object], batches: Any, steps: int) -> NDArray[np.float64]:
        """The seconds of each call, in a row for each worker."""
        work(batches)  # so that the pipeline and the caches are as they are in mid-run
        self._step.finish()
        self._strategy.barrier()
        moments = []
        for _ in range(steps):
            moments.append(time.perf_counter())
            work(batches)
            self._events.tick()
        self._step.finish()
        return self._strategy.gather(np.diff([*moments, time.perf_counter()]))
