"""The one trainer. It sees the Strategy protocol and never asks what is behind it."""

import time
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from tfdist.data.choose_feed import make_feed
from tfdist.data.stream import Shard
from tfdist.distribute.strategy import Strategy
from tfdist.models.build import last_gammas, model_for
from tfdist.results.checkpoint import Progress
from tfdist.results.record import Epoch, Window
from tfdist.spec.job import Job
from tfdist.spec.options.recipe import POLICIES
from tfdist.training import replicas, traces, what_ran
from tfdist.training.evaluate import Evaluator
from tfdist.training.gradients import Gradients, training_batches
from tfdist.training.objective import make_objective
from tfdist.training.optimizer import OPTIMIZERS
from tfdist.training.outputs import save_outputs
from tfdist.training.step import TrainStep
from tfdist.training.tensorboard_writer import Board
from tfdist.worker.controls import Controls
from tfdist.worker.epochs import Epochs
from tfdist.worker.events import EventWriter, Measured, Phase, Resumed
from tfdist.worker.pausing import Checkpoints
from tfdist.worker.resource_usage import OtherLoad, Sampler
from tfdist.worker.run_context import RunContext
from tfdist.worker.schedule import Schedule
from tfdist.worker.timing import Report, TimedSteps


class Trainer:
    def __init__(self, job: Job, strategy: Strategy, events: EventWriter) -> None:
        self._job = job
        self._strategy = strategy
        self._events = events
        self._shard = Shard(
            global_batch_size=job.layout.global_batch_size,
            replicas=strategy.replicas,
            replica_ids=strategy.replica_ids,
        )
        self._dataset: Any = None
        self.schedule = Schedule(job)
        with events.phase("data"), events.patience("loading the data"), strategy.scope():
            self.feed = make_feed(job)
        with events.phase("model"), events.patience("building the model"):
            with strategy.scope():
                self._build()
            strategy.broadcast([weight.value for weight in self.model.variables])

    def run(self, attempt: RunContext, sampler: Sampler | None = None) -> None:
        """Train, check the result, and report everything through the events."""
        job, strategy, events = self._job, self._strategy, self._events
        checkpoints = self._restore(attempt)
        report = self._reporter(attempt, checkpoints.progress)
        report = sampler.alongside(report, events.send, strategy.rank) if sampler else report
        batches = self._get_ready(checkpoints.progress.step)
        steps = TimedSteps(
            strategy,
            self.step,
            batches,
            schedule=self.schedule,
            checkpoints=checkpoints,
            tick=events.tick,
            report=report,
        )
        other_load = OtherLoad()
        if job.spec.epochs:
            Epochs(
                job=job,
                steps=steps,
                evaluate=self._evaluator(),
                schedule=self.schedule,
                checkpoints=checkpoints,
                attempt=attempt,
                report=report,
            ).run()
        else:
            steps.run_to(job.warmup_steps, warmup=True)
            steps.run_to(job.total_steps, warmup=False)
        load = float(strategy.gather([other_load.share()]).max())

        with events.patience("checking and saving the result"):
            replicas.check_agreement(strategy, self.model)
            replicas.average_statistics(strategy, self.model)
            if strategy.rank == 0:
                save_outputs(job, self.model)
            if sampler:
                events.send(sampler.gathered(strategy))
            closing = what_ran.closing(job, strategy, self.step, self.batches, load)
        events.send(Measured(closing=closing))
        self._investigate(attempt, batches, checkpoints.progress)
        events.send(closing)

    def batches(self) -> Any:
        """A new iterator, at the start of this attempt's stream."""
        if self._dataset is None:
            self._open_stream(0)
        return iter(self._dataset)

    def _open_stream(self, first_step: int) -> None:
        self._dataset = self._strategy.distribute(self._stream(first_step))

    def _stream(self, first_step: int) -> tf.data.Dataset:
        job = self._job
        return training_batches(self.feed, self._shard, job.seed, first_step, job.spec.accumulate)

    def _investigate(self, attempt: RunContext, batches: Any, progress: Progress) -> None:
        """More steps, once the result is checked and saved, so that they can change none of it."""
        spec, strategy, events = self._job.spec, self._strategy, self._events
        parts = (strategy, self.step, batches, events)
        if spec.timeline:
            traces.record_timeline(*parts, attempt.folder.timeline)
        if spec.profile:
            traces.record_profile(*parts, attempt.folder.profile(strategy.rank))
        if spec.diagnose:
            with events.patience("loading the data"):
                one_step = self._stream(0).take(len(strategy.replica_ids))
                cached = iter(strategy.distribute(one_step.cache().repeat()))
            controls = Controls(strategy, self.step, events, batches, cached)
            timed = [window for window in progress.windows if not window.warmup] or progress.windows
            step_seconds = sum(w.seconds for w in timed) / sum(w.steps for w in timed)
            controls.measure(step_seconds, lambda: attempt.stop_asked)

    def _restore(self, attempt: RunContext) -> Checkpoints:
        events, start = self._events, time.perf_counter()
        averaged = partial(replicas.mean_statistics, self._strategy, self.model)
        checkpoints = Checkpoints(
            self._job, self._strategy, events, attempt, self.step.state, averaged
        )
        with events.patience("restoring a checkpoint"):
            checkpoints.restore()
        if (found := checkpoints.progress).step:
            events.send(Resumed(step=found.step, windows=found.windows, epochs=found.epochs))
            events.send(Phase(name="restore", seconds=time.perf_counter() - start))
        return checkpoints

    def _get_ready(self, step: int) -> Any:
        """Trace and compile. Returns the batches from `step` on."""
        job, events = self._job, self._events
        # A resumed run warms up on the batches before its first, so the input is steady too.
        rehearsed = min(step, job.warmup_steps)
        with events.phase("data"), events.patience("loading the data"):
            self._open_stream(step - rehearsed)
        with events.phase("trace"), events.patience("tracing the step"):
            counted = replicas.count_replicas(self._strategy, job.layout.devices)
            graph = self.step.trace(self.batches())
            rate = self.schedule.target
            events.send(
                what_ran.effective(
                    job, self._strategy, self.model, graph, counted=counted, rate=rate
                )
            )
        # The first call compiles, which would otherwise be timed as training.
        with events.phase("compile"), events.patience("compiling"), self.step.undone():
            self.step(self.batches())
            batches = self.batches()
            for _ in range(rehearsed):
                self.step(batches)
                events.tick()
        return batches

    def _evaluator(self) -> Evaluator:
        parts = (self._strategy, self.model, self.feed, self._objective, self._shard, self._events)
        with self._events.patience("loading the data"):
            return Evaluator(*parts, xla=self._job.tuning.xla)

    def _reporter(self, attempt: RunContext, progress: Progress) -> Report:
        job, events = self._job, self._events
        if not (job.spec.tensorboard and self._strategy.rank == 0):
            return events.send
        board = Board(attempt.folder.tensorboard, events, job.layout.global_batch_size)
        for results in (progress.windows, progress.epochs):
            for result in results:
                board.add(result)

        def report(result: Window | Epoch) -> None:
            events.send(result)
            board.add(result)

        return report

    def _build(self) -> None:
        job, spec = self._job, self._job.spec
        keras.utils.set_random_seed(job.seed)
        keras.mixed_precision.set_global_policy(POLICIES[spec.precision])
        self.model = model_for(job, self._strategy.rank)
        self._objective = make_objective(job, self.model)
        for gamma in last_gammas(self.model) if spec.zero_gamma else ():
            gamma.assign(tf.zeros(gamma.shape))
        gradients = Gradients(
            self.model,
            self.feed,
            self._objective,
            examples=job.layout.global_batch_size * spec.augment_copies,
            xla=job.tuning.xla,
            micro_batches=spec.accumulate,
            scored=bool(spec.epochs),  # a benchmark has no use for training accuracy
        )
        weights = [weight.value for weight in self.model.trainable_variables]
        self.step = TrainStep(
            self._strategy,
            gradients,
            OPTIMIZERS[spec.optimizer](weights, spec),
            rate=self.schedule.target,
            rate_varies=self.schedule.varies,
        )
