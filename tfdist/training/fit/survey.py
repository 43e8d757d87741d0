"""A Survey goes through a step once, to build what it builds and to learn what it uses."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdist.training.fit import sparse_rows
from tfdist.training.fit.copies import Copies, is_metric_state
from tfdist.training.fit.replica import Replica, Update, applied_to


class Survey(Replica):
    """Each of a Survey's tables is keyed by its variables' ids, as those cannot be hashed."""

    def __init__(self, copies: Copies, examples: int | None) -> None:
        super().__init__(copies, index=0, number=0, weight=tf.ones(()), examples=examples)
        self.variables: dict[int, keras.Variable | tf.Variable] = {}
        self.statistics: dict[int, keras.Variable] = {}
        """These are changed by each replica from its own share, as batch norm's averages are."""
        self.trained: dict[int, keras.Variable | tf.Variable] = {}
        self.updated: dict[int, keras.Variable] = {}
        """These are the optimizers' variables, and all others that an update uses."""
        self.on_replicas: set[int] = set()
        """These are used outside the updates."""
        self.whole_batch_lookups: set[int] = set()
        self.optimizers: list[keras.Optimizer] = []
        self.exchanges = False
        """This says whether the step needs the other replicas before it has its gradients."""
        self._from_tapes: list[Sequence[Any]] = []
        self._applied: dict[int, Any] = {}
        self._before: list[tuple[tf.Variable, tf.Tensor]] = []
        self._eager = tf.executing_eagerly()

    @property
    def reworked_gradients(self) -> set[int]:
        """Number the calls of a tape whose gradients do not all go straight to an optimizer."""
        return {
            number
            for number, gradients in enumerate(self._from_tapes)
            if any(one is not None and id(one) not in self._applied for one in gradients)
        }

    def from_tape(self, gradients: Sequence[Any], variables: Sequence[Any]) -> Sequence[Any]:
        self._from_tapes.append(gradients)
        self._note_lookups(gradients, variables)
        return gradients

    def _note_lookups(self, gradients: Sequence[Any], variables: Sequence[Any]) -> None:
        for gradient, variable in zip(gradients, variables, strict=False):
            sparse = isinstance(gradient, tf.IndexedSlices)
            if sparse and sparse_rows.is_for_whole_batch(gradient, self.examples):
                self.whole_batch_lookups.add(id(variable))

    def undo(self) -> None:
        """Put back what the step changed, if it ran eagerly and was not only traced."""
        while self._before:
            variable, value = self._before.pop()
            variable.assign(value)

    def copy_of(self, variable: keras.Variable) -> tf.Variable:
        first = self._copies.first(variable)
        if self._eager and id(variable) not in self.variables:
            self._before.append((first, tf.identity(first)))
        self.variables[id(variable)] = variable
        return first

    def read(self, variable: keras.Variable) -> tf.Variable:
        self._note_use(variable)
        return super().read(variable)

    def _note_use(self, variable: keras.Variable) -> None:
        if self._updating:
            self.updated[id(variable)] = variable
        else:
            self.on_replicas.add(id(variable))

    def assign(self, variable: keras.Variable, value: tf.Tensor) -> None:
        self._note_use(variable)
        super().assign(variable, value)
        if not (self._updating or is_metric_state(variable)) and "float" in variable.dtype:
            self.statistics[id(variable)] = variable

    def totals(self, values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        self.exchanges = True
        return list(values)

    def apply(
        self, original: Callable[..., Any], optimizer: keras.Optimizer, grads: Any, variables: Any
    ) -> None:
        if self._updating:
            original(optimizer, grads, variables)
            return
        self._applied |= {id(gradient): gradient for gradient in grads}
        for variable in applied_to(optimizer, variables):
            self.copy_of(variable)
            self.trained[id(variable)] = variable
        super().apply(original, optimizer, grads, variables)
        self.optimizers += [] if optimizer in self.optimizers else [optimizer]
        for variable in optimizer.variables:
            self.copy_of(variable)
            self.updated[id(variable)] = variable

    def _finish(self, update: Update, used: Sequence[Any], averaged: Sequence[Any]) -> None:
        update(averaged)
