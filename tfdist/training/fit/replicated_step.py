"""Run a model's own `train_step` or `test_step` on every replica, as one step on one device."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import keras
import tensorflow as tf

from tfdist.data.tensorflow_internals import with_autograph
from tfdist.distribute.strategy import Strategy
from tfdist.models.keras_internals import all_layers
from tfdist.training.fit import batches, lineage
from tfdist.training.fit import keras_fit_internals as internals
from tfdist.training.fit.batches import Batch
from tfdist.training.fit.copies import Copies
from tfdist.training.fit.replica import Postponed, Replica
from tfdist.training.fit.shares import Shares
from tfdist.training.fit.survey import Survey
from tfdist.util.errors import InputError

Logs = Any


@lru_cache(maxsize=256)
def _as_tensor(weights: tuple[float, ...]) -> tf.Tensor:
    return tf.constant(weights, tf.float32)


class ReplicatedStep:
    def __init__(
        self,
        strategy: Strategy,
        copies: Copies,
        model: keras.Model,
        function: Callable[[Batch], Logs],
        alone: Callable[[Any], Logs],
    ) -> None:
        """Distribute `function`. `alone` is Keras's own way to run it on an iterator's batch."""
        self._strategy = strategy
        self._copies = copies
        self._model = model
        self._alone = alone
        # Replicas cannot meet inside a tf.function of their own.
        inner = getattr(function, "python_function", None)
        self._function = with_autograph(inner) if inner else function
        own = (keras.Model.train_step, keras.Model.test_step)
        self._is_keras_step = getattr(function, "__func__", None) in own and (
            type(model).compute_metrics is keras.Model.compute_metrics
        )
        self._survey: Survey | None = None
        self.surveyed_graph: tf.Graph | None = None
        self._step = self._make_step(exchanging=True)

    @property
    def survey(self) -> Survey:
        assert self._survey
        return self._survey

    @property
    def variables(self) -> list[keras.Variable]:
        return list(self.survey.variables.values())

    @property
    def only_in_store(self) -> list[keras.Variable]:
        """Return the variables that no replica needs, since only a store's device updates."""
        updated = self.survey.updated if self._strategy.store.device else {}
        needed = self.survey.on_replicas | self.survey.trained.keys()
        return [variable for key, variable in updated.items() if key not in needed]

    @property
    def uses_xla(self) -> bool:
        """Say whether XLA runs. It can where the all-reduce can be moved out of the step."""
        separable = self._is_keras_step and not self.survey.exchanges
        return bool(self._model.jit_compile) and (self._strategy.replicas == 1 or separable)

    def build(self, shares: Shares, *, training: bool) -> None:
        """Make every variable that the step needs, or refuse a step that would go wrong."""
        if self._survey:
            return
        if self._strategy.replicas > 1:
            self._check_layers()  # These would fail in the trace, for no clear reason.

        try:
            if self._model.run_eagerly:
                self._go_through(shares.parts[0])
                self.survey.undo()
            else:
                self.surveyed_graph = self.trace_alone(shares.parts[0])
                self._adopt_plain_variables(self.surveyed_graph)
            if self._strategy.replicas > 1:
                self.check(training=training)
            self._make_copies()
        except BaseException as error:
            self._survey = None
            if self._strategy.replicas > 1 and isinstance(error, ValueError):
                error.add_note(
                    f"Each replica sees only its share, here {shares.counts[0]} examples. Where "
                    "the step needs the batch's size, take it from ops.shape(x)[0]."
                )
            raise

    def trace_alone(self, batch: Batch) -> tf.Graph:
        """Survey the step as one replica takes it, on a batch or its specs."""
        return tf.function(self._go_through, autograph=False).get_concrete_function(batch).graph

    def _go_through(self, batch: Batch) -> None:
        self._survey = Survey(self._copies, batches.static_size(batch))
        with self._survey.active():
            self._function(batch)

    def _make_copies(self) -> None:
        """Make the copies now, since a nested tf.function would refuse to."""
        only_in_store = set(map(id, self.only_in_store))
        for key, variable in self.survey.variables.items():
            if key not in only_in_store:
                self._copies.of(variable)
            if self._strategy.store.device and key in self._updated:
                self._copies.kept(variable)

    @property
    def _updated(self) -> set[int]:
        return {*self.survey.updated, *self.survey.trained}

    def graph(self, shares: Shares) -> tf.Graph:
        """Return the traced step, where tfdist traces it."""
        if self._strategy.replicas == 1 or self._model.run_eagerly:
            return tf.Graph()
        return self._step.get_concrete_function(shares.parts, _as_tensor(shares.weights)).graph

    def __call__(self, shares: Shares) -> Logs:
        if self._strategy.replicas == 1:
            return self._alone(iter(shares.parts))
        return self._step(shares.parts, _as_tensor(shares.weights))

    def without_all_reduce(self) -> Callable[[Shares], Logs]:
        if self._strategy.replicas == 1:
            return self
        step = self._make_step(exchanging=False)
        return lambda shares: step(shares.parts, _as_tensor(shares.weights))

    def check(self, *, training: bool) -> None:
        """Refuse a step that cannot be right on several replicas."""
        self._check_layers()
        survey = self.survey
        if training and self._model.trainable_weights and not survey.optimizers:
            raise InputError(
                "train_step applies no gradients through a Keras optimizer, so there is no place "
                "at which to average them.",
                "Update the weights with optimizer.apply, or use one device.",
            )
        for variable in survey.trained.values():
            if isinstance(variable, keras.Variable):
                continue
            strategy = self._strategy
            if strategy.store.device or len(strategy.local(variable)) < strategy.local_replicas:
                raise InputError(
                    f"{variable.name} is a tf.Variable, which cannot be copied to each device.",
                    "Make it with add_weight or keras.Variable.",
                )

    def _adopt_plain_variables(self, graph: tf.Graph) -> None:
        """Have the tf.Variables that the step assigns saved and averaged like Keras's."""
        first, survey = self._copies.first, self.survey
        unknown = set(map(id, lineage.assigned_handles(graph)))
        unknown -= {id(first(variable).handle) for variable in self.variables}
        for variable in graph.variables:
            if id(first(variable).handle) in unknown:
                survey.variables[id(variable)] = variable
                survey.statistics |= {id(variable): variable} if variable.dtype.is_floating else {}
        if unknown and self._strategy.local_replicas > 1:
            raise InputError(
                "the step assigns to a plain tf.Variable, which each of this process's devices "
                "would change once more.",
                "Make it with add_weight or keras.Variable, or give each device its own process, "
                "as horovod does.",
            )

    def _check_layers(self) -> None:
        for layer in all_layers(self._model):
            if getattr(layer, "stateful", False):
                raise InputError(
                    f"the layer {layer.name} is stateful: it carries each row of a batch over to "
                    "the next batch, which cannot be kept up across replicas.",
                    "Use one device, or set stateful=False.",
                )

    def _make_step(self, *, exchanging: bool) -> Any:
        strategy = self._strategy

        def step(parts: Sequence[Batch], weights: tf.Tensor) -> Logs:
            generator = internals.global_generator()
            graph = tf.compat.v1.get_default_graph()
            if not tf.executing_eagerly() and graph.seed is not None:
                graph.seed += strategy.rank  # Otherwise tf.random gives all workers the same.

            fetched = self._updated - set(map(id, self.only_in_store))

            def on_replica(index: int, meet: Callable[..., Any]) -> Logs:
                internals.set_global_generator(generator)
                exchanges: dict[str, Any] = {
                    "sum_gradients": partial(meet, strategy.all_reduce),
                    "sum_in_store": partial(meet, strategy.sum_in_store),
                    "sum_exactly": partial(meet, strategy.sum_exactly),
                    "fetched": fetched,
                    "assigned": self.survey.statistics,
                }
                if not exchanging:
                    exchanges = {"sum_in_store": partial(meet, strategy.unsent)}
                replica = Replica(
                    self._copies,
                    index=index,
                    number=strategy.replica_ids[index],
                    weight=weights[index],
                    examples=batches.static_size(parts[index]),
                    whole_batch_lookups=self.survey.whole_batch_lookups,
                    reworked_gradients=self.survey.reworked_gradients,
                    **exchanges,
                )
                with replica.active():
                    return self._on_replica(replica, parts[index])

            return strategy.each(on_replica)[0]

        if self._model.run_eagerly:
            return step
        return tf.function(step, autograph=False, reduce_retracing=True)

    def _on_replica(self, replica: Replica, batch: Batch) -> Logs:
        replica.watch_metrics(self.variables)
        if self.uses_xla:
            self._around_xla(replica, batch)
            logs = self._model.get_metrics_result()
        else:
            logs = self._function(batch)
        replica.finish_metrics()
        return logs if self._is_keras_step else _averaged(replica, logs)

    def _around_xla(self, replica: Replica, batch: Batch) -> None:
        """Compile the gradients and the update apart. No all-reduce can run inside XLA."""
        compiled = partial(tf.function, autograph=False, jit_compile=True)
        updates: list[Postponed] = []

        def gradients(batch: Batch) -> list[Sequence[Any]]:
            replica.postponed = []
            self._function(batch)
            postponed, replica.postponed = replica.postponed, None
            updates[:] = [update for _, update in postponed]
            return [found for found, _ in postponed]

        for found, update in zip(compiled(gradients)(batch), updates, strict=True):
            update(found, compiled)


def _averaged(replica: Replica, logs: Logs) -> Logs:
    """Average the numbers that a user's step returns, so that callbacks decide alike."""
    flat = tf.nest.flatten(logs)
    places = [
        place
        for place, value in enumerate(flat)
        if isinstance(value, tf.Tensor) and value.dtype.is_floating and value.shape.rank == 0
    ]
    means = replica.totals([replica.weighted(tf.cast(flat[p], tf.float64)) for p in places])
    for place, mean in zip(places, means, strict=True):
        flat[place] = tf.cast(mean, flat[place].dtype)
    return tf.nest.pack_sequence_as(logs, flat)
