"""A FitInput turns any input of `fit` into shares, and splits it as early as is safe."""

import math
import random
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfdist.distribute.strategy import HOST, Strategy
from tfdist.models.keras_internals import IS_KERAS_3_13
from tfdist.training.fit import batches, shares
from tfdist.training.fit import keras_fit_internals as internals
from tfdist.training.fit.batches import Batch
from tfdist.training.fit.dataset_internals import Stage, parts_of_arrays
from tfdist.training.fit.dataset_pass import DatasetPass
from tfdist.training.fit.pipeline import LateMap, Pipeline
from tfdist.training.fit.shares import Shares

Split = Literal["none", "before", "after", "sent", "given"]


class ShareStream(Iterator[Shares]):
    """A ShareStream is one pass over a source. Every worker must read it in step."""

    def __init__(self, source: "FitInput", stream: Iterator[Shares]) -> None:
        self.source = source
        self._stream = stream

    def __next__(self) -> Shares:
        with tf.device(HOST):
            return next(self._stream)


class FitInput:
    """In a plain FitInput, every worker reads whole batches and keeps its replicas' shares.

    A global batch is `ratio` times the input's own. Every worker must make its source, and call
    each method, at the same time.
    """

    def __init__(self, strategy: Strategy, adapter: internals.Adapter, ratio: float) -> None:
        self.strategy = strategy
        self.adapter = adapter
        self.ratio = ratio
        self.dataset = adapter.get_tf_dataset()
        self._spec = batches.without_optionals(self.dataset.element_spec)
        self._whole = shares.WholeBatches(strategy, self._spec, ratio)
        self._split: Split = "after"
        self._count_batches()

    @property
    def split(self) -> Split:
        if self.strategy.workers == 1:
            return "none"
        return "sent" if self._whole.sent else self._split

    @property
    def has_cache(self) -> bool:
        stages = Stage(self.dataset).upstream() if isinstance(self.dataset, tf.data.Dataset) else ()
        return any(stage.kind == "Cache" for stage in stages)

    @property
    def can_restart(self) -> bool:
        """Say whether a pass may be left half done. A generator or a cache would lose by it."""
        return internals.input_kind(self.adapter) != "generator" and not self.has_cache

    def on_epoch_begin(self) -> None:
        self.adapter.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self.adapter.on_epoch_end()

    def __iter__(self) -> ShareStream:
        # A seeded shuffle counts its iterators, so one is made exactly when Keras would make one.
        with tf.device(HOST):
            return ShareStream(self, self._open())

    def _open(self) -> Iterator[Shares]:
        return self._whole.shares(self._batches())

    def _batches(self) -> Iterator[Batch]:
        if isinstance(self.dataset, tf.data.Dataset):
            stream: Iterator[Batch] = DatasetPass(self.dataset, self.adapter.num_batches)
        else:
            stream = iter(self.dataset)
        has_gaps = any(leaf is None for leaf in tf.nest.flatten(self._spec))
        return map(batches.without_optionals, stream) if has_gaps else stream

    def _count_batches(self) -> None:
        count = int(self.strategy.gather([self.adapter.num_batches or 0])[0, 0])
        # With a ratio this may be one too many, and Keras then stops where the input does.
        self.num_batches = math.ceil(count / self.ratio) or None

    def _all_agree(self, value: int) -> bool:
        table = self.strategy.gather([value])
        return bool((table == table[0]).all())

    def _parts(self, dataset: tf.data.Dataset) -> Iterator[Shares]:
        """Read pairs of a global batch's size and this worker's part of it."""
        pairs = DatasetPass(dataset, self.num_batches)
        return (shares.from_part(self.strategy, int(size), part) for size, part in pairs)

    def _dealt(self, stream: Iterator[Batch]) -> Iterator[Shares]:
        """Read batches that are this worker's alone, one for each of its replicas."""
        groups = shares.groups(stream, self.strategy.local_replicas)
        return shares.separate_batches(self.strategy, groups, self._spec)


