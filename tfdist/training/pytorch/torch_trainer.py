"""Train a PyTorch module, through the TorchGroup protocol and not what is behind it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from tfdist.data.example_order import Shard
from tfdist.data.pytorch.choose_torch_feed import torch_feed_for
from tfdist.distribute.torch_group import TorchGroup, start_torch
from tfdist.results.record import Closing, Effective
from tfdist.spec.job import Job
from tfdist.training.pytorch import torch_what_ran
from tfdist.training.pytorch.torch_evaluate import TorchEvaluator
from tfdist.training.pytorch.torch_model import module_for, module_writers, set_initial_weights
from tfdist.training.pytorch.torch_state import TorchState, average_statistics
from tfdist.training.pytorch.torch_step import Batches, TorchStep
from tfdist.util.errors import TfdistError
from tfdist.worker.events import EventWriter
from tfdist.worker.investigation import Instruments, investigate
from tfdist.worker.loop import Loop
from tfdist.worker.run_context import RunContext
from tfdist.worker.self_checks import WeightCopies


class TorchTrainer(Loop[TorchGroup]):
    join = staticmethod(start_torch)

    def __init__(self, job: Job, group: TorchGroup, events: EventWriter) -> None:
        super().__init__(job, group, events)
        self._shard = Shard.of_worker(job, group)
        self._first_step = 0
        self._batches: Batches = iter(())
        with events.phase("data"), events.patience("loading the data"):
            self.feed = torch_feed_for(
                job.spec, job.data, group.device, job.prepared, job.layout.threads
            )
        with events.phase("model"), events.patience("building the model"):
            self.module = module_for(job)
            if group.rank == 0:
                set_initial_weights(job, self.module)
            self.module.to(group.device)
            if job.user_model and not job.user_model.channels_last:
                self.feed.layout = torch.contiguous_format
            else:
                self.module.to(memory_format=torch.channels_last)
            group.broadcast(list(self.module.state_dict().values()))
            self.step = TorchStep(group, self.module, self.feed)
            self._state = TorchState(group, self.step)

    def batches(self) -> Batches:
        """Return a new iterator, at the start of this attempt's stream."""
        return self.feed.training(self._shard, self.job.seed, self._first_step)

    def open_stream(self, first_step: int) -> None:
        self._first_step = first_step
        self._batches = self.batches()

    def trace(self) -> Effective:
        first = next(self._batches)
        self._batches = itertools.chain([first], self._batches)
        flops = torch_what_ran.training_flops(self.module, self.feed.decode("train", first)[0][:1])
        rate = self.schedule.target
        return torch_what_ran.effective(self.peers, self.module, rate=rate, flops=flops)

    def rehearse(self, steps: int) -> None:
        first = next(self._batches)
        self._batches = itertools.chain([first], self._batches)
        with self._state.undone(), _lone_values_explained():
            for _ in range(2):  # DDP lays its buckets out afresh in the second step.
                self.step(iter([first]))
            for _ in range(steps):
                self.step(self._batches)
                self.events.tick()

    def take_step(self, rate: float) -> None:
        self.step.rate = rate
        self.step(self._batches)

    def finish(self) -> list[float]:
        return self.step.finish()

    def state(self) -> TorchState:
        return self._state

    def validator(self) -> TorchEvaluator:
        return TorchEvaluator(self.peers, self.module, self.feed, self._shard, self.events)

    def trainable_weights(self) -> Iterator[WeightCopies]:
        for name, weight in self.module.named_parameters():
            yield name, [weight.detach().float().cpu().numpy()]

    def save_outputs(self) -> None:
        average_statistics(self.peers, self.module)
        self.write_outputs(module_writers(self.job, self.module))

    def closing(self) -> Closing:
        step = self.step
        scale = step.scaler.get_scale() if step.scaler.is_enabled() else None
        found = {"loss_scale": scale, "skipped_updates": step.steps - step.updates}
        return torch_what_ran.peaks(self.peers).model_copy(update=found)

    def investigate(self, context: RunContext, step_seconds: float) -> None:
        instruments = Instruments(
            timeline=self.peers.timeline,
            profiler=_profiler,
            marked_step=lambda number: torch.profiler.record_function(f"ProfilerStep#{number}"),
            profiler_errors=(RuntimeError, OSError),
        )
        investigate(
            self,
            context,
            self.step,
            self._batches,
            lambda: itertools.repeat(next(self.batches())),
            instruments,
            burst=self.feed.burst,
            step_seconds=step_seconds,
            # The loss scale asks the GPU at every step whether a gradient overflowed.
            may_read_back=self.job.spec.has_user_model or self.step.scaler.is_enabled(),
        )


@contextmanager
def _profiler(folder: Path) -> Iterator[None]:
    with torch.profiler.profile() as profile:
        yield
    folder.mkdir(parents=True)
    profile.export_chrome_trace(str(folder / "trace.json"))


@contextmanager
def _lone_values_explained() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise TfdistError(
            "PyTorch's batch norm cannot train on one example whose feature map is one pixel.",
            "Use a --batch-size of 2 or more, or a larger --image-size.",
        ) from None
