"""A Loop is the seam between the worker and a framework's training.

The worker keeps the books: timing windows, epochs, checkpoints and self-checks. A loop gives it a
step to take, a way to wait for that step, and its state.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from tfdist.results.checkpoint import Progress
from tfdist.results.record import Closing, Effective, Epoch, Window
from tfdist.results.store import RunFolder
from tfdist.spec.job import Job
from tfdist.worker.epochs import Epochs
from tfdist.worker.events import EventWriter, Kept, Measured, Phase, Resumed
from tfdist.worker.output_files import Writer, write_outputs
from tfdist.worker.pausing import Checkpoints, State
from tfdist.worker.peers import Peers
from tfdist.worker.resource_usage import OtherLoad, Sampler, peak_memory
from tfdist.worker.run_context import RunContext
from tfdist.worker.schedule import Schedule
from tfdist.worker.self_checks import WeightCopies, check_agreement, check_replica_count
from tfdist.worker.tensorboard_writer import listeners_for
from tfdist.worker.time_budget import TimeBudget
from tfdist.worker.timing import Report, TimedSteps
from tfdist.worker.validation import Validator

P = TypeVar("P", bound=Peers)


class Task(ABC, Generic[P]):
    """A Task is what a worker process is started for: a Training, or a benchmark instead."""

    def __init__(self, job: Job, peers: P, events: EventWriter) -> None:
        self.job = job
        self.peers = peers
        self.events = events

    @staticmethod
    @abstractmethod
    def join(job: Job, first_gpu: int) -> P:
        """Set the framework up on this worker's devices, and return once all have joined."""

    @abstractmethod
    def run(self, context: RunContext, sampler: Sampler) -> None:
        """Do the work, and report it through the events. The last one is a Closing."""


class Training(Task[P]):
    """A Training is a Task that is timed, checkpointed and recorded, whoever takes its steps."""

    _run_folder: RunFolder | None = None

    @abstractmethod
    def train(self, context: RunContext, checkpoints: Checkpoints, report: Report) -> None:
        """Go on from the checkpoint to the end, and check that the replicas then agree."""

    @abstractmethod
    def state(self) -> State:
        """Return everything that later steps depend on, for checkpoints."""

    @abstractmethod
    def save_outputs(self) -> None:
        """Have the chief write the files of `spec.outputs`, through `write_outputs`."""

    def write_outputs(self, writers: Mapping[str, Writer]) -> None:
        """Call each option's writer on the chief, with a spare place if the first one fails."""
        if self.peers.rank == 0:
            for option, place in write_outputs(
                self.job.spec.outputs, writers, self._run_folder
            ).items():
                self.events.send(Kept(option=option, place=str(place)))

    def closing(self) -> Closing:
        """Say what is known after the last step. The weights are saved, so steps may be taken."""
        return peak_memory(self.peers)

    def investigate(self, context: RunContext, step_seconds: float) -> None:
        """Take the extra steps of --diagnose, --timeline and --profile, which change no result."""

    def run(self, context: RunContext, sampler: Sampler | None = None) -> None:
        job, peers, events = self.job, self.peers, self.events
        self._run_folder = context.folder
        checkpoints = self._restore(context)
        progress = checkpoints.progress
        report = self._reporter(context, progress)
        report = sampler.alongside(report, events.send, peers.rank) if sampler else report
        self._get_ready(progress.step)
        other_load = OtherLoad()
        self.train(context, checkpoints, report)
        load = float(peers.gather([other_load.share()]).max())
        with events.patience("checking and saving the result"):
            self.save_outputs()
            if sampler:
                events.send(sampler.gathered(peers))
            closing = self.closing()
        if job.layout.device_type == "cpu":
            closing = closing.model_copy(update={"other_load": load})
        events.send(Measured(closing=closing))
        timed = [window for window in progress.windows if not window.warmup] or progress.windows
        self.investigate(context, sum(w.seconds for w in timed) / sum(w.steps for w in timed))
        events.send(closing)

    def _restore(self, context: RunContext) -> Checkpoints:
        events, start = self.events, time.perf_counter()
        checkpoints = Checkpoints(self.job, self.peers, events, context, self.state())
        with events.patience("restoring a checkpoint"):
            checkpoints.restore()
        if (found := checkpoints.progress).step:
            events.send(Resumed(step=found.step, windows=found.windows, epochs=found.epochs))
            events.send(Phase(name="restore", seconds=time.perf_counter() - start))
        return checkpoints

    def _reporter(self, context: RunContext, progress: Progress) -> Report:
        listeners = listeners_for(self.job, self.peers, context, self.events)
        earlier: list[Window | Epoch] = [*progress.windows, *progress.epochs]
        for listener in listeners:
            for result in earlier:
                listener(result)

        def report(result: Window | Epoch) -> None:
            self.events.send(result)
            for listener in listeners:
                listener(result)

        return report

    def _get_ready(self, step: int) -> None:
        """Do what must come before the first step, and is not training."""


class Loop(Training[P]):
    """A Loop trains one model, a step at a time. Every worker calls each method at one step."""

    def __init__(self, job: Job, peers: P, events: EventWriter) -> None:
        super().__init__(job, peers, events)
        self.schedule = Schedule(job)

    @abstractmethod
    def open_stream(self, first_step: int) -> None:
        """Make the next step take the batch of `first_step`."""

    @abstractmethod
    def trace(self) -> Effective:
        """Build the step, and say what will really run. `describe_run` fills in the rest."""

    @abstractmethod
    def rehearse(self, steps: int) -> None:
        """Compile the step and go through the stream's next `steps` batches, changing no state."""

    @abstractmethod
    def take_step(self, rate: float) -> None:
        """Start one step at this learning rate. It may still be running on return."""

    @abstractmethod
    def finish(self) -> list[float]:
        """Wait for every local replica's update, and return this worker's running totals.

        There is one for each of the validator's measures, the loss first. Summed over the workers,
        each grows by its mean over the global batch at every step.
        """

    @abstractmethod
    def validator(self) -> Validator:
        """Return what validates the model after each epoch."""

    @abstractmethod
    def trainable_weights(self) -> Iterable[WeightCopies]:
        """Yield each weight that must be the same on all replicas."""

    def train(self, context: RunContext, checkpoints: Checkpoints, report: Report) -> None:
        job, peers, events = self.job, self.peers, self.events
        steps = TimedSteps(
            peers,
            self,
            schedule=self.schedule,
            checkpoints=checkpoints,
            tick=events.tick,
            report=report,
        )
        if job.spec.epochs:
            Epochs(
                job=job,
                steps=steps,
                validate=self.validator(),
                schedule=self.schedule,
                checkpoints=checkpoints,
                context=context,
                report=report,
                computes=peers.computes,
            ).run()
        elif job.spec.seconds:
            steps.spend(TimeBudget(job.spec, checkpoints.progress.windows))
        else:
            steps.run_to(job.warmup_steps, warmup=True)
            steps.run_to(job.total_steps, warmup=False)
        with events.patience("checking and saving the result"):
            check_agreement(peers, self.trainable_weights())

    def _get_ready(self, step: int) -> None:
        events = self.events
        # A resumed run warms up on the batches before its first, so the input is steady too.
        rehearsed = min(step, self.job.warmup_steps)
        with events.phase("data"), events.patience("loading the data"):
            self.open_stream(step - rehearsed)
        with events.phase("trace"), events.patience("tracing the step"):
            check_replica_count(self.peers, self.job.layout.devices)
            events.send(self.trace())
        # The first call compiles, which would otherwise be timed as training.
        with events.phase("compile"), events.patience("compiling"):
            self.rehearse(rehearsed)
