"""Train through Horovod's DistributedOptimizer for PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import horovod.torch as hvd
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from tfdist.distribute.horovod_session import HorovodSession
from tfdist.distribute.torch_group import Averaging, TorchGroup
from tfdist.results.record import Collective
from tfdist.spec.job import Job

_ENDLESS = 2**62


class _Wire:
    """This is what Horovod calls a compressor. It also chooses the device that a tensor leaves."""

    def __init__(self, device: torch.device, compression: str) -> None:
        self._device = device
        self._compression = getattr(hvd.Compression, compression)

    def compress(self, tensor: Tensor) -> tuple[Tensor, Any]:
        # Horovod refuses channels last. With its axes in memory's order, it needs no copy.
        axes = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
        sent, dtype = self._compression.compress(tensor.permute(axes))
        return sent.to(self._device).contiguous(), (axes, dtype, tensor.device)

    def decompress(self, tensor: Tensor, context: Any) -> Tensor:
        axes, dtype, device = context
        whole = self._compression.decompress(tensor.to(device), dtype)
        return whole.permute([axes.index(axis) for axis in range(len(axes))])


class _HorovodAveraging(Averaging):
    def __init__(self, module: nn.Module, optimizer: Optimizer, passes: int) -> None:
        super().__init__(module, optimizer)
        self._passes, self._sending = passes, True

    def backward(self, *, last: bool, sending: bool) -> AbstractContextManager[object]:
        if sending != self._sending:  # Horovod counts the passes, and sends after the last.
            self.optimizer.set_backward_passes_per_step(self._passes if sending else _ENDLESS)
            self._sending = sending
        return nullcontext()

    @contextmanager
    def averaged(self, *, sending: bool) -> Iterator[None]:
        if sending:
            self.optimizer.synchronize()
        with self.optimizer.skip_synchronize():
            yield


class HorovodTorch(TorchGroup):
    connection_errors = (RuntimeError, hvd.HorovodInternalError)

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__(job, device)
        self._session = HorovodSession(hvd, job.spec, self.variant, on_gpu=self.on_gpu)
        self.rank, self.workers = hvd.rank(), hvd.size()
        self._sending_device = device if self._session.uses_nccl else torch.device("cpu")
        self._wire = _Wire(self._sending_device, job.spec.compression)

    def wrap(self, module: nn.Module, optimizer: Optimizer) -> Averaging:
        passes = self.job.spec.accumulate
        wrapped = hvd.DistributedOptimizer(
            optimizer, module.named_parameters(), self._wire, backward_passes_per_step=passes
        )
        return _HorovodAveraging(module, wrapped, passes)

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        plain = [tensor.to(self._sending_device).contiguous() for tensor in tensors]
        hvd.broadcast_parameters([(f"state_{n}", one) for n, one in enumerate(plain)], root_rank=0)
        for tensor, value in zip(tensors, plain, strict=True):
            tensor.copy_(value)

    def gather(self, values: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(hvd.allgather(torch.from_numpy(np.array([values], np.float64))).numpy())

    def summing(self, tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        def reduce() -> list[Tensor]:
            pending = [
                (hvd.allreduce_async_(sent, name=f"sum_{index}_{len(sent)}", op=hvd.Sum), context)
                for index, (sent, context) in enumerate(map(self._wire.compress, tensors))
            ]
            return [self._wire.decompress(hvd.synchronize(one), rest) for one, rest in pending]

        return reduce

    def describe(self) -> Collective:
        half = self.job.spec.compression == "fp16"
        wire_dtype = None if self.workers == 1 else "float16" if half else "float32"
        return self._session.collective(wire_dtype, from_gpu=self._session.uses_nccl)

    def timeline(self, path: Path) -> AbstractContextManager[None]:
        return self._session.timeline(path)

    def warnings(self) -> list[str]:
        return self._session.warnings()

    def close(self) -> None:
        super().close()
        hvd.shutdown()
