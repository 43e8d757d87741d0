"""Strategy is the small protocol through which the trainer sees every TensorFlow strategy."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.data.feed import PREFETCH_STEPS
from tfdist.distribute.weight_store import ON_REPLICAS
from tfdist.results.record import Collective
from tfdist.spec.run_spec import RunSpec
from tfdist.worker.peers import Peers

HOST = "/device:CPU:0"

# This is one tensor per local replica, in whatever wrapper the strategy uses.
PerReplica = Any
Collect = Callable[[Sequence[PerReplica]], list[PerReplica]]
Meet = Callable[[Collect, Sequence[Any]], list[Any]]
"""This runs a collective on one replica's tensors, and returns that replica's results."""
EXACT_SUMS = "exact_sums"
"""The ops of `sum_exactly` have this in their names."""


def tensorflow_variables(variables: Sequence[Any]) -> list[tf.Variable]:
    return [one if isinstance(one, tf.Variable) else one.value for one in variables]


def reductions_in(graph: tf.Graph, kind: str) -> list[tf.Operation]:
    """Return the ops of this kind that sum gradients, or else those that sum anything."""
    found = [op for op in graph.get_operations() if op.type == kind]
    return [op for op in found if EXACT_SUMS not in op.name] or found


@dataclass(frozen=True, kw_only=True)
class StrategySetup:
    """A StrategySetup holds what a strategy is built from."""

    variant: str
    spec: RunSpec
    devices: tuple[str, ...]
    """These are this worker's devices, one per local replica."""
    overlap: bool = False
    """This says whether gradients appear one by one, so that sending the early ones can pay."""
    supervised: bool = False
    """This says whether another process ends this one if the group hangs."""

    @property
    def on_gpu(self) -> bool:
        return "GPU" in self.devices[0]


class Strategy(Peers):
    """A Strategy gives synchronous data parallelism over TensorFlow's variables and tensors.

    `all_reduce` and `broadcast` are collective too, so every worker must call them in one order.
    """

    connection_errors: tuple[type[Exception], ...] = (tf.errors.OpError,)
    store = ON_REPLICAS
    input_split: str | None = None
    """This says how the last `fit` shared its input out, in the words of `FitFacts.split`."""

    def __init__(self, setup: StrategySetup) -> None:
        self.setup = setup
        self.local_replicas = len(setup.devices)

    @abstractmethod
    def scope(self) -> AbstractContextManager[Any]:
        """Return a context in which variables get one copy per replica."""

    @abstractmethod
    def distribute(self, dataset: tf.data.Dataset) -> Any:
        """Deal an endless dataset's elements to the local replicas in turn, on their devices."""

    def prefetched(self, dataset: tf.data.Dataset, device: str) -> tf.data.Dataset:
        """Have one replica's batches copied to its device before its steps need them."""
        if not self.setup.on_gpu:
            return dataset
        return dataset.apply(tf.data.experimental.prefetch_to_device(device, PREFETCH_STEPS))

    def deal(self, values: Sequence[Any]) -> PerReplica:
        """Make a per-replica value of one value for each local replica."""
        (value,) = values
        return value

    @abstractmethod
    def run(self, function: Callable[..., Any], *arguments: PerReplica) -> PerReplica:
        """Call `function` once per local replica."""

    @abstractmethod
    def local(self, value: PerReplica) -> tuple[Any, ...]:
        """Return the parts of a per-replica value or variable, one per local replica."""

    @abstractmethod
    def all_reduce(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        """Sum each tensor over all replicas. Call it outside `run` and outside XLA.

        IndexedSlices stay sparse: every replica gets the rows of all.
        """

    def sum_in_store(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        """Sum as `all_reduce` does, for an update alone: only the `store` need get the sums."""
        return self.all_reduce(gradients)

    def unsent(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        """Stand in for `sum_in_store` and send nothing, so that a step can be timed without it."""
        return list(gradients)

    def run_in_store(self, function: Callable[..., None], *arguments: PerReplica) -> None:
        """Call `function` for each local copy of the `store`, with its replicas' shares added."""
        self.run(function, *arguments)

    def pack_lengths(self, sizes: Sequence[int]) -> list[int]:
        """Say how many neighbours go into each message, of float32 gradients with these sizes.

        A caller that has all the gradients at once may join them so, and `all_reduce` then sends
        the messages that it would have made itself.
        """
        return [len(sizes)]

    def sum_exactly(self, values: Sequence[PerReplica]) -> list[PerReplica]:
        """Sum what is not a gradient. A strategy that compresses or packs must not do so here."""
        return self.all_reduce(values)

    def each(self, function: Callable[[int, Meet], Any]) -> list[Any]:
        """Call `function` with each local replica's index, on its device and in no strategy.

        It is also given a way to meet the other replicas in a collective.
        """

        def meet(collective: Collect, values: Sequence[Any]) -> list[Any]:
            return [self.local(total)[0] for total in collective(values)]

        with tf.device(self.setup.devices[0]):
            return [function(0, meet)]

    @abstractmethod
    def broadcast(self, variables: Sequence[Any]) -> None:
        """Give every replica the first replica's values, of TensorFlow's or Keras's variables."""

    def share(self, message: bytes) -> bytes:
        """Return the chief's `message` on every worker. It may be as large as a batch."""
        size = int(self.gather([len(message)])[0, 0])
        if self.workers == 1 or not size:
            return message[:size]
        sent = np.zeros(size, np.uint8) if self.rank else np.frombuffer(message, np.uint8)
        return self._from_chief(sent).tobytes()

    def _from_chief(self, value: NDArray[Any]) -> NDArray[Any]:
        """Return the chief's `value`, which has the same shape and type as this worker's."""
        return value

    @abstractmethod
    def describe(self, graph: tf.Graph) -> Collective:
        """Return the collective that `all_reduce` really put into the traced `graph`."""

    def count_replicas(self) -> int:
        @tf.function(autograph=False)
        def count() -> tuple[tf.Tensor, ...]:
            # Each pack needs an element, since TensorFlow cannot make an empty one.
            size = self.setup.spec.num_packs or 1
            (total,) = self.all_reduce([self.run(lambda: tf.ones(size))])
            return self.local(total)

        return round(float(count()[0][0]))

    def timeline(self, path: Path) -> AbstractContextManager[None]:
        """Record the collectives inside the block, if the strategy obeys `spec.timeline`."""
        return nullcontext()

    def warnings(self) -> list[str]:
        """Return what the user should know before trusting this strategy's numbers."""
        return []


class OneReplicaStrategy(Strategy):
    """This is a Strategy whose worker holds one replica, in plain variables on its device."""

    def __init__(self, setup: StrategySetup) -> None:
        super().__init__(setup)
        (self._device,) = setup.devices

    def scope(self) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = tf.device(self._device)
        return scope

    def distribute(self, dataset: tf.data.Dataset) -> Any:
        return self.prefetched(dataset, self._device)

    def run(self, function: Callable[..., Any], *arguments: PerReplica) -> PerReplica:
        with self.scope():
            return function(*arguments)

    def local(self, value: PerReplica) -> tuple[Any, ...]:
        return (value,)
