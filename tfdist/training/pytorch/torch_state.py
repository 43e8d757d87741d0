"""Present a PyTorch step's tensors as a checkpoint holds them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from tfdist.distribute.torch_group import TorchGroup
from tfdist.training.pytorch.torch_step import TorchStep
from tfdist.worker.pausing import Arrays

_COUNTERS = "counters"
_MOVING = ("running_mean", "running_var")
_SCALER_KEYS = ("scale", "_growth_tracker")  # These are documented keys of its state_dict.


def mean_statistics(group: TorchGroup, module: nn.Module) -> dict[str, Tensor]:
    """Average batch norm's moving statistics, which each rank keeps from its local batches."""
    own = {name: b for name, b in module.named_buffers() if name.rpartition(".")[2] in _MOVING}
    if group.workers == 1 or not own:
        return {}
    means = group.gather(torch.cat(list(own.values())).cpu().numpy()).mean(axis=0)
    parts = torch.from_numpy(means).float().split(list(map(len, own.values())))
    return dict(zip(own, parts, strict=True))


def average_statistics(group: TorchGroup, module: nn.Module) -> None:
    for name, mean in mean_statistics(group, module).items():
        module.get_buffer(name).copy_(mean)


class TorchState:
    """A TorchState is everything that later steps depend on. It is the PyTorch loop's `State`."""

    def __init__(self, group: TorchGroup, step: TorchStep) -> None:
        self._group = group
        self._step = step
        self._counters = torch.zeros(4, dtype=torch.float64)
        self._tensors = {f"model/{name}": t for name, t in step.module.state_dict().items()}
        # PyTorch would make the slots at the first update, which is after a checkpoint is read.
        for name, weight in step.module.named_parameters():
            if weight.requires_grad:
                slots = step.optimizer.state[weight] = self._zero_slots(weight)
                self._tensors |= {f"{slot}/{name}": tensor for slot, tensor in slots.items()}
        self._tensors[_COUNTERS] = self._counters

    def _zero_slots(self, weight: Tensor) -> dict[str, Tensor]:
        if not isinstance(self._step.optimizer, torch.optim.Adam):
            return {"momentum_buffer": torch.zeros_like(weight)}
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        return moments | {"step": torch.zeros(())}

    def shapes(self) -> dict[str, tuple[tuple[int, ...], str]]:
        return {
            name: (tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
            for name, tensor in self._tensors.items()
        }

    def snapshot(self) -> Arrays:
        means = mean_statistics(self._group, self._step.module)
        if self._group.rank:
            return {}
        self._read_counters()
        tensors = self._tensors | {f"model/{name}": mean for name, mean in means.items()}
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()}

    def load(self, arrays: Arrays) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.from_numpy(np.array(arrays.pop(name))))

    def broadcast(self) -> None:
        self._group.broadcast(list(self._tensors.values()))
        self._write_counters()

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Take steps that leave no trace."""
        self._read_counters()
        saved = [(t, t.to("cpu", copy=True)) for t in (*self._tensors.values(), self._step.totals)]
        yield
        for tensor, value in saved:
            tensor.copy_(value)
        self._write_counters()

    def _read_counters(self) -> None:
        step, scaling = self._step, self._step.scaler.state_dict()
        values = [step.steps, step.updates, *(scaling.get(key, 0) for key in _SCALER_KEYS)]
        self._counters.copy_(torch.tensor(values, dtype=torch.float64))

    def _write_counters(self) -> None:
        step, (steps, updates, scale, good_steps) = self._step, self._counters.tolist()
        step.steps, step.updates = int(steps), int(updates)
        scaling = dict(zip(_SCALER_KEYS, (scale, int(good_steps)), strict=True))
        step.scaler.load_state_dict(step.scaler.state_dict() | scaling)
