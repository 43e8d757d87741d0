"""Validate a PyTorch module exactly, so that every test example counts once."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import torch
from torch import nn
from torch.nn import functional

from tfdist.data.example_order import Shard
from tfdist.data.pytorch.torch_feed import TorchFeed
from tfdist.distribute.torch_group import TorchGroup
from tfdist.training.pytorch.torch_state import average_statistics
from tfdist.training.pytorch.torch_step import count_right, in_precision, measure_names
from tfdist.worker.events import EventWriter
from tfdist.worker.timing import LOOK_SECONDS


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
        self.measures = measure_names(feed.summary.classes)
        self._group = group
        self._module = module
        self._feed = feed
        # A batch that was split to fit in memory must be split here too.
        size = shard.global_batch_size // feed.spec.accumulate
        self._shard = replace(shard, global_batch_size=size)
        self._events = events

    @torch.no_grad()
    def __call__(self, look: Callable[[], None]) -> tuple[dict[str, float], int]:
        group, feed = self._group, self._feed
        average_statistics(group, self._module)
        self._module.eval()
        totals = torch.zeros(len(self.measures), dtype=torch.float64, device=group.device)
        parcels, examples = feed.evaluation(self._shard), 0
        left, between_looks = self._shard.steps_to_cover(feed.summary.test_size), 1
        while left:
            steps, start = min(left, between_looks), time.perf_counter()
            for inputs, labels in (feed.decode("test", one) for one in islice(parcels, steps)):
                with in_precision(feed.spec, group.device):
                    logits = self._module(inputs).float()
                loss = functional.cross_entropy(logits, labels, reduction="sum")
                totals += torch.stack([loss, *count_right(logits, labels, feed.summary.classes)])
                examples += len(labels)
                self._events.tick()
            group.wait()
            seconds = group.gather([time.perf_counter() - start]).max()
            between_looks = math.ceil(LOOK_SECONDS * steps / seconds)
            if left := left - steps:
                look()
        self._module.train()
        *sums, count = group.gather([*totals.tolist(), examples]).sum(axis=0).tolist()
        return dict(zip(self.measures, sums, strict=True)), round(count)
