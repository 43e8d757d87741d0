"""A Replica stands between Keras and the variables while one replica's step is traced.

To Keras it looks as if the step ran alone on its share of the batch. Every mean over that share
becomes one over the global batch when it is multiplied by the replica's `weight` and summed.
"""

import itertools
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from tfdist.data.tensorflow_internals import tracing_afresh
from tfdist.distribute.weight_store import ON_REPLICAS, WeightStore
from tfdist.training.fit import keras_fit_internals as internals
from tfdist.training.fit import lineage, sparse_rows
from tfdist.training.fit.copies import Copies, is_metric_state

Reduce = Callable[[Sequence[Any]], Sequence[Any]]
Update = Callable[[Sequence[Any]], None]
Postponed = Callable[[Sequence[Any], Callable[[Update], Update]], None]
"""This takes a replica's gradients, and a function that compiles the update."""

_THREAD = threading.local()


def current_replica() -> "Replica | None":
    replica: Replica | None = getattr(_THREAD, "replica", None)
    return replica


class Replica:
    def __init__(
        self,
        copies: Copies,
        *,
        index: int,
        number: int,
        weight: tf.Tensor,
        examples: int | None,
        sum_gradients: Reduce = list,
        sum_in_store: Reduce = list,
        sum_exactly: Reduce = list,
        fetched: Container[int] = (),
        assigned: Container[int] = (),
        whole_batch_lookups: Container[int] = (),
        reworked_gradients: Container[int] = (),
    ) -> None:
        self.number = number
        """This counts over all workers, while `index` counts within this one."""
        self.weight = weight
        """This is the replica's share of the global batch. It is 0 for one that has no share."""
        self.examples = examples
        """This is the size of the replica's batch, unless the trace is for any size."""
        self.in_compiled_loss = False
        self.postponed: list[tuple[Sequence[Any], Postponed]] | None = None
        """While this is a list, it collects each update's gradients, and a way to apply them."""
        self._copies = copies
        self._index = index
        self._sum_gradients = sum_gradients
        self._sum_in_store = sum_in_store
        self._sum_exactly = sum_exactly
        self._fetched = fetched
        self._assigned = assigned
        self._whole_batch_lookups = whole_batch_lookups
        self._reworked_gradients = reworked_gradients
        self._updating = False
        self._graph = tf.compat.v1.get_default_graph()
        self._totals: dict[int, tuple[keras.Variable, tf.Tensor]] = {}
        self._seen: set[int] = set()
        self._changed: set[int] = set()
        self._summed = False
        self._may_change = False
        self._tape_calls = itertools.count()
        self._averaged_early: set[int] = set()
        self._common: list[Any] = []

    def _is_at_top(self) -> bool:
        return tf.compat.v1.get_default_graph() is self._graph

    @contextmanager
    def active(self) -> Iterator[None]:
        _THREAD.replica = self
        try:
            with tracing_afresh():
                yield
        finally:
            _THREAD.replica = None

    # Variables

    def copy_of(self, variable: keras.Variable) -> tf.Variable:
        if self._updating and self._copies.store.device:
            return self._copies.kept(variable)
        return self._copies.of(variable)[self._index]

    def read(self, variable: keras.Variable) -> tf.Variable:
        """Return this replica's copy. A metric's state is first summed over the replicas."""
        self._seen.add(id(variable))
        if id(variable) in self._changed and self._is_at_top():
            self._sum_metrics()
        return self.copy_of(variable)

    def assign(self, variable: keras.Variable, value: tf.Tensor) -> None:
        copy = self.copy_of(variable)
        value = tf.cast(value, copy.dtype)
        if id(variable) in self._totals:
            self._changed.add(id(variable))
            # A nested tf.function may be called again, and change it without passing here.
            self._may_change |= not self._is_at_top()
            if id(variable) not in self._seen and copy.dtype.is_floating:
                # A value that does not build on the old one is a mean over this share.
                old = self._totals[id(variable)][1]
                value = old + (value - old) * tf.cast(self.weight, copy.dtype)
        copy.assign(value)

    def add(self, variable: keras.Variable, amount: Any) -> None:
        """Add to a metric's state, which needs no sum over the replicas yet."""
        self._seen.add(id(variable))
        copy = self.copy_of(variable)
        self.assign(variable, copy + tf.cast(amount, copy.dtype))

    # Metrics

    def watch_metrics(self, variables: Sequence[keras.Variable]) -> None:
        """Note each metric's state before the step. Every replica holds the totals of all."""
        for variable in filter(is_metric_state, variables):
            self._totals[id(variable)] = variable, self.copy_of(variable).read_value()

    def finish_metrics(self) -> None:
        if self._changed or self._may_change or not self._summed:
            self._sum_metrics()

    def _sum_metrics(self) -> None:
        self._changed.clear()
        self._summed = True
        watched = list(self._totals.values())
        gains = []
        for variable, old in watched:
            gain = tf.cast(self.copy_of(variable), tf.float64) - tf.cast(old, tf.float64)
            gains.append(self.weighted(gain) if variable.aggregation == "mean" else gain)
        for (variable, old), gain in zip(watched, self.totals(gains), strict=True):
            new = tf.cast(tf.cast(old, tf.float64) + gain, old.dtype)
            self.copy_of(variable).assign(new)
            self._totals[id(variable)] = variable, new

    # Sums over the replicas

    def weighted(self, value: tf.Tensor) -> tf.Tensor:
        return tf.math.multiply_no_nan(value, tf.cast(self.weight, value.dtype))

    def unweighted(self, value: tf.Tensor) -> tf.Tensor:
        """Return what must stand in a mean's place for the replicas' values to be added up."""
        return tf.math.divide_no_nan(value, tf.cast(self.weight, value.dtype))

    def totals(self, values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Sum small tensors over the replicas that have a share, in one exchange."""
        if not values:
            return []
        flat = tf.concat([tf.reshape(tf.cast(value, tf.float64), [-1]) for value in values], 0)
        (total,) = self._sum_exactly([tf.where(self.weight > 0, flat, tf.zeros_like(flat))])
        parts = tf.split(total, tf.stack([tf.size(value) for value in values]), num=len(values))
        return [
            tf.cast(tf.reshape(part, tf.shape(value)), value.dtype)
            for part, value in zip(parts, values, strict=True)
        ]

    # Gradients

    def from_tape(self, gradients: Sequence[Any], variables: Sequence[Any]) -> Sequence[Any]:
        """Average at once the gradients that the step works on before it applies them."""
        if next(self._tape_calls) not in self._reworked_gradients or not self._is_at_top():
            return gradients
        averaged = self._averaged(gradients, variables, self._sum_gradients, ON_REPLICAS)
        self._averaged_early.update(map(id, variables))
        self._common += averaged
        return averaged

    def apply(
        self, original: Callable[..., Any], optimizer: keras.Optimizer, grads: Any, variables: Any
    ) -> None:
        """Average the gradients, and only then let the optimizer unscale, clip and apply them."""
        if self._updating:  # An optimizer that wraps others has already had them averaged.
            original(optimizer, grads, variables)
            return

        def update(averaged: Sequence[Any]) -> None:
            self._updating = True
            try:
                original(optimizer, list(averaged), variables)
            finally:
                self._updating = False

        trained = applied_to(optimizer, variables)
        used = [*trained, *optimizer.variables]

        def sum_and_update(own: Sequence[Any], compiled: Callable[[Update], Update]) -> None:
            averaged = self._averaged(own, trained, self._sum_in_store, self._copies.store)
            self._finish(compiled(update), used, averaged)

        early = self._averaged_early.issuperset(map(id, trained))
        if self.postponed is not None:
            self.postponed.append((grads, sum_and_update))
        elif early and not lineage.may_differ_between_replicas(grads, self._common):
            self._finish(update, used, grads)
        else:
            sum_and_update(grads, lambda plain: plain)

    def _finish(self, update: Update, used: Sequence[Any], averaged: Sequence[Any]) -> None:
        """Update this replica's copies, or have the first replica update the store's for all."""
        copies = self._copies
        if not copies.store.device:
            update(averaged)
            return
        fetched = [variable for variable in used if id(variable) in self._fetched]
        if self._index == 0:
            for variable in (one for one in fetched if id(one) in self._assigned):
                copies.kept(variable).assign(self.copy_of(variable))
            with copies.store.scope():
                update(averaged)
        for variable in fetched:
            self.copy_of(variable).assign(copies.kept(variable))

    def _averaged(
        self, gradients: Sequence[Any], variables: Sequence[Any], reduce: Reduce, to: WeightStore
    ) -> list[Any]:
        given = {place: one for place, one in enumerate(gradients) if one is not None}
        to_merge = [
            place
            for place, (one, variable) in enumerate(zip(gradients, variables, strict=False))
            if isinstance(one, tf.IndexedSlices) and id(variable) in self._whole_batch_lookups
        ]
        given |= {place: sparse_rows.with_places(given[place]) for place in to_merge}
        sums = reduce(list(map(self._to_send, given.values()))) if given else ()
        with to.scope():
            found = {p: _received(total, given[p]) for p, total in zip(given, sums, strict=True)}
            found |= {place: sparse_rows.merged(found[place]) for place in to_merge}
        return [found.get(place) for place in range(len(gradients))]

    def _to_send(self, gradient: Any) -> Any:
        if isinstance(gradient, tf.IndexedSlices):
            values = self._to_send(gradient.values)
            return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
        tensor = tf.convert_to_tensor(gradient)
        # Horovod cannot send bfloat16.
        return self.weighted(tf.cast(tensor, tf.float32) if tensor.dtype == tf.bfloat16 else tensor)


def applied_to(optimizer: keras.Optimizer, variables: Any) -> Sequence[Any]:
    """Return the variables of a call of `apply`, which may name none."""
    return list(variables or (internals.built_variables(optimizer) if optimizer.built else ()))


def _received(total: Any, like: Any) -> Any:
    if isinstance(total, tf.IndexedSlices):
        values = tf.ensure_shape(total.values, [None, *like.values.shape[1:]])
        return tf.IndexedSlices(tf.cast(values, like.dtype), total.indices, like.dense_shape)
    return tf.ensure_shape(tf.cast(total, like.dtype), like.shape)
