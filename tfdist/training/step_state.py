"""Present the built-in step's variables as a checkpoint holds them, however they are laid out."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from tfdist.distribute.strategy import Strategy
from tfdist.training.loss_scale import LossScale
from tfdist.training.optimizer import Optimizer
from tfdist.training.replicas import mean_statistics, named_variables
from tfdist.worker.pausing import Arrays


class StepState:
    """A StepState is everything that later steps depend on. It is the built-in loop's `State`.

    A checkpoint has an array for each of the model's weights in each of the optimizer's slots.
    """

    def __init__(
        self,
        strategy: Strategy,
        model: keras.Model,
        optimizer: Optimizer,
        loss_scale: LossScale | None,
    ) -> None:
        self._strategy = strategy
        self._model = model
        self._weights = optimizer.weights
        self._slots = optimizer.slots
        self._whole: Mapping[str, tf.Variable] = (
            {name: variable.value for name, variable in named_variables(model).items()}
            | optimizer.counters
            | (loss_scale.variables if loss_scale else {})
        )
        pairs = [*zip(self._weights.variables, optimizer.variables, strict=True)]
        pairs += [(loss_scale.scale, loss_scale.kept_scale)] if loss_scale else []
        self._kept = [(own, kept) for own, kept in pairs if kept is not own]
        """These pair each variable that the replicas fetch with the store's."""

    @property
    def variables(self) -> list[tf.Variable]:
        """Return the model's, the optimizer's and the loss scale's variables."""
        return [*self._whole.values(), *(one for slot in self._slots.values() for one in slot)]

    def shapes(self) -> dict[str, tuple[tuple[int, ...], str]]:
        alike = dict(self._whole)
        for slot in self._slots:
            alike |= zip(self._names(slot), self._weights.of_model, strict=True)
        return {name: (tuple(v.shape), v.dtype.name) for name, v in alike.items()}

    def publish(self) -> None:
        """Bring the model's variables up to date. Every worker calls it, between steps."""
        self._weights.publish()

    def snapshot(self) -> Arrays:
        self.publish()
        means = mean_statistics(self._strategy, self._model)
        if self._strategy.rank:
            return {}
        arrays = {name: self._first(variable).numpy() for name, variable in self._whole.items()}
        for slot, variables in self._slots.items():
            parts = self._weights.split([self._first(variable).numpy() for variable in variables])
            arrays |= zip(self._names(slot), parts, strict=True)
        return arrays | means

    def load(self, arrays: Arrays) -> None:
        for name, variable in self._whole.items():
            self._first(variable).assign(arrays.pop(name))
        for slot, variables in self._slots.items():
            values = self._weights.join(list(map(arrays.pop, self._names(slot))))
            for variable, value in zip(variables, values, strict=True):
                self._first(variable).assign(value)

    def broadcast(self) -> None:
        self._strategy.broadcast(self.variables)
        self.adopt()

    def adopt(self) -> None:
        """Go on from the model's variables, which must be alike on all replicas."""
        self._weights.adopt()
        self.fill_store()

    def fill_store(self) -> None:
        for own, kept in self._kept:
            kept.assign(self._first(own))

    def fetch(self) -> None:
        """Give every local replica the store's values."""
        for own, kept in self._kept:
            with tf.device(kept.device):
                value = kept.read_value()
            for copy in self._strategy.local(own):
                with tf.device(copy.device):
                    tf.raw_ops.AssignVariableOp(resource=copy.handle, value=value)

    def _names(self, slot: str) -> list[str]:
        return [f"{slot}/{index}" for index in range(len(self._weights.of_model))]

    def _first(self, variable: tf.Variable) -> tf.Variable:
        return self._strategy.local(variable)[0]
