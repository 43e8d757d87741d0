"""Train through Horovod, with one process per replica."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.distribute.half_sums import largest_size, sum_in_fp16
from tfdist.distribute.horovod_session import FUSION_THRESHOLD, HorovodSession
from tfdist.distribute.strategy import (
    EXACT_SUMS,
    HOST,
    OneReplicaStrategy,
    PerReplica,
    StrategySetup,
    reductions_in,
    tensorflow_variables,
)
from tfdist.results.record import Collective
from tfdist.spec.anatomy import FLOAT_BYTES

_DEFAULT_FUSION_BYTES = 128 * 2**20  # This is Horovod's own.


class Horovod(OneReplicaStrategy):
    def __init__(self, setup: StrategySetup) -> None:
        super().__init__(setup)
        self._session = HorovodSession(hvd, setup.spec, setup.variant, on_gpu=setup.on_gpu)
        self.rank, self.workers = hvd.rank(), hvd.size()
        self._sending_device = self._device if self._session.uses_nccl else HOST

    def all_reduce(self, gradients: Sequence[PerReplica]) -> list[PerReplica]:
        if self.workers == 1:
            return list(gradients)
        # With one op per tensor, Horovod can fuse and send each as soon as it exists.
        with _unscoped():
            return [self._sum(index, gradient) for index, gradient in enumerate(gradients)]

    def pack_lengths(self, sizes: Sequence[int]) -> list[int]:
        # Horovod fills its fusion buffer up to the threshold, and sends a larger tensor alone.
        limit = float(os.environ.get(FUSION_THRESHOLD, _DEFAULT_FUSION_BYTES))
        width = tf.float16.size if self.setup.spec.compression == "fp16" else FLOAT_BYTES
        lengths: list[int] = []
        filled = 0
        for size in sizes:
            if not lengths or filled + width * size > limit:
                lengths, filled = [*lengths, 0], 0
            lengths[-1] += 1
            filled += width * size
        return lengths

    def sum_exactly(self, values: Sequence[PerReplica]) -> list[PerReplica]:
        with _unscoped():
            return [
                hvd.allreduce(value, op=hvd.Sum, device_dense=self._sending_device, name=EXACT_SUMS)
                for value in values
            ]

    def _from_chief(self, value: NDArray[Any]) -> NDArray[Any]:
        with tf.device(HOST):
            return np.asarray(hvd.broadcast(tf.constant(value), root_rank=0))

    def broadcast(self, variables: Sequence[Any]) -> None:
        with tf.device(self._sending_device):
            hvd.broadcast_variables(tensorflow_variables(variables), root_rank=0)

    def gather(self, values: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
        with tf.device(HOST):
            return np.asarray(hvd.allgather(tf.constant(np.array([values], np.float64))))

    def describe(self, graph: tf.Graph) -> Collective:
        if not (reductions := reductions_in(graph, "HorovodAllreduce")):
            return self._session.collective(None, from_gpu=False)
        wire_dtype, device = reductions[0].inputs[0].dtype.name, reductions[0].device
        found = self._session.collective(wire_dtype, from_gpu="GPU" in device.upper())
        # Agreeing on the scale takes time, so these runs never pool with any that did not.
        scaled = {"wire_scale": "per tensor"} if wire_dtype == "float16" else {}
        return found.model_copy(update={"settings": found.settings | scaled})

    def timeline(self, path: Path) -> AbstractContextManager[None]:
        return self._session.timeline(path)

    def warnings(self) -> list[str]:
        return self._session.warnings()

    def close(self) -> None:
        super().close()
        hvd.shutdown()

    def _sum(self, index: int, gradient: Any) -> Any:
        if isinstance(gradient, tf.IndexedSlices):
            with tf.device(self._sending_device):
                values = hvd.allgather(gradient.values, name=f"gradient_{index}_rows")
                rows = hvd.allgather(gradient.indices, name=f"gradient_{index}_indices")
            return tf.IndexedSlices(values, rows, gradient.dense_shape)
        # The timeline shows this name.
        name = f"gradient_{index}_{'x'.join(map(str, gradient.shape))}"
        with self.scope():
            if self.setup.spec.compression == "none":
                return self._sum_as_it_is(gradient, name)
            bound = self._sum_as_it_is(largest_size(gradient), f"{EXACT_SUMS}_bound_{index}")
            # The cast is made on the GPU, where it is faster and halves the copies.
            return sum_in_fp16(gradient, bound, partial(self._sum_as_it_is, name=name))

    def _sum_as_it_is(self, value: tf.Tensor, name: str) -> tf.Tensor:
        return hvd.allreduce(value, op=hvd.Sum, device_dense=self._sending_device, name=name)


def _unscoped() -> AbstractContextManager[Any]:
    """Leave the layers' names out of an op's name, by which Horovod matches it across ranks."""
    eager = tf.executing_eagerly()
    return nullcontext() if eager else tf.compat.v1.get_default_graph().name_scope(None)
