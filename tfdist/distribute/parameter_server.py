"""Train through ParameterServerStrategy, with a ClusterCoordinator in the first worker's process.

The coordinator gives each step to whichever worker is free. The step reads the weights from the
servers, calls that worker's own gradient stage, and updates the servers. A stage that the
coordinator had traced could neither use XLA on remote variables nor read each node's own files.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.distribute.server_cluster import join_cluster
from tfdist.distribute.strategy import (
    OneReplicaStrategy,
    PerReplica,
    StrategySetup,
    tensorflow_variables,
)
from tfdist.results.record import Collective
from tfdist.worker.events import RunFailedError

# gRPC carries no message above 2 GiB, and a server can update one shard while the next arrives.
_SHARD_FLOATS = 2**22
# The queue is long enough to keep every worker busy, and short enough to stop soon when told to.
_QUEUED_PER_WORKER = 4

Stage = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""This takes the weights as one vector, and returns 1 and their gradient, or 0 if there is none."""
_RESULTS = [tf.float32, tf.float32]


class ParameterServer(OneReplicaStrategy):
    connection_errors = (tf.errors.OpError, RunFailedError)

    def __init__(self, setup: StrategySetup) -> None:
        super().__init__(setup)
        self._cluster = cluster = join_cluster(
            tf.config.threading.get_intra_op_parallelism_threads()
        )
        self._hub = cluster.hub
        self.rank, self.workers = self._hub.rank, self._hub.workers
        self.servers, self.server_cores = len(self._hub.servers), self._hub.server_cores
        self.stage: Stage = lambda weights: (tf.zeros(()), tf.zeros_like(weights))
        """This is what `on_worker` runs when a step comes to this worker."""
        self._pending: deque[Any] = deque()
        if self.rank == 0:
            resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
                tf.train.ClusterSpec(cluster.tasks), rpc_layer="grpc"
            )
            self.native = tf.distribute.ParameterServerStrategy(resolver, self._partition)
            self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self.native)
        # TensorFlow numbers Python callbacks in each process, and this is the first in all.
        self._callback = tf.Graph()
        with self._callback.as_default():
            call = tf.py_function(lambda weights: self.stage(weights), [0.0], _RESULTS)
        self._token = call[0].op.get_attr("token")

    @property
    def server_stopping(self) -> bool:
        return self._hub.server_stopping

    def new_shards(self, size: int) -> list[tf.Variable]:
        """On the chief, make a vector that is spread evenly over the servers."""
        with self.native.scope():
            vector = tf.Variable(lambda: tf.zeros(size), shape=[size], dtype=tf.float32)
        return list(getattr(vector, "variables", [vector]))

    def on_worker(self, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Within a step, call the `stage` of the worker that takes it."""
        usable, gradient = tf.raw_ops.EagerPyFunc(input=[weights], token=self._token, Tout=_RESULTS)
        return usable, tf.ensure_shape(gradient, weights.shape)

    def schedule(self, step: Callable[..., Any], *arguments: Any) -> None:
        """On the chief, queue a step for the next worker that is free."""
        with self._naming_who_left():
            self._pending.append(self._coordinator.schedule(step, arguments))
            if len(self._pending) > _QUEUED_PER_WORKER * self.workers:
                self._pending.popleft().get()

    def drain(self) -> None:
        """Wait until every step that was queued has updated the servers."""
        if self.rank == 0:
            with self._naming_who_left():
                self._coordinator.join()
            self._pending.clear()
        self.barrier()

    def gather(self, values: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
        rows = self._hub.collect(np.asarray(values, np.float64).tobytes())
        table = np.frombuffer(self._hub.announce(b"".join(rows)), np.float64)
        return table.reshape(self.workers, len(values)).copy()

    def _from_chief(self, value: NDArray[Any]) -> NDArray[Any]:
        sent = self._hub.announce(b"" if self.rank else value.tobytes())
        return np.frombuffer(sent, value.dtype).reshape(value.shape)

    def broadcast(self, variables: Sequence[Any]) -> None:
        for variable in tensorflow_variables(variables) if self.workers > 1 else ():
            variable.assign(self._from_chief(np.asarray(variable.numpy())))

    def all_reduce(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        raise NotImplementedError("asynchronous workers never sum their gradients")

    def count_replicas(self) -> int:
        """Count the workers that the coordinator has found."""
        found = [one for one in tf.config.list_logical_devices() if "/job:worker/" in one.name]
        return int(self.gather([len(found)])[0, 0])

    def describe(self, graph: tf.Graph) -> Collective:
        return Collective(name="servers")

    def close(self) -> None:
        super().close()
        self.dismiss_servers()

    def dismiss_servers(self) -> None:
        self._hub.dismiss_servers()

    def _partition(self, shape: tf.TensorShape, dtype: tf.DType) -> list[int]:
        each = math.ceil(shape[0] / self.servers / _SHARD_FLOATS)
        return [min(each * self.servers, shape[0])]

    @contextmanager
    def _naming_who_left(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError:
            self._hub.check_servers()
            raise
