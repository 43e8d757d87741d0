"""Train through PyTorch's DistributedDataParallel, over Gloo or NCCL."""

import inspect
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from tfdist.distribute.torch_group import Averaging, TorchGroup
from tfdist.results.record import Collective
from tfdist.spec.families.ddp_topology import DDP_STORE
from tfdist.spec.job import Job
from tfdist.util.addresses import split_address
from tfdist.util.network import LOOPBACK, wait_until_served
from tfdist.worker.work_order import RANK_VARIABLE

DEFAULT_BUCKET_MB = 25.0  # This is PyTorch's own.
_NEVER = timedelta(days=7)  # The supervisor ends a run that hangs.


class _DdpAveraging(Averaging):
    def backward(self, *, last: bool, sending: bool) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = (
            nullcontext() if last and sending else self.module.no_sync()
        )
        return context


class Ddp(TorchGroup):
    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__(job, device)
        self.rank, self.workers = int(os.environ[RANK_VARIABLE]), job.layout.workers
        self._bucket_mb = DEFAULT_BUCKET_MB if job.spec.bucket_mb is None else job.spec.bucket_mb
        if self.workers > 1:
            nccl = self.on_gpu and self.variant != "gloo"
            place = {"rank": self.rank, "world_size": self.workers, "timeout": _NEVER}
            backend = "cpu:gloo,cuda:nccl" if nccl else "cpu:gloo,cuda:gloo"
            distributed.init_process_group(backend, store=self._store(), **place)

    def _store(self) -> distributed.Store:
        if DDP_STORE not in os.environ:
            # torchrun's store outlives a run, and an earlier one's addresses would lead nowhere.
            store, _, _ = next(distributed.rendezvous("env://", timeout=_NEVER))
            return distributed.PrefixStore(f"run{store.add(f'tfdist/{self.rank}', 1)}", store)
        host, port = split_address(os.environ[DDP_STORE])
        if self.rank:
            wait_until_served(host, port)
            return distributed.TCPStore(host, port, timeout=_NEVER)
        # PyTorch would listen on every interface, even for a run on one machine.
        local = socket.create_server((host, port)).detach() if host == LOOPBACK.address else None
        return distributed.TCPStore(
            host,
            port,
            is_master=True,
            timeout=_NEVER,
            wait_for_workers=False,
            master_listen_fd=local,
        )

    def wrap(self, module: nn.Module, optimizer: Optimizer) -> Averaging:
        # Batch norm's statistics are averaged before validation, as under the other strategies.
        known = inspect.signature(DistributedDataParallel).parameters
        buffers = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
        wrapped = DistributedDataParallel(
            module,
            bucket_cap_mb=self.job.spec.bucket_mb,
            gradient_as_bucket_view=True,
            find_unused_parameters=bool(self.job.user_model and self.job.user_model.idle_weights),
            **{buffers: False},
        )
        return _DdpAveraging(wrapped, optimizer)

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.workers > 1 else ():
            distributed.broadcast(plain := tensor.contiguous(), 0)
            tensor.copy_(plain)

    def gather(self, values: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
        row = torch.from_numpy(np.array(values, np.float64))
        rows = [row.clone() for _ in range(self.workers)]
        if self.workers > 1:
            distributed.all_gather(rows, row)
        return np.stack([one.numpy() for one in rows])

    def summing(self, tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        # DDP starts from the last gradient, and closes a bucket once it reaches the size.
        groups: list[list[Tensor]] = []
        filled = np.inf
        for tensor in reversed(tensors):
            if filled >= self._bucket_mb * 2**20:
                groups, filled = [*groups, []], 0
            groups[-1].append(tensor)
            filled += tensor.nbytes
        buckets = list(map(torch.cat, groups))
        parts = (b.split(list(map(len, group))) for b, group in zip(buckets, groups, strict=True))
        totals = [part for bucket in parts for part in bucket][::-1]

        def reduce() -> list[Tensor]:
            if self.workers > 1:
                for work in [distributed.all_reduce(bucket, async_op=True) for bucket in buckets]:
                    work.wait()
            return totals

        return reduce

    def describe(self) -> Collective:
        if self.workers == 1:
            return Collective(name="none")
        backends = dict(pair.split(":") for pair in distributed.get_backend_config().split(","))
        return Collective(name=backends[self.device.type], settings={"bucket_mb": self._bucket_mb})