class ArrayInput(FitInput):
    """Each worker gathers only its own rows, once all are known to hold the same arrays."""

    def __init__(self, strategy: Strategy, adapter: internals.Adapter) -> None:
        super().__init__(strategy, adapter, 1)
        if strategy.workers == 1:
            return
        self._indices, arrays, gather = parts_of_arrays(self.dataset)
        if self._all_agree(batches.fingerprint(arrays)):
            self._rows = LateMap(lambda wanted: gather.python_function((wanted, arrays)), None)
            self._mine = self._own_rows(self._indices)
            self._split = "before"

    def _open(self) -> Iterator[Shares]:
        if self._split != "before":
            return super()._open()
        if IS_KERAS_3_13:  # It shuffles by each process's own seed, and later ones by the epoch.
            return self._parts(self._own_rows(self._chiefs_indices()))
        return self._parts(self._mine)

    def _own_rows(self, indices: tf.data.Dataset) -> tf.data.Dataset:
        pipeline = Pipeline(indices, of_batches=[self._rows], read_ahead=2)
        return pipeline.finished(indices, self.strategy.rank, self.strategy.workers)

    def _chiefs_indices(self) -> tf.data.Dataset:
        examples, batch_size = internals.array_sizes(self.adapter)
        own = self._indices.rebatch(examples).get_single_element().numpy()
        order = np.frombuffer(self.strategy.share(own.tobytes()), own.dtype)
        return tf.data.Dataset.from_tensor_slices(order).batch(batch_size)


class PipelineInput(FitInput):
    """Each worker runs the maps of a tf.data pipeline on its own part, where that is safe.

    The first batch decides. It is put back, since reading it again would change a seeded order.
    """

    def __init__(self, strategy: Strategy, adapter: internals.Adapter, ratio: float) -> None:
        super().__init__(strategy, adapter, ratio)
        self._pipeline = Pipeline.of(self.dataset, strategy)
        self._reader: Callable[[], Iterator[Shares]] | None = None
        if not self._pipeline.repeatable:
            self._reader = super()._open

    def _open(self) -> Iterator[Shares]:
        return self._reader() if self._reader else self._first_pass(DatasetPass(self._pipeline.raw))

    def _first_pass(self, rest: DatasetPass) -> Iterator[Shares]:
        first = next(rest, None)
        alike = self._all_agree(batches.fingerprint(first)) and first is not None
        if not (alike and self._all_agree(self._pipeline.hash_of_maps(first))):
            self._reader = super()._open
            yield from self._reader()
            return
        read = self._choose_reader(first)
        self._reader = read(self._pipeline.raw)
        yield from read(rest.with_first(first))()

    def _choose_reader(
        self, first: Batch
    ) -> Callable[[tf.data.Dataset], Callable[[], Iterator[Shares]]]:
        strategy, pipeline, ratio = self.strategy, self._pipeline, self.ratio
        size = max(1, round(batches.size(first) * ratio))
        possible = (ratio == 1 or pipeline.can_be_resized) and pipeline.maps_work_on_parts(first)
        in_parts = bool(strategy.gather([possible]).all())
        dealt = not in_parts and ratio == strategy.replicas
        if pipeline.has_maps and (in_parts or dealt):
            self._split = "before"
            pipeline.vary_seeds(strategy.rank)

        def read(raw: tf.data.Dataset) -> Callable[[], Iterator[Shares]]:
            if in_parts:
                resized = raw if ratio == 1 else raw.rebatch(size, pipeline.drops_remainder)
                parts = pipeline.finished(resized, strategy.rank, strategy.workers)
                return lambda: self._parts(parts)
            whole = pipeline.finished(raw.shard(strategy.workers, strategy.rank) if dealt else raw)
            consume = self._dealt if dealt else self._whole.shares
            return lambda: consume(batch for _, batch in DatasetPass(whole))

        return read


