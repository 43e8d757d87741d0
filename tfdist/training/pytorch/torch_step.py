"""Take a training step in PyTorch, with the same arithmetic as the built-in TensorFlow step."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from tfdist.data.pytorch.torch_feed import Parcel, TorchFeed
from tfdist.distribute.torch_group import Averaging, TorchGroup
from tfdist.spec.options.recipe import ADAM_BETA_2, ADAM_EPSILON, GROWTH_STEPS, INITIAL_LOSS_SCALE
from tfdist.spec.run_spec import RunSpec
from tfdist.worker.validation import score_names

_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
Batches = Iterator[Parcel]


def in_precision(spec: RunSpec, device: torch.device) -> AbstractContextManager[object]:
    half = _HALVES.get(spec.precision)
    context: AbstractContextManager[object] = torch.autocast(device.type, half, bool(half))
    return context


def count_right(logits: Tensor, labels: Tensor, classes: int) -> list[Tensor]:
    """Count the examples within the top 1 and 5. Ties go to the lower class, and NaN is wrong."""
    of_label = logits.gather(1, labels[:, None])
    earlier = torch.arange(logits.shape[1], device=labels.device) < labels[:, None]
    ahead = (~((logits < of_label) | ((logits == of_label) & ~earlier))).sum(1)
    return [(ahead < k).sum() for k in (1, 5)[: len(score_names(classes))]]


def _make_optimizer(module: nn.Module, spec: RunSpec) -> Optimizer:
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    kernels, others = ([w for w in weights if (w.dim() > 1) == kind] for kind in (True, False))
    groups = [
        # LARS adds the kernels' decay itself, before it scales their gradients.
        {"params": kernels, "weight_decay": spec.weight_decay * (spec.optimizer != "lars")},
        {"params": others, "weight_decay": spec.weight_decay * (spec.weight_decay_on == "all")},
    ]
    if spec.optimizer == "adam":
        return torch.optim.Adam(groups, betas=(spec.momentum, ADAM_BETA_2))
    nesterov = spec.nesterov and spec.momentum > 0
    return torch.optim.SGD(groups, momentum=spec.momentum, nesterov=nesterov)


class TorchStep:
    """A TorchStep takes one synchronous step on this rank."""

    def __init__(self, group: TorchGroup, module: nn.Module, feed: TorchFeed) -> None:
        spec = self._spec = feed.spec
        self.module = module
        self.rate = 0.0
        self.steps = self.updates = 0
        """These differ by the updates that overflowed in fp16."""
        self.scaler = torch.amp.GradScaler(
            group.device.type,
            init_scale=INITIAL_LOSS_SCALE,
            growth_interval=GROWTH_STEPS,
            enabled=spec.precision == "fp16",
        )
        measures = 1 + len(score_names(feed.summary.classes)) if spec.epochs else 1
        # The loss and the scores stay on their device until a window closes.
        self.totals = torch.zeros(measures, dtype=torch.float64, device=group.device)
        self._group = group
        self._feed = feed
        optimizer = _make_optimizer(module, spec)
        self._averaging = (group.wrap if group.workers > 1 else Averaging)(module, optimizer)
        self.optimizer = self._averaging.optimizer
        self._forward = self._averaging.module
        if spec.torch_compile:
            self._forward = torch.compile(self._forward)
        cuda = torch.cuda.default_generators
        self._generator = cuda[group.device.index] if group.on_gpu else torch.default_generator

    def __call__(self, batches: Batches, *, sending: bool = True) -> None:
        """Start a step. On a GPU it may still be running on return; `finish` waits for it."""
        spec, group = self._spec, self._group
        # So each rank has its own dropout masks, and a resumed run draws the same ones.
        self._generator.manual_seed(hash((group.job.seed, group.rank, self.steps)))
        batch = self._feed.decode("train", next(batches))
        parts = zip(*(tensor.chunk(spec.accumulate) for tensor in batch), strict=True)
        for number, (inputs, labels) in enumerate(parts, 1):
            with self._averaging.backward(last=number == spec.accumulate, sending=sending):
                self._add_gradients(inputs, labels)
        with self._averaging.averaged(sending=sending):
            self._update()
        self.module.zero_grad()
        self.steps += 1

    def without_all_reduce(self, batches: Batches) -> Callable[[Batches], None]:
        return partial(self, sending=False)

    def finish(self) -> list[float]:
        self._group.wait()
        return [
            total / self._spec.accumulate / self._group.workers for total in self.totals.tolist()
        ]

    def _add_gradients(self, inputs: Tensor, labels: Tensor) -> None:
        spec = self._spec
        with in_precision(spec, self._group.device):
            logits = self._forward(inputs).float()
        loss = functional.cross_entropy(logits, labels, label_smoothing=spec.label_smoothing)
        self.scaler.scale(loss / spec.accumulate if spec.accumulate > 1 else loss).backward()
        measures = loss.detach()
        if spec.epochs:  # A benchmark has no use for training accuracy.
            counts = count_right(logits.detach(), labels, self._feed.summary.classes)
            measures = torch.stack([measures, *(count / len(labels) for count in counts)])
        self.totals += measures

    def _update(self) -> None:
        optimizer, scaler = self.optimizer, self.scaler
        for group in optimizer.param_groups:
            group["lr"] = self.rate
            if "eps" in group:  # Keras adds it before the bias correction, and PyTorch after.
                group["eps"] = ADAM_EPSILON / math.sqrt(1 - ADAM_BETA_2 ** (self.updates + 1))
        if self._spec.optimizer == "lars":
            scaler.unscale_(optimizer)
            self._scale_to_kernels(optimizer.param_groups[0]["params"])
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        self.updates += scaler.get_scale() >= scale

    @torch.no_grad()
    def _scale_to_kernels(self, kernels: list[Tensor]) -> None:
        """Apply LARS, as `training.optimizer.direction` describes it."""
        decay = self._spec.weight_decay
        for kernel in (kernel for kernel in kernels if kernel.grad is not None):
            size = kernel.norm()
            slope = kernel.grad.norm() + decay * size
            trust = torch.where((size > 0) & (slope > 0), self._spec.lars_trust * size / slope, 1.0)
            kernel.grad.add_(kernel, alpha=decay).mul_(trust)
