"""Time PyTorch's all-reduces, in place of training."""

import math
from collections.abc import Sequence

import torch

from tfdist.distribute.torch_group import TorchGroup, start_torch
from tfdist.results.record import Closing, Effective
from tfdist.spec.job import Job
from tfdist.training.pytorch import torch_what_ran
from tfdist.training.pytorch.torch_model import module_for
from tfdist.worker.allreduce_task import PERIOD, AllReduceTask, Exchange, Shape, pattern
from tfdist.worker.events import EventWriter


class TorchAllReduceBenchmark(AllReduceTask[TorchGroup]):
    join = staticmethod(start_torch)

    def __init__(self, job: Job, group: TorchGroup, events: EventWriter) -> None:
        super().__init__(job, group, events)
        with events.phase("model"), events.patience("building the model"):
            self._module = module_for(job)

    def gradient_shapes(self) -> list[Shape]:
        return [tuple(w.shape) for w in self._module.parameters() if w.requires_grad]

    def prepare(self, shapes: Sequence[Shape]) -> Exchange:
        group = self.peers
        sent = torch.from_numpy(pattern(group.rank)).to(group.device)
        counts = map(math.prod, shapes)
        return Exchange(
            run=group.summing([sent.repeat(count // PERIOD + 1)[:count] for count in counts]),
            fetch=lambda totals: (total.cpu().numpy() for total in totals),
            wait=lambda _: group.wait(),
        )

    def effective(self) -> Effective:
        return torch_what_ran.effective(self.peers, self._module, rate=0.0)

    def peaks(self) -> Closing:
        return torch_what_ran.peaks(self.peers)
