"""Time all-reduces of growing size, in place of training, in any framework."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdist.results.diagnostics import Reduction
from tfdist.results.record import Closing, Effective
from tfdist.spec.anatomy import FLOAT_BYTES
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.spec.options.extra_measurements import SMALLEST_MESSAGE_BYTES
from tfdist.worker.events import RunFailedError
from tfdist.worker.loop import P, Task
from tfdist.worker.resource_usage import Sampler
from tfdist.worker.run_context import RunContext
from tfdist.worker.self_checks import check_replica_count

SIZE_FACTOR = 4
ROUNDS = 5
ROUND_SECONDS = 0.1
MAX_CALLS = 200
# A size that takes this long in all gets fewer rounds.
SIZE_SECONDS = 3.0
# This is a prime, so that a chunk that lands at the wrong offset shows.
PERIOD = 251
_EXACT_IN_FP16 = 2048

Shape = tuple[int, ...]


def message_sizes(largest: int) -> list[int]:
    sizes = [SMALLEST_MESSAGE_BYTES]
    while sizes[-1] < largest:
        sizes.append(min(sizes[-1] * SIZE_FACTOR, largest))
    return sizes


def pattern(replica: int) -> NDArray[np.float32]:
    """Return what a replica sends, over and over: ones and twos, whose sums are exact."""
    return (1 + (np.arange(PERIOD) >> replica % 8 & 1)).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """An Exchange is one all-reduce, ready to run again and again."""

    run: Callable[[], Any]
    fetch: Callable[[Any], Iterable[NDArray[Any]]]
    """This takes what `run` returned, and gives every local replica's copy of every sum."""
    wait: Callable[[Any], None]
    """This takes the same, and waits for the devices. On a GPU, `run` returns before they end."""


class AllReduceTask(Task[P]):
    @abstractmethod
    def gradient_shapes(self) -> list[Shape]: ...

    @abstractmethod
    def prepare(self, shapes: Sequence[Shape]) -> Exchange:
        """Fill tensors like these with each replica's `pattern`, to be sent as gradients are."""

    @abstractmethod
    def effective(self) -> Effective:
        """Say how the last Exchange ran."""

    @abstractmethod
    def peaks(self) -> Closing: ...

    def run(self, context: RunContext, sampler: Sampler) -> None:
        job, peers, events = self.job, self.peers, self.events
        assert job.spec.allreduce_bytes
        with events.patience("timing all-reduces"):
            check_replica_count(peers, job.layout.devices)
            if (table := peers.gather([job.spec.allreduce_bytes])).min() != table.max():
                fix = "Start the same command on every node."
                raise RunFailedError("workers_differ", "workers differ in --max-size.", fix)
            for size in message_sizes(job.spec.allreduce_bytes):
                self._measure([(size // FLOAT_BYTES,)], context, gradients=False)
            self._measure(self.gradient_shapes(), context, gradients=True)
            events.send(self.effective())
            events.send(sampler.gathered(peers))
            events.send(self.peaks())

    def _measure(self, shapes: Sequence[Shape], context: RunContext, *, gradients: bool) -> None:
        size = FLOAT_BYTES * sum(map(math.prod, shapes))
        try:
            exchange = self.prepare(shapes)
            self._check(exchange.fetch(exchange.run()), size)
            first = self._time(exchange, 1)
            calls = min(math.ceil(ROUND_SECONDS / first), MAX_CALLS)
            rounds = min(int(SIZE_SECONDS / (first * calls)), ROUNDS)
            seconds = [self._time(exchange, calls) for _ in range(rounds)]
        except Exception as error:
            kind = LOOPS[self.job.loop].failure_kind(error)
            if kind != "out_of_memory" and not isinstance(error, MemoryError):
                raise
            cause = f"an all-reduce of {size:,} bytes does not fit in memory."
            fix = "Use a smaller --model." if gradients else "Use a smaller --max-size."
            raise RunFailedError("out_of_memory", cause, fix) from None
        self.events.send(
            Reduction(
                size_bytes=size,
                tensors=len(shapes),
                gradients=gradients,
                seconds=seconds or [first],
            )
        )
        if self.peers.gather([context.stop_asked]).any():
            cause = "a worker was told to stop (SIGTERM)."
            raise RunFailedError("preempted", cause, "The same command starts the run again.")

    def _check(self, sums: Iterable[NDArray[Any]], size: int) -> None:
        peers = self.peers
        total = np.sum([pattern(replica) for replica in range(peers.replicas)], axis=0)
        rounded = self.job.spec.compression == "fp16" and total.max() > _EXACT_IN_FP16
        slack = 0.01 * total.max() * rounded
        own = sum(np.count_nonzero(~(abs(s - np.resize(total, s.shape)) <= slack)) for s in sums)
        if (wrong := int(peers.gather([float(own)]).sum())) and peers.computes:
            raise RunFailedError(
                "replicas_disagree",
                f"an all-reduce of {size:,} bytes gave {wrong:,} wrong sums.",
                "Try another --strategy, and check the devices and their links.",
            )

    def _time(self, exchange: Exchange, calls: int) -> float:
        """Return the seconds per call, on the slowest worker."""
        self.peers.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            totals = exchange.run()
            self.events.tick()
        exchange.wait(totals)
        return float(self.peers.gather([time.perf_counter() - start]).max()) / calls
