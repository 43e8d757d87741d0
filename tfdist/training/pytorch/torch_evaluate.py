"""Validate a PyTorch module exactly, so that every test example counts once."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tfdist.data.example_order import Shard
from tfdist.data.pytorch.torch_feed import Parcel, TorchFeed
from tfdist.distribute.torch_group import TorchGroup
from tfdist.training.pytorch.torch_state import average_statistics
from tfdist.training.pytorch.torch_step import count_right, in_precision
from tfdist.worker.events import EventWriter
from tfdist.worker.validation import PacedSums, score_names


class TorchEvaluator:
    """A TorchEvaluator is the PyTorch loop's `Validator`."""

    def __init__(
        self,
        group: TorchGroup,
        module: nn.Module,
        feed: TorchFeed,
        shard: Shard,
        events: EventWriter,
    ) -> None:
        self.measures = ("loss", *score_names(feed.summary.classes))
        self._group = group
        self._module = module
        self._feed = feed
        # A batch that was split to fit in memory must be split here too.
        size = shard.global_batch_size // feed.spec.accumulate
        self._shard = replace(shard, global_batch_size=size)
        self._events = events
        self._parcels: Iterator[Parcel] = iter(())
        self._sum_over = PacedSums(group, self._local_sums)

    def __call__(self, look: Callable[[], None]) -> tuple[dict[str, float], int]:
        average_statistics(self._group, self._module)
        self._module.eval()
        self._parcels = self._feed.evaluation(self._shard)
        steps = self._shard.steps_to_cover(self._feed.summary.test_size)
        *sums, examples = self._sum_over(steps, look).tolist()
        self._parcels = iter(())  # This ends the processes that load files.
        self._module.train()
        return dict(zip(self.measures, sums, strict=True)), round(examples)

    @torch.no_grad()
    def _local_sums(self, steps: int) -> Any:
        device, feed, examples = self._group.device, self._feed, 0
        totals = torch.zeros(len(self.measures), dtype=torch.float64, device=device)
        for inputs, labels in (feed.decode("test", one) for one in islice(self._parcels, steps)):
            with in_precision(feed.spec, device):
                logits = self._module(inputs).float()
            loss = functional.cross_entropy(logits, labels, reduction="sum")
            totals += torch.stack([loss, *count_right(logits, labels, feed.summary.classes)])
            examples += len(labels)
            self._events.tick()
        return [*totals.tolist(), examples]