class PyDatasetInput(FitInput):
    """Where each replica takes a whole batch, each worker loads only its own.

    That needs one order on all workers, so the epoch hooks draw from a common seed.
    """

    def __init__(self, strategy: Strategy, adapter: internals.Adapter, ratio: float) -> None:
        super().__init__(strategy, adapter, ratio)
        self._seeds = random.Random(strategy.gather([secrets.randbits(31)])[0, 0])
        self._undecided = True

    def on_epoch_begin(self) -> None:
        if self._undecided:
            self._undecided = False
            with self._common_draws():
                first = tf.nest.map_structure(_as_tensor, self.adapter.py_dataset[0])
            agreed = self._all_agree(batches.fingerprint(first))
            workers, rank = self.strategy.workers, self.strategy.rank
            if agreed and internals.deal_batches(self.adapter, workers, rank):
                self._split = "before"
        with self._common_draws():
            super().on_epoch_begin()

    def on_epoch_end(self) -> None:
        with self._common_draws() if self._undecided or self._split == "before" else nullcontext():
            super().on_epoch_end()

    def _open(self) -> Iterator[Shares]:
        return self._dealt(self._batches()) if self._split == "before" else super()._open()

    @contextmanager
    def _common_draws(self) -> Iterator[None]:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        seed = self._seeds.getrandbits(31)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _as_tensor(leaf: Any) -> Any:
    return tf.constant(leaf) if isinstance(leaf, np.ndarray) else None


class ShardedInput(FitInput):
    """The program has given each worker a shard, so a global batch is one batch from each."""

    def __init__(self, strategy: Strategy, adapter: internals.Adapter, ratio: float) -> None:
        super().__init__(strategy, adapter, ratio / strategy.workers)
        self._split = "given"

    def _count_batches(self) -> None:
        counts = self.strategy.gather([self.adapter.num_batches or 0])
        self.num_batches = math.ceil(counts.max() / self.ratio) if counts.all() else None

    def _open(self) -> Iterator[Shares]:
        strategy, stream = self.strategy, self._batches()
        if isinstance(self.dataset, tf.distribute.DistributedDataset):
            groups = (self._local_parts(batch) for batch in stream)
        else:
            stream = stream if self.ratio == 1 else batches.rescaled(stream, self.ratio)
            groups = (shares.split_locally(strategy, batch) for batch in stream)
        return shares.separate_batches(strategy, groups, self._spec)

    def _local_parts(self, batch: Batch) -> list[Batch]:
        return [part for part in self.strategy.local(batch) if batches.size(part)]


def _is_sharded(dataset: tf.data.Dataset, strategy: Strategy) -> bool:
    shards = [stage for stage in Stage(dataset).upstream() if stage.kind == "Shard"]
    indices = strategy.gather([sum(stage.number("index") for stage in shards)])
    return len(np.unique(indices)) > 1


def source_for(strategy: Strategy, ratio: float | None, **arguments: Any) -> FitInput:
    """Return the source for the input of `fit`, whose batches grow by `ratio` if one is given."""
    adapter = internals.make_adapter(**arguments)
    kind, scale = internals.input_kind(adapter), ratio or 1
    with tf.device(HOST):
        if kind == "arrays":
            if scale != 1:
                size = max(1, round(internals.array_sizes(adapter)[1] * scale))
                adapter = internals.make_adapter(**arguments | {"batch_size": size})
            return ArrayInput(strategy, adapter)
        several = strategy.workers > 1
        if kind == "tf.data":
            dataset = adapter.get_tf_dataset()
            if not isinstance(dataset, tf.data.Dataset) or _is_sharded(dataset, strategy):
                return ShardedInput(strategy, adapter, ratio or strategy.workers)
            if several or scale not in (1, strategy.replicas):
                return PipelineInput(strategy, adapter, scale)
        if kind == "PyDataset" and several and scale == strategy.replicas and adapter.num_batches:
            return PyDatasetInput(strategy, adapter, scale)
        return FitInput(strategy, adapter, scale)
