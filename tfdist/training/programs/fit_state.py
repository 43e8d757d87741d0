"""Save and restore a program that trains with `fit`.

A resumed program runs again from its first line. Each `fit` that had ended only takes up the
variables and the history that it ended with, and the next goes on from the step that it reached.
"""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from pydantic import BaseModel

from tfdist.training.fit import fit_callbacks
from tfdist.worker.events import RunFailedError
from tfdist.worker.pausing import Arrays
from tfdist.worker.peers import Peers

MAX_ENDED_BYTES = 2 * 2**30


class Position(BaseModel):
    """A Position is a place in the program, just before a step."""

    histories: list[str] = []
    """Each `fit` that has ended left its History here, as JSON, which keeps NaN and infinity."""
    epoch: int = 0
    batch: int = 0
    """This many of the epoch's steps have been taken."""
    callbacks: str = "{}"


class FitState:
    def __init__(self, peers: Peers) -> None:
        self.arrays: Arrays = {}
        """These are on the chief alone: the variables of each `fit`, and those of callbacks."""
        self.update: Callable[[], None] = lambda: None
        """This brings the arrays and the position up to date."""
        self._peers = peers

    def shapes(self) -> None:
        """Give none, since only running the program shows what its variables are."""

    def snapshot(self) -> Arrays:
        self.update()
        return self.arrays

    def load(self, arrays: Arrays) -> None:
        self.arrays = arrays

    def broadcast(self) -> None:
        """Do nothing, as each `fit` broadcasts its variables before its first step."""

    def is_too_large(self) -> bool:
        size = sum(array.nbytes for array in self.arrays.values())
        return bool(self._peers.gather([size])[0, 0] > MAX_ENDED_BYTES)

    def keep(self, fit: int, variables: Sequence[tf.Variable]) -> None:
        if self._peers.rank == 0:
            self._replace(f"fit{fit}/", {str(i): v.numpy() for i, v in enumerate(variables)})

    def restore(self, fit: int, variables: Sequence[tf.Variable]) -> None:
        """Give the chief's variables their saved values."""
        saved = self._under(f"fit{fit}/")
        shapes = {str(index): tuple(v.shape) for index, v in enumerate(variables)}
        if not self._peers.gather([{k: a.shape for k, a in saved.items()} == shapes])[0, 0]:
            raise RunFailedError(
                "crashed",
                "the checkpoint holds other variables than the program has made this time.",
                "Start afresh with --rerun all.",
            )
        for index, variable in enumerate(variables if self._peers.rank == 0 else ()):
            # NumPy's files keep bfloat16 as plain bytes.
            variable.assign(saved[str(index)].view(variable.dtype.as_numpy_dtype))

    def keep_callbacks(self, callbacks: Sequence[keras.callbacks.Callback]) -> str:
        """Keep the callbacks' lists of arrays, and return their plain attributes as JSON."""
        plain: dict[str, dict[str, Any]] = {}
        arrays: Arrays = {}
        for key, callback in _keyed(callbacks):
            attributes = {k: v for k, v in vars(callback).items() if k != "params"}
            plain[key] = {name: value for name, value in attributes.items() if _is_plain(value)}
            for name, value in attributes.items():
                if isinstance(value, list) and all(type(one) is np.ndarray for one in value):
                    arrays |= {f"{key}/{name}/{index}": one for index, one in enumerate(value)}
        self._replace("callbacks/", arrays)
        return json.dumps(plain, default=lambda number: number.item())

    def restore_callbacks(self, callbacks: Sequence[keras.callbacks.Callback], saved: str) -> None:
        states, packed = json.loads(saved), io.BytesIO()
        arrays: dict[str, Any] = dict(self._under("callbacks/"))
        np.savez(packed, **arrays)  # Before NumPy 2.2, allow_pickle would be saved as an array.
        for path, array in np.load(io.BytesIO(self._peers.share(packed.getvalue()))).items():
            key, name, _ = path.split("/")
            states[key].setdefault(name, []).append(array)
        for key, callback in _keyed(callbacks):
            for name, value in states.get(key, {}).items():
                old = getattr(callback, name, None)
                # The program may hold the same list under another name.
                if isinstance(old, list) and isinstance(value, list):
                    old[:] = value
                else:
                    setattr(callback, name, value)

    def _under(self, prefix: str) -> Arrays:
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    def _replace(self, prefix: str, arrays: Arrays) -> None:
        others = {k: v for k, v in self.arrays.items() if not k.startswith(prefix)}
        self.arrays = others | {prefix + name: array for name, array in arrays.items()}


def history_as_json(history: keras.callbacks.History) -> str:
    return json.dumps([history.epoch, history.history], default=lambda v: np.asarray(v).tolist())


def history_from_json(model: keras.Model, text: str) -> keras.callbacks.History:
    model.history = history = keras.callbacks.History()
    history.set_model(model)
    history.epoch, history.history = json.loads(text)
    return history


def _keyed(
    callbacks: Sequence[keras.callbacks.Callback],
) -> Iterator[tuple[str, keras.callbacks.Callback]]:
    """Name the callbacks whose state matters, alike on workers that lack the chief's writers."""
    seen: Counter[str] = Counter()
    for callback in callbacks:
        remembers_best = isinstance(callback, keras.callbacks.ModelCheckpoint)
        if remembers_best or not isinstance(callback, fit_callbacks.WRITERS):
            seen[kind := type(callback).__name__] += 1
            yield f"{kind}{seen[kind]}", callback


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(one) for key, one in value.items())
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str | np.number | np.bool_)
