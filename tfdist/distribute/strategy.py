"""The small protocol through which the trainer sees every strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.results.record import Collective
from tfdist.spec.run_spec import RunSpec

HOST = "/device:CPU:0"

# One tensor per local replica, in whatever wrapper the strategy uses.
PerReplica = Any


@dataclass(frozen=True, kw_only=True)
class StrategySetup:
    """What a strategy is built from."""

    variant: str
    spec: RunSpec
    devices: tuple[str, ...]
    """This worker's devices, one per local replica."""
    overlap: bool = False
    """Whether gradients appear one by one, so that sending the early ones can pay."""
    supervised: bool = False
    """Whether another process ends this one if the group hangs."""

    @property
    def on_gpu(self) -> bool:
        return "GPU" in self.devices[0]


class Strategy(ABC):
    """Synchronous data parallelism over `workers` processes with equal numbers of replicas.

    Every worker must call the collective methods (`all_reduce`, `broadcast`, `gather`, `share`,
    `barrier` and `close`) in the same order.
    """

    rank: int
    workers: int

    def __init__(self, setup: StrategySetup) -> None:
        self.setup = setup

    @property
    def replicas(self) -> int:
        return self.workers * len(self.setup.devices)

    @property
    def replica_ids(self) -> range:
        """The global numbers of this worker's replicas."""
        local = len(self.setup.devices)
        return range(self.rank * local, (self.rank + 1) * local)

    @abstractmethod
    def scope(self) -> AbstractContextManager[Any]:
        """Variables made here get one copy per replica."""

    @abstractmethod
    def distribute(self, dataset: tf.data.Dataset) -> Any:
        """Deal an endless dataset's elements to the local replicas in turn, on their devices."""

    @abstractmethod
    def run(self, function: Callable[..., Any], *arguments: PerReplica) -> PerReplica:
        """Call `function` once per local replica."""

    @abstractmethod
    def local(self, value: PerReplica) -> tuple[Any, ...]:
        """The parts of a per-replica value or variable, one per local replica."""

    @abstractmethod
    def all_reduce(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        """Sum each tensor over all replicas. Call it outside `run` and outside XLA."""

    @abstractmethod
    def broadcast(self, variables: Sequence[tf.Variable]) -> None:
        """Give every replica the first replica's values."""

    @abstractmethod
    def gather(self, values: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
        """Every worker's `values` exactly, as one row per worker. This runs on the hosts."""

    @abstractmethod
    def describe(self, graph: tf.Graph) -> Collective:
        """The collective that `all_reduce` really put into the traced `graph`."""

    def share(self, message: bytes) -> bytes:
        """The chief's `message`, on every worker. It is for kilobytes, not for weights."""
        size = int(self.gather([len(message)])[0, 0])
        if not size:
            return b""
        words = np.frombuffer(message[:size].ljust(size + -size % 4), np.uint32)
        return bytes(self.gather(words)[0].astype(np.uint32))[:size]

    def barrier(self) -> None:
        self.gather([0.0])

    def timeline(self, path: Path) -> AbstractContextManager[None]:
        """Record the collectives inside the block, if the strategy obeys `spec.timeline`."""
        return nullcontext()

    def warnings(self) -> list[str]:
        """What the user should know before trusting this strategy's numbers."""
        return []

    def close(self) -> None:
        """Leave together, since workers that exit at different times fail each other."""
        self.barrier()
