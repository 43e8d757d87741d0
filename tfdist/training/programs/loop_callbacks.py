"""Hook tfdist's books, and a benchmark's rules, into Keras's callbacks."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

import keras

from tfdist.training.fit.session import Session


class EpochListener(Protocol):
    def begin_training(self) -> None: ...

    def begin_epoch(self, epoch: int) -> None: ...

    def end_epoch(self, logs: dict[str, Any]) -> None: ...


class Bookkeeper(keras.callbacks.Callback):
    def __init__(self, listener: EpochListener) -> None:
        super().__init__()
        self._listener = listener

    def on_train_begin(self, logs: Any = None) -> None:
        self._listener.begin_training()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._listener.begin_epoch(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._listener.end_epoch(logs or {})


class _BenchmarkCallbacks(keras.callbacks.CallbackList):
    """To the user's callbacks a benchmark is one epoch that never ends, so nothing is saved."""

    def __init__(self, session: Session, callbacks: Any, **settings: Any) -> None:
        super().__init__(callbacks, add_history=True, model=session.model, steps=None, **settings)
        self._session = session
        self._begun = False

    def on_train_begin(self, logs: Any = None) -> None:
        self.set_params(self.params | {"steps": self._session.cursors[0].num_batches})
        super().on_train_begin(logs)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        for callback in self.callbacks:
            if isinstance(callback, Bookkeeper) or not self._begun:
                callback.on_epoch_begin(epoch, logs or {})
        self._begun = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        pass

    def on_train_end(self, logs: Any = None) -> None:
        pass


def endlessly(keras_fit: Callable[..., Any], session: Session) -> Callable[..., Any]:
    """Return a `fit` that goes on until it is interrupted."""

    def fit(model: keras.Model, **arguments: Any) -> Any:
        settings = {name: arguments[name] for name in ("epochs", "verbose")}
        callbacks = _BenchmarkCallbacks(
            session, arguments["callbacks"], add_progbar=settings["verbose"] != 0, **settings
        )
        return keras_fit(model, **arguments | {"callbacks": callbacks, "epochs": sys.maxsize})

    return fit
