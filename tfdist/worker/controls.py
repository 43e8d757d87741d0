"""Take control measurements, which time the step with one of its parts left out at a time."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tfdist.results.diagnostics import ControlRound
from tfdist.util.cores import allowed_cpus
from tfdist.worker.events import EventWriter
from tfdist.worker.peers import Peers

# The controls take turns, so that a drift in the machine's speed reaches them all.
ROUNDS = 4
WINDOW_SECONDS = 0.3
MAX_STEPS = 200
# Steps this long vary little, and cost much.
SLOW_STEP_SECONDS, SLOW_ROUNDS = 0.5, 2
# This is more batches than any feed reads ahead.
READ_AHEAD = 10


class DivisibleStep(Protocol):
    """This is a step that can run on any batches, with or without its all-reduce."""

    def __call__(self, batches: Any) -> None: ...

    def finish(self) -> object: ...

    def without_all_reduce(self, batches: Any) -> Callable[[Any], None]: ...


class Controls:
    """This times the parts of `step`, on real `batches` and on one `cached` batch that repeats.

    `batches` must go on where training stopped, since a disk's cache would hold earlier ones.
    Batches that are read side by side arrive `burst` at a time, so a window holds whole bursts.
    A step that `may_read_back` could be waiting for its GPUs before it returns.
    """

    def __init__(
        self,
        peers: Peers,
        step: DivisibleStep,
        events: EventWriter,
        batches: Any,
        cached: Any,
        *,
        burst: int,
        on_gpu: bool,
        may_read_back: bool = False,
    ) -> None:
        self._peers = peers
        self._step = step
        self._events = events
        self._batches = batches
        self._cached = cached
        self._burst = burst
        self._on_gpu = on_gpu
        self._launchers = min(peers.local_replicas, len(allowed_cpus())) if may_read_back else 1

    def measure(self, step_seconds: float, stop_asked: Callable[[], bool]) -> None:
        """Send a ControlRound at a time. `step_seconds` must be the same on every worker."""
        bursts = math.ceil(WINDOW_SECONDS / step_seconds / self._burst)
        steps = min(self._burst * bursts, MAX_STEPS)
        with self._events.patience("taking control measurements"):
            alone = self._step.without_all_reduce(self._cached)
            alone(self._cached)  # The first call compiles.
            for _ in range(SLOW_ROUNDS if step_seconds > SLOW_STEP_SECONDS else ROUNDS):
                self._events.send(self._round(alone, steps))
                if self._peers.gather([stop_asked()]).any():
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
        several = self._peers.replicas + self._peers.servers > 1
        unreduced = slowest(alone, self._batches) if several else whole
        # The pipeline now reads ahead again, on the cores that the next steps need.
        for _ in range(READ_AHEAD):
            time.sleep(input_alone)
            self._events.tick()
        compute = self._time(alone, self._cached, steps)
        # A host runs ahead of its GPUs, so there the time of a single call says nothing.
        longest = compute.mean(axis=1).max() if self._on_gpu else compute.max(axis=0).mean()
        launch, backlog = self._time_launches(alone, steps) if self._on_gpu else (None, None)
        return ControlRound(
            steps=steps,
            whole=whole,
            cached=slowest(self._step, self._cached) if several else longest,
            unreduced=unreduced,
            input_alone=input_alone,
            worker_compute=compute.mean(axis=1).tolist(),
            slowest_compute=longest,
            launch=launch,
            backlog=backlog,
        )

    def _time_launches(self, alone: Callable[[Any], None], steps: int) -> tuple[float, float]:
        """Return the median worker's seconds to launch a step on idle GPUs, and to wait for it.

        The all-reduce is left out, since its call returns only when the GPUs have reached it.
        """
        times = []
        for _ in range(steps):
            start, cpu_start = time.perf_counter(), time.process_time()
            alone(self._cached)
            returned, cpu_seconds = time.perf_counter(), time.process_time() - cpu_start
            self._step.finish()
            finished = time.perf_counter()
            self._step.finish()  # With nothing to wait for, this shows what asking costs.
            whole = finished - start - (time.perf_counter() - finished)
            # A step that reads a value back from a GPU sleeps meanwhile, which is not launching.
            # Its replicas may launch side by side, so this is the least that they can have taken.
            launch = min(returned - start, cpu_seconds / self._launchers)
            times.append([launch, max(0.0, whole - launch)])
            self._events.tick()
        launches, backlogs = self._peers.gather(np.median(times, axis=0)).T.tolist()
        return statistics.median_low(launches), statistics.median_low(backlogs)

    def _time(self, work: Callable[[Any], object], batches: Any, steps: int) -> NDArray[np.float64]:
        """Return the seconds of each call, in a row for each worker."""
        work(batches)  # This leaves the pipeline and the caches as they are in mid-run.
        self._step.finish()
        self._peers.barrier()
        moments = []
        for _ in range(steps):
            moments.append(time.perf_counter())
            work(batches)
            self._events.tick()
        self._step.finish()
        return self._peers.gather(np.diff([*moments, time.perf_counter()]))
