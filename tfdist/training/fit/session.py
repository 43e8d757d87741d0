"""A Session is one call of `fit`, in which Keras's own loop reads shares and takes joint steps."""

import math
from collections.abc import Callable
from typing import Any

import keras

from tfdist.distribute.strategy import Strategy
from tfdist.models.keras_internals import all_layers
from tfdist.training.fit import fit_callbacks
from tfdist.training.fit.copies import Copies
from tfdist.training.fit.keras_fit_internals import EpochCursor
from tfdist.training.fit.replicated_step import Logs, ReplicatedStep
from tfdist.training.fit.shares import Shares
from tfdist.training.fit.sources import ShareStream, source_for
from tfdist.util.digests import digest
from tfdist.util.errors import InputError

Arguments = dict[str, Any]
"""These are all the arguments of `fit`, by name."""
_LOOKUPS = (keras.layers.StringLookup, keras.layers.IntegerLookup)


class Session:
    ratio: float | None = None
    """Global batches are this many times the input's own, if it is set."""
    chief_only: tuple[type, ...] = fit_callbacks.WRITERS

    def __init__(self, strategy: Strategy, copies: Copies, model: keras.Model) -> None:
        self.strategy = strategy
        self.copies = copies
        self.model = model
        self.cursors: list[EpochCursor] = []
        """The first goes through the training data, and the second through the validation data."""
        self.step: ReplicatedStep | None = None
        """This is the training step, once it has run."""
        self.variables: list[keras.Variable] = []
        """These are the model's, and all others that the training step uses."""
        self._ready: list[ReplicatedStep] = []
        self._spread = False

    def fit(self, keras_fit: Callable[..., Any], arguments: Arguments) -> Any:
        if self.strategy.workers > 1:
            self._share_callbacks(arguments)
        return keras_fit(self.model, **arguments)

    def cursor(self, steps_per_execution: int, **arguments: Any) -> EpochCursor:
        """Make what Keras iterates over. Each execution is one step, since replicas meet in it."""
        source = source_for(self.strategy, self.ratio, **arguments)
        steps = arguments["steps_per_epoch"]
        scaled = math.ceil(steps / (self.ratio or 1)) if steps and steps > 0 else steps
        after = self.after_validation if self.cursors else self.after_training
        self.cursors.append(EpochCursor(source, scaled, after))
        return self.cursors[-1]

    def take_step(self, step: ReplicatedStep, stream: ShareStream, *, training: bool) -> Logs:
        shares = next(stream)
        self.get_ready(step, shares, training=training)
        return step(shares)

    def get_ready(self, step: ReplicatedStep, shares: Shares, *, training: bool) -> None:
        """Before a step's first run, give all replicas the chief's variables."""
        if step not in self._ready:
            step.build(shares, training=training)
            self._ready.append(step)
            if training:
                self.step = step
                self.variables = list(
                    {id(v): v for v in step.variables + self.model.variables}.values()
                )
                self.restore()
            # Validation has the trained variables already, but may have some of its own.
            known = set() if training else set(map(id, self.variables))
            wanted = self.variables if training else step.variables
            self.copies.broadcast([variable for variable in wanted if id(variable) not in known])
            self.copies.move_to_store(step.only_in_store)
            if training and self.strategy.workers > 1:
                self._align_preprocessing()
        if not self._spread:
            # A callback may have changed the first copies behind Keras's back.
            self.copies.spread(step.variables)
            self._spread = True

    def _align_preprocessing(self) -> None:
        """Deal with what layers have learned from each worker's data, and keep in no variable."""
        layers = all_layers(self.model)
        for layer in layers:
            if isinstance(layer, keras.layers.Normalization) and layer.weights:
                layer.finalize_state()
        words = [layer.get_vocabulary() for layer in layers if isinstance(layer, _LOOKUPS)]
        hashes = self.strategy.gather([int(digest([list(map(str, one)) for one in words], 12), 16)])
        if (hashes != hashes[0]).any():
            raise InputError(
                "the workers' models have different vocabularies.",
                "Make them from the same data on every worker, and sort any that come from a set.",
            )

    def restore(self) -> None:
        """Change the chief's variables between their creation and their broadcast."""

    def after_training(self) -> None:
        """End an epoch's training, before validation and the callbacks."""
        self.average_statistics()
        self._spread = False

    def after_validation(self) -> None:
        self._spread = False

    def average_statistics(self) -> None:
        if self.step and self.strategy.replicas > 1:
            self.copies.average(list(self.step.survey.statistics.values()))

    def close(self) -> None:
        """Pass on what Keras and the callbacks did to the first copies as `fit` ended."""
        for step in self._ready:
            self.copies.move_back(step.only_in_store)
            self.copies.spread(step.variables)

    def _share_callbacks(self, arguments: Arguments) -> None:
        callbacks = fit_callbacks.listed(arguments["callbacks"])
        if self.strategy.rank:
            callbacks = [one for one in callbacks if not isinstance(one, self.chief_only)]
            arguments["verbose"] = 0
        arguments["callbacks"] = [*callbacks, fit_callbacks.Agreement(self.strategy, callbacks)]
