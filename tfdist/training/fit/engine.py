"""Take over `fit`, `evaluate` and `predict` in this process, on behalf of one strategy.

Keras's own loop still runs, with its callbacks, history and validation. Only its input and its
step are replaced, and tf.distribute is hidden from it. A model is therefore treated alike whether
it was built in the strategy's scope or not.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import keras
import tensorflow as tf

from tfdist.data.tensorflow_internals import outside_strategies
from tfdist.distribute.strategy import Strategy
from tfdist.models.keras_internals import check_keras
from tfdist.training.fit import keras_fit_internals as internals
from tfdist.training.fit.copies import Copies
from tfdist.training.fit.replica import current_replica
from tfdist.training.fit.replicated_step import Logs, ReplicatedStep
from tfdist.training.fit.session import Session
from tfdist.training.fit.sources import FitInput, ShareStream
from tfdist.training.fit.step_patches import patch_steps

Original = Callable[..., Any]
MakeSession = Callable[[Strategy, Copies, keras.Model], Session]


class _State(threading.local):
    hiding = False
    """While this is set, Keras sees no strategy, and the first copy of each variable."""
    session: Session | None = None


class Engine:
    """Make one Engine in a process. It changes nothing outside the model's methods."""

    def __init__(self, strategy: Strategy, make_session: MakeSession = Session) -> None:
        check_keras()
        self._strategy = strategy
        self._make_session = make_session
        self._copies = Copies(strategy)
        self._state = _State()
        self._fitted: WeakSet[keras.Model] = WeakSet()
        patch_steps(self._copies)
        internals.accept_as_adapter(FitInput)
        internals.replace_epoch_cursors(self._cursor)
        internals.wrap_seam("make_function", self._make_function)
        internals.wrap_seam("assign", self._assign)
        internals.filter_attribute("variable", self._variable)
        internals.filter_attribute("model_strategy", self._model_strategy)
        internals.filter_attribute("optimizer_strategy", self._optimizer_strategy)
        internals.wrap(keras.Model, "fit", self._fit)
        internals.wrap(keras.Model, "evaluate", self._evaluate)
        internals.wrap(keras.Model, "train_on_batch", self._train_on_batch)
        for name in ("predict", "predict_on_batch", "test_on_batch"):
            internals.wrap(keras.Model, name, self._on_this_worker)

    @contextmanager
    def hiding(self, session: Session | None = None) -> Iterator[None]:
        """Hide tf.distribute from Keras. Without a session, Keras then works on one device."""
        state = self._state
        before = state.hiding, state.session
        state.hiding, state.session = True, session
        try:
            with outside_strategies():
                yield
        finally:
            state.hiding, state.session = before

    # The model's methods

    def _fit(self, original: Original, model: keras.Model, *given: Any, **named: Any) -> Any:
        if self._state.hiding:  # A callback trains a model of its own, perhaps on one worker.
            with self.hiding():
                return original(model, *given, **named)
        bound = inspect.signature(original).bind(model, *given, **named)
        bound.apply_defaults()
        del bound.arguments["self"]
        session = self._make_session(self._strategy, self._copies, model)
        self._fitted.add(model)
        with self.hiding(session):
            try:
                return session.fit(original, bound.arguments)
            finally:
                session.close()
                if session.cursors:
                    self._strategy.input_split = session.cursors[0].source.split

    def _evaluate(self, original: Original, model: keras.Model, *given: Any, **named: Any) -> Any:
        if internals.is_validation(named):
            return original(model, *given, **named)
        if self._strategy.workers == 1 and not self._state.hiding and self._is_in_scope(model):
            self._fitted.add(model)
            with self.hiding(Session(self._strategy, self._copies, model)):
                return original(model, *given, **named)
        return self._on_this_worker(original, model, *given, **named)

    def _on_this_worker(self, original: Original, model: Any, *given: Any, **named: Any) -> Any:
        """Run a method without the other workers, so that any one of them may call it alone."""
        alone = self._strategy.workers > 1 and internals.in_native_scope(model)
        touches_metrics = not original.__name__.startswith("predict")
        if self._state.hiding or alone or (touches_metrics and model in self._fitted):
            with self.hiding():
                return original(model, *given, **named)
        return original(model, *given, **named)

    def _train_on_batch(self, original: Original, model: Any, *given: Any, **named: Any) -> Any:
        if not (self._state.hiding or model in self._fitted):
            return original(model, *given, **named)
        with self.hiding():
            logs = original(model, *given, **named)
            if internals.in_native_scope(model):
                self._copies.spread(model.variables)
        return logs

    def _is_in_scope(self, model: keras.Model) -> bool:
        return self._strategy.replicas > 1 and internals.in_native_scope(model)

    # The seams

    def _cursor(self, **arguments: Any) -> Any:
        session = self._state.session
        return session.cursor(**arguments) if session else None

    def _make_function(self, original: Original, model: keras.Model, function: Any) -> Original:
        alone = original(model, function)
        step = ReplicatedStep(self._strategy, self._copies, model, function, alone)
        training = function == model.train_step

        def run(iterator: Any) -> Logs:
            session = self._state.session
            if session and isinstance(iterator, ShareStream):
                return session.take_step(step, iterator, training=training)
            return alone(iterator)

        return run

    def _variable(self, variable: keras.Variable, stored: Any) -> Any:
        if stored is None:
            return None
        if replica := current_replica():
            return replica.read(variable)
        return self._copies.first(variable) if self._state.hiding else stored

    def _assign(self, original: Original, variable: keras.Variable, value: Any) -> None:
        if replica := current_replica():
            replica.assign(variable, value)
            return
        original(variable, value)
        if self._state.hiding and tf.executing_eagerly():
            self._copies.spread([variable])

    def _model_strategy(self, _: keras.Model, stored: Any) -> Any:
        return None if self._state.hiding or current_replica() else stored

    def _optimizer_strategy(self, _: keras.Optimizer, stored: Any) -> Any:
        return tf.distribute.get_strategy() if self._state.hiding or current_replica() else stored
