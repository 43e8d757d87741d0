"""Time, record and checkpoint one call of `fit`, in a worker."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdist.distribute.strategy import Strategy
from tfdist.results.record import Epoch
from tfdist.spec.job import Job
from tfdist.spec.options.target import accuracy_in, missing_metric
from tfdist.training.fit import fit_callbacks
from tfdist.training.fit import keras_fit_internals as internals
from tfdist.training.fit.copies import Copies
from tfdist.training.fit.replicated_step import Logs, ReplicatedStep
from tfdist.training.fit.session import Arguments, Session
from tfdist.training.fit.shares import Shares
from tfdist.training.fit.sources import ShareStream
from tfdist.training.programs.fit_clock import FitClock
from tfdist.training.programs.fit_recipe import FitRecipe
from tfdist.training.programs.fit_state import (
    FitState,
    Position,
    history_as_json,
    history_from_json,
)
from tfdist.training.programs.user_program import Interruption
from tfdist.util.errors import InputError, TfdistError
from tfdist.worker.events import EventWriter, Notice
from tfdist.worker.pausing import Checkpoints
from tfdist.worker.run_context import RunContext
from tfdist.worker.self_checks import check_agreement
from tfdist.worker.timing import Report


@dataclass(kw_only=True)
class Books:
    """Books holds what all the fits of one attempt share."""

    job: Job
    events: EventWriter
    context: RunContext
    checkpoints: Checkpoints
    state: FitState
    clock: FitClock
    report: Report
    position: Position
    starting: Callable[["MeasuredFit"], None]
    """This is called before the first step of each `fit` that really trains."""
    fits: int = 0
    steps: int = 0
    resuming: bool = False
    substituted: dict[str, None] = field(default_factory=dict)


class _EndedEarlierError(Exception):
    """This leaves a `fit` that an earlier attempt finished, once its variables are restored."""


class _EnoughStepsError(Exception):
    """This leaves the `fit` of a benchmark."""


class MeasuredFit(Session):
    # The others keep their ModelCheckpoint, whose files the script may load. They are diverted.
    chief_only = tuple(set(fit_callbacks.WRITERS) - {keras.callbacks.ModelCheckpoint})

    def __init__(self, books: Books, strategy: Strategy, copies: Copies, model: Any) -> None:
        super().__init__(strategy, copies, model)
        self.samples: dict[int, Shares] = {}
        """These are the first batches of two sizes. After those, a step is not traced again."""
        self._books = books
        self._number = books.fits
        self._callbacks: list[keras.callbacks.Callback] = []
        self._stream: ShareStream | None = None
        self._logs: Logs = None
        self._validated = 0
        self._trained_at = 0.0
        self._validates = False

    def fit(self, keras_fit: Callable[..., Any], arguments: Arguments) -> Any:
        books, spec = self._books, self._books.job.spec
        books.fits += 1
        recipe = FitRecipe(books.job, self.model)
        books.substituted |= dict.fromkeys(recipe.substituted)
        if self.model.steps_per_execution > 1:
            books.substituted["The steps ran one by one, whatever steps_per_execution says."] = None
        if self._number < len(books.position.histories):
            return self._replay(keras_fit, arguments)
        self._callbacks = [*fit_callbacks.listed(arguments["callbacks"]), *recipe.callbacks]
        self._first_epoch = arguments["initial_epoch"]
        if spec.steps:
            self._callbacks = [
                c for c in self._callbacks if not isinstance(c, fit_callbacks.WRITERS)
            ]
            arguments |= {"validation_data": None, "validation_freq": []}
        elif spec.epochs and not self._number:
            arguments["epochs"] = self._first_epoch + spec.epochs
        self._validates = (
            bool(arguments["validation_split"]) or arguments["validation_data"] is not None
        )
        if books.resuming:
            arguments["initial_epoch"] = books.position.epoch
            for callback in self._callbacks:
                if isinstance(callback, keras.callbacks.CSVLogger):
                    callback.append = True
        arguments["callbacks"] = [*self._callbacks, _Bookkeeper(self)]
        try:
            return self._train(keras_fit, arguments)
        except TfdistError as error:
            raise Interruption(error) from error

    def _train(self, keras_fit: Callable[..., Any], arguments: Arguments) -> Any:
        books = self._books
        if books.job.spec.steps:
            with suppress(_EnoughStepsError):
                super().fit(_as_benchmark(keras_fit), arguments)
            self._check_replicas()
            raise Interruption
        history = super().fit(keras_fit, arguments)
        self._check_replicas()
        if self.step and not books.checkpoints.frozen:
            books.state.keep(self._number, self._variables())
        books.position.histories.append(history_as_json(history))
        return history

    def _check_replicas(self) -> None:
        if self.step and (trained := self.step.survey.trained.values()):
            copies = ((v.name, [copy.numpy() for copy in self.copies.of(v)]) for v in trained)
            check_agreement(self.strategy, copies)

    def _replay(self, keras_fit: Callable[..., Any], arguments: Arguments) -> Any:
        with suppress(_EndedEarlierError):
            keras_fit(self.model, **arguments | {"callbacks": None, "verbose": 0})
        return history_from_json(self.model, self._books.position.histories[self._number])

    # Steps

    def take_step(self, step: ReplicatedStep, stream: ShareStream, *, training: bool) -> Logs:
        books, clock = self._books, self._books.clock
        if self._number < len(books.position.histories):
            self.get_ready(step, next(stream), training=True)
            raise _EndedEarlierError
        # An epoch's first batch may wait for a shuffle buffer to fill.
        expected = training and books.position.batch > 0 and step is self.step
        with books.events.patience(None if expected else "starting an epoch or validating"):
            asked = time.perf_counter()
            shares = next(stream)
            spent = time.perf_counter() - asked
            if not training:
                self._validated += shares.examples
                self.get_ready(step, shares, training=False)
                return step(shares)
            traces = step is not self.step or self._is_new_size(shares)
            warmup = self._is_warmup(traces=traces)
            if traces or not clock.is_open_for(warmup=warmup):
                clock.close(without=spent)
                self._prepare(step, shares)
                clock.open(self.finish, warmup=warmup, spent=spent)
            with books.events.patience("compiling" if traces else None):
                self._logs, self._stream = step(shares), stream
        clock.count(shares.examples)
        books.steps += 1
        books.position.batch += 1
        if clock.timed_steps == books.job.spec.steps:
            clock.close()
            raise _EnoughStepsError
        return self._logs

    def _is_new_size(self, shares: Shares) -> bool:
        return len(self.samples) < 2 and shares.examples not in self.samples

    def _is_warmup(self, *, traces: bool) -> bool:
        books, job = self._books, self._books.job
        last_chance = not job.spec.steps and books.clock.steps + 1 == job.total_steps
        if last_chance and not books.clock.timed_steps:
            return False
        return traces or books.steps < job.warmup_steps

    def _prepare(self, step: ReplicatedStep, shares: Shares) -> None:
        books, first = self._books, self.step is None
        if self._is_new_size(shares):
            self.samples[shares.examples] = shares
        if not first:
            self.get_ready(step, shares, training=True)
            return
        with books.events.patience("tracing the step"):
            with books.events.phase("trace") if not books.steps else nullcontext():
                self.get_ready(step, shares, training=True)
                books.starting(self)
            books.state.update = self._save_place

    def finish(self) -> float | None:
        """Wait for every local replica's update, and return the epoch's mean loss so far."""
        assert self.step
        for optimizer in self.step.survey.optimizers:
            for copy in self.copies.of(optimizer.variables[0]):
                copy.numpy()
        loss = self._logs.get("loss") if isinstance(self._logs, dict) else None
        return None if loss is None or np.ndim(loss) else float(loss)

    def further_batches(self) -> Iterator[Shares]:
        """Go on through the input, from where training stopped and for ever."""
        source = self.cursors[0].source
        yield from self._stream or ()
        while True:
            source.on_epoch_end()
            source.on_epoch_begin()
            if (first := next(stream := iter(source), None)) is None:
                raise InputError("the input has no more batches.")
            yield first
            yield from stream

    # Epochs

    def begin_training(self) -> None:
        books, cursor = self._books, self.cursors[0]
        if not books.resuming:
            return
        internals.set_initial_epoch(self.model, books.position.epoch)
        for _ in range(self._first_epoch, books.position.epoch):
            cursor.skip_epoch()
            books.events.tick()
        cursor.skip = books.position.batch

    def begin_epoch(self, epoch: int) -> None:
        position = self._books.position
        if not self._books.resuming:
            position.epoch, position.batch = epoch, 0
        self._validated = 0

    def after_training(self) -> None:
        books = self._books
        books.clock.close()
        if books.job.spec.steps and not books.position.batch:
            self.model.stop_training = True  # A generator has run dry.
        self._trained_at = time.perf_counter()
        super().after_training()

    def end_epoch(self, logs: dict[str, Any]) -> None:
        books, spec = self._books, self._books.job.spec
        progress = books.checkpoints.progress
        if not books.position.batch:
            return
        metrics = {name: _finite(value) for name, value in logs.items() if _is_number(value)}
        epoch = Epoch(
            epoch=len(progress.epochs) + 1,
            step=progress.step,
            train_loss=metrics.get("loss"),
            train_accuracy=accuracy_in(metrics),
            val_loss=metrics.get("val_loss"),
            val_correct=None,
            val_examples=self._validated,
            evaluation_seconds=time.perf_counter() - self._trained_at,
            learning_rate=self.learning_rate,
            wall_seconds=books.context.wall_seconds,
            metrics=metrics,
        )
        first_full = (self._validated or not self._validates) and not any(
            earlier.val_examples or not self._validates for earlier in progress.epochs
        )
        progress.epochs.append(epoch)
        books.report(epoch)
        if target := spec.target_accuracy:
            if first_full and not self.strategy.rank and (why := missing_metric(target, metrics)):
                books.events.send(Notice(text=why))
            if spec.stop_at_target and epoch.reaches(target):
                self.model.stop_training = True

    @property
    def learning_rate(self) -> float | None:
        optimizers = self.step.survey.optimizers if self.step else []
        with suppress(AttributeError, IndexError, TypeError):  # A MultiOptimizer has several.
            return _finite(tf.convert_to_tensor(optimizers[0].learning_rate))
        return None

    # Checkpoints

    def _variables(self) -> list[tf.Variable]:
        return list(map(self.copies.first, self.variables))

    def _save_place(self) -> None:
        books = self._books
        self.average_statistics()
        books.state.keep(self._number, self._variables())
        books.position.callbacks = books.state.keep_callbacks(
            [*self._callbacks, self.model.history]
        )
        books.checkpoints.progress.position = books.position.model_dump()

    def restore(self) -> None:
        books = self._books
        if not books.resuming:
            return
        books.state.restore(self._number, self._variables())
        if self._number == len(books.position.histories):
            callbacks = [*self._callbacks, self.model.history]
            books.state.restore_callbacks(callbacks, books.position.callbacks)
            books.resuming = False


class _Bookkeeper(keras.callbacks.Callback):
    def __init__(self, fit: MeasuredFit) -> None:
        super().__init__()
        self.fit = fit

    def on_train_begin(self, logs: Any = None) -> None:
        self.fit.begin_training()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.fit.begin_epoch(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.fit.end_epoch(logs or {})


class _BenchmarkCallbacks(keras.callbacks.CallbackList):
    """To the user's callbacks a benchmark is one epoch that never ends, so nothing is saved."""

    begun = False

    def on_train_begin(self, logs: Any = None) -> None:
        (books,) = (one for one in self.callbacks if isinstance(one, _Bookkeeper))
        self.set_params(self.params | {"steps": books.fit.cursors[0].num_batches})
        super().on_train_begin(logs)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        for callback in self.callbacks:
            if isinstance(callback, _Bookkeeper) or not self.begun:
                callback.on_epoch_begin(epoch, logs or {})
        self.begun = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        pass

    def on_train_end(self, logs: Any = None) -> None:
        pass


def _as_benchmark(keras_fit: Callable[..., Any]) -> Callable[..., Any]:
    def fit(model: keras.Model, **arguments: Any) -> Any:
        callbacks = _BenchmarkCallbacks(
            arguments["callbacks"],
            add_history=True,
            add_progbar=arguments["verbose"] != 0,
            model=model,
            **{name: arguments[name] for name in ("epochs", "verbose")},
        )
        return keras_fit(model, **arguments | {"callbacks": callbacks, "epochs": sys.maxsize})

    return fit


def _is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "fiub"


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(float(value)) else None
