"""Train with the built-in step, which sees the Strategy protocol and not what is behind it."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tfdist.data.choose_feed import make_feed
from tfdist.data.example_order import Shard
from tfdist.data.file_feed import READS_PER_REPLICA
from tfdist.distribute.factory import start_tensorflow
from tfdist.distribute.strategy import Strategy
from tfdist.models.build import last_gammas, model_for
from tfdist.results.record import Closing, Effective
from tfdist.spec.job import Job
from tfdist.spec.loops.builtin_loop import settings_of
from tfdist.spec.options.recipe import POLICIES
from tfdist.training import replicas, traces, what_ran
from tfdist.training.evaluate import Evaluator
from tfdist.training.gradients import Gradients, training_batches
from tfdist.training.objective import make_objective
from tfdist.training.optimizer import OPTIMIZERS
from tfdist.training.outputs import output_writers
from tfdist.training.replica_batches import ReplicaBatches, open_batches, pipelines
from tfdist.training.step import TrainStep
from tfdist.training.step_state import StepState
from tfdist.training.trained_weights import FlatWeights, SeparateWeights
from tfdist.worker.events import EventWriter
from tfdist.worker.investigation import investigate
from tfdist.worker.loop import Loop
from tfdist.worker.run_context import RunContext
from tfdist.worker.self_checks import WeightCopies


class Trainer(Loop[Strategy]):
    """This is the built-in loop: a Keras model under a step in three stages."""

    join = staticmethod(start_tensorflow)
    _step_type: Callable[..., TrainStep] = TrainStep

    def __init__(self, job: Job, strategy: Strategy, events: EventWriter) -> None:
        super().__init__(job, strategy, events)
        self._shard = Shard.of_worker(job, strategy)
        self._datasets: list[tf.data.Dataset] = []
        self._batches: Any = None
        with events.phase("data"), events.patience("loading the data"), strategy.scope():
            self.feed = make_feed(job)
        with events.phase("model"), events.patience("building the model"):
            with strategy.scope():
                self._build()
            strategy.broadcast([weight.value for weight in self.model.variables])
            self.step.state.adopt()

    def batches(self) -> ReplicaBatches:
        """Return a new iterator, at the start of this attempt's stream."""
        if not self._datasets:
            self.open_stream(0)
        return open_batches(self.peers, self._datasets)

    def open_stream(self, first_step: int) -> None:
        self._datasets = self._streams(first_step)

    def trace(self) -> Effective:
        graph = self.step.trace(self.batches())
        return what_ran.effective(
            self.job, self.peers, self.model, graph, rate=self.schedule.target
        )

    def rehearse(self, steps: int) -> None:
        with self.step.undone():
            self.step.compile(self.batches())
            self._batches = self.batches()
            for _ in range(steps):
                self.step(self._batches)
                self.events.tick()

    def take_step(self, rate: float) -> None:
        self.step.set_rate(rate)
        self.step(self._batches)

    def finish(self) -> list[float]:
        return self.step.finish()

    def state(self) -> StepState:
        return self.step.state

    def validator(self) -> Evaluator:
        parts = (self.peers, self.model, self.feed, self._objective, self._shard, self.events)
        with self.events.patience("loading the data"):
            return Evaluator(*parts, step=self.step)

    def trainable_weights(self) -> Iterator[WeightCopies]:
        self.step.state.publish()
        return replicas.trainable_copies(self.peers, self.model)

    def save_outputs(self) -> None:
        self.step.state.publish()
        replicas.average_statistics(self.peers, self.model)
        self.write_outputs(output_writers(self.job, self.model))

    def closing(self) -> Closing:
        return what_ran.closing(self.job, self.peers, self.step, self.batches)

    def investigate(self, context: RunContext, step_seconds: float) -> None:
        def cached() -> ReplicaBatches:
            repeated = [stream.take(1).cache().repeat() for stream in self._streams(0)]
            return open_batches(self.peers, repeated)

        steps = (self.step, self._batches, cached)
        investigate(
            self,
            context,
            *steps,
            traces.instruments_of(self.peers),
            burst=READS_PER_REPLICA,
            step_seconds=step_seconds,
            may_read_back=self.job.spec.has_user_model and not settings_of(self.job).xla,
        )

    def _streams(self, first_step: int) -> list[tf.data.Dataset]:
        place = (self.job.seed, first_step, self.job.spec.accumulate)
        return pipelines(self._shard, lambda shard: training_batches(self.feed, shard, *place))

    def _build(self) -> None:
        job, spec = self.job, self.job.spec
        keras.utils.set_random_seed(job.seed)
        keras.mixed_precision.set_global_policy(POLICIES[spec.precision])
        self.model = model_for(job, self.peers.rank)
        self._objective = make_objective(job, self.model)
        for gamma in last_gammas(self.model) if spec.zero_gamma else ():
            gamma.assign(tf.zeros(gamma.shape))
        trainable = [weight.value for weight in self.model.trainable_variables]
        xla = settings_of(job).xla
        weights = FlatWeights(trainable, self.peers) if xla else SeparateWeights(trainable)
        gradients = Gradients(
            self.model,
            weights,
            self.feed,
            self._objective,
            examples=job.layout.global_batch_size * spec.augment_copies,
            micro_batches=spec.accumulate,
            scored=bool(spec.epochs),  # A benchmark has no use for training accuracy.
            store=self.peers.store,
        )
        self.step = self._step_type(
            self.peers,
            gradients,
            OPTIMIZERS[spec.optimizer](weights, spec, self.peers.store),
            rate=self.schedule.target,
            rate_varies=self.schedule.varies,
            assigns_weights=bool(job.user_model and job.user_model.assigns_weights),
        )
