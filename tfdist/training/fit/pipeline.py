"""Rewrite a tf.data pipeline so that its maps come last, where each worker runs only its part.

Batching, shuffling, repeating and taking never look at an element, so the maps can wait until
they are done. What is left in front of the maps is the raw stream. It is cheap, and every worker
reads all of it.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from tfdist.distribute.strategy import Strategy
from tfdist.training.fit import batches
from tfdist.training.fit.batches import Batch
from tfdist.training.fit.dataset_internals import Stage
from tfdist.training.fit.shares import first_example

TRIAL_EXAMPLES = 8
# A shuffle counts its epochs, so a second fit on one pipeline must find the same one again.
_RESHUFFLED: WeakKeyDictionary[tf.data.Dataset, tf.data.Dataset] = WeakKeyDictionary()


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    unconverted: Callable[..., Any] = tf.autograph.experimental.do_not_convert(function)
    return unconverted


def _is_static(spec: Any, *, but_first: bool = False) -> bool:
    return all(
        isinstance(leaf, tf.TensorSpec) and leaf.shape[but_first:].is_fully_defined()
        for leaf in tf.nest.flatten(spec)
    )


@dataclass(frozen=True)
class LateMap:
    function: Callable[[Any], Any]
    parallel_calls: int | None
    seeds: Sequence[tf.Variable] = ()

    @classmethod
    def of_examples(cls, stage: Stage) -> Self:
        return cls(stage.traced_function, stage.parallel_calls, stage.seed_states)

    @classmethod
    def of_batches(cls, stage: Stage) -> Self:
        leaves = tf.nest.flatten(stage.inputs[0].dataset.element_spec)
        fixed = any(getattr(leaf, "shape", None) and leaf.shape[:1] != [None] for leaf in leaves)
        # Tracing again is the last resort, since the names that it uses may have changed since.
        function = stage.python_function if fixed else stage.traced_function
        return cls(function, stage.parallel_calls, stage.seed_states)

    def over(self, keyed: tf.data.Dataset) -> tf.data.Dataset:
        """Map a dataset of pairs, and leave the first of each as it is."""
        function = _plain(lambda key, element: (key, self.function(element)))
        order = True if self.parallel_calls else None
        return keyed.map(function, self.parallel_calls, deterministic=order)


@dataclass
class Pipeline:
    raw: tf.data.Dataset
    """This yields the program's batches as they would be without the late maps."""
    repeatable: bool = True
    """This says whether workers whose raw streams start alike can be trusted to go on alike."""
    of_examples: list[LateMap] = field(default_factory=list)
    of_batches: list[LateMap] = field(default_factory=list)
    drops_remainder: bool = False
    read_ahead: int = 1
    options: tf.data.Options = field(default_factory=tf.data.Options)

    @classmethod
    def of(cls, dataset: tf.data.Dataset, strategy: Strategy) -> Self:
        """Rewrite `dataset`. All workers call this together, and take the chief's seeds."""
        head, stages = _movable_end(Stage(dataset))
        pipeline = cls(head.dataset, options=dataset.options())
        batched, intact = not any(stage.kind == "Batch" for stage in stages), True
        for stage in stages:
            raw = pipeline.raw
            if stage.kind == "Map":
                if batched:
                    pipeline.of_batches.append(LateMap.of_batches(stage))
                elif pipeline.of_examples or _is_static(raw.element_spec):
                    pipeline.of_examples.append(LateMap.of_examples(stage))
                else:  # Elements of many shapes cannot be batched before this map.
                    head = stage
                    pipeline.raw = stage.dataset if intact else _mapped(raw, stage)
                    continue
            elif stage.kind == "Shuffle":
                pipeline.raw = _shuffled(stage, raw, strategy, intact=intact)
            else:
                pipeline.raw = stage.dataset if intact else stage.redo(raw)
            intact = pipeline.raw is stage.dataset
            if stage.kind == "Batch":
                batched, pipeline.drops_remainder = True, bool(stage.number("drop_remainder"))
            if stage.kind == "Prefetch":
                pipeline.read_ahead = stage.number("buffer_size")
        pipeline.repeatable = head.is_repeatable()
        pipeline.raw = pipeline.with_options(pipeline.raw)
        return pipeline

    @property
    def has_maps(self) -> bool:
        return bool(self.of_examples or self.of_batches)

    @property
    def can_be_resized(self) -> bool:
        return _is_static(self.raw.element_spec, but_first=True)

    def with_options(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        in_order = tf.data.Options()
        in_order.deterministic = True
        return dataset.with_options(self.options.merge(in_order))

    def finished(self, raw: tf.data.Dataset, worker: int = 0, workers: int = 1) -> tf.data.Dataset:
        """Return pairs of a batch's size and this worker's part of it, with the late maps done."""

        def count(examples: tf.Tensor) -> tf.Tensor:
            start, stop = (first_example(w, workers, examples) for w in (worker, worker + 1))
            return tf.maximum(stop - start, 1)

        def part(*element: Any) -> tuple[tf.Tensor, Batch]:
            batch = element if type(raw.element_spec) is tuple else element[0]
            examples = batches.traced_size(batch)
            start = tf.minimum(first_example(worker, workers, examples), examples - 1)
            return examples, batches.cut(batch, start, start + count(examples))

        parts = _map_examples(raw.map(_plain(part)), self.of_examples, count)
        for late in self.of_batches:
            parts = late.over(parts)
        return self.with_options(parts.prefetch(self.read_ahead))

    def hash_of_maps(self, raw_batch: Batch) -> int:
        """Hash what the late maps make of a few examples, or return 0 if that is random."""
        if not self.has_maps:
            return 0
        few = batches.cut(raw_batch, 0, TRIAL_EXAMPLES)
        try:
            twice = self.finished(tf.data.Dataset.from_tensors(few).repeat(2))
            hashes = {batches.fingerprint(batch) for _, batch in twice}
        except Exception:  # Then the maps do not work on parts, which is found next.
            return 0
        return hashes.pop() if len(hashes) == 1 else 0

    def vary_seeds(self, worker: int) -> None:
        """Have Keras's random layers in the late maps draw differently on each worker."""
        for late in (*self.of_examples, *self.of_batches):
            for state in late.seeds:
                state.assign_add(tf.constant([worker, 0], state.dtype))

    def maps_work_on_parts(self, raw_batch: Batch) -> bool:
        """Try whether the maps of whole batches treat each example by itself, or at random."""
        if not self.of_batches:
            return True
        examples = min(batches.size(raw_batch), TRIAL_EXAMPLES)
        pair = (np.int64(examples), batches.cut(raw_batch, 0, examples))
        mapped = _map_examples(
            tf.data.Dataset.from_tensors(pair), self.of_examples, lambda count: count
        )
        _, batch = next(iter(mapped))
        try:
            for late in self.of_batches:
                whole = late.function(batch)
                if batches.sizes(whole) != {examples} or not _splits(late, batch, whole):
                    return False
                batch = whole
            _, finished = self.finished(self.raw).element_spec
        except Exception:  # A map that counts on its batch's size can fail in any way.
            return False
        # A map that pads to the longest example would give each part another width.
        return _has_free_width(mapped.element_spec[1]) or not _has_free_width(finished)


def _movable_end(stage: Stage) -> tuple[Stage, list[Stage]]:
    """Return the last stage that must stay as it is, and those after it. One of them batches."""
    stages: list[Stage] = []
    while stage.movable and not (stage.kind == "Batch" and any(s.kind == "Batch" for s in stages)):
        stages.insert(0, stage)
        (stage,) = stage.inputs
    return stage, stages


def _mapped(data: tf.data.Dataset, stage: Stage) -> tf.data.Dataset:
    mapped = LateMap.of_examples(stage).over(data.enumerate())
    return mapped.map(_plain(lambda _, element: element))


def _shuffled(
    stage: Stage, data: tf.data.Dataset, strategy: Strategy, *, intact: bool
) -> tf.data.Dataset:
    """Return the shuffle of `data`, in an order that is the same on every worker."""
    seeds = (stage.number("seed"), stage.number("seed2"))
    unseeded = seeds == (0, 0)
    chosen = np.array((1, secrets.randbits(31)) if unseeded else seeds, np.int64)
    table = strategy.gather(chosen.view(np.uint32))
    if intact and not unseeded and (table == table[0]).all():
        return stage.dataset
    if stage.dataset not in _RESHUFFLED:
        first, second = table[0].astype(np.uint32).view(np.int64).tolist()
        _RESHUFFLED[stage.dataset] = stage.reshuffle(data, (first, second))
    return _RESHUFFLED[stage.dataset]


def _map_examples(
    parts: tf.data.Dataset, maps: Sequence[LateMap], count: Callable[[tf.Tensor], tf.Tensor]
) -> tf.data.Dataset:
    """Map each example of pairs of a key and a part, which has `count(key)` examples."""
    if not maps:
        return parts
    examples = parts.map(_plain(lambda key, part: (tf.fill([count(key)], key), part))).unbatch()
    for late in maps:
        examples = late.over(examples)

    def batch(key: tf.Tensor, window: tf.data.Dataset) -> tf.data.Dataset:
        return window.batch(count(key)).map(_plain(lambda keys, part: (keys[0], part)))

    key_of = _plain(lambda key, _: key)
    return examples.group_by_window(key_of, _plain(batch), window_size_func=_plain(count))


def _splits(late: LateMap, batch: Batch, whole: Batch) -> bool:
    examples = batches.size(batch)
    is_random = not _alike(whole, late.function(batch))
    for start, stop in ((0, examples // 2), (examples // 2, examples)):
        part = late.function(batches.cut(batch, start, stop))
        if batches.sizes(part) != {stop - start}:
            return False
        if not (is_random or _alike(part, batches.cut(whole, start, stop))):
            return False
    return True


def _has_free_width(spec: Any) -> bool:
    dense = [leaf for leaf in tf.nest.flatten(spec) if isinstance(leaf, tf.TensorSpec)]
    return not _is_static(dense, but_first=True)


def _alike(*both: Batch) -> bool:
    flat = (tf.nest.flatten(batch, expand_composites=True) for batch in both)
    return all(
        a.shape == b.shape
        and (np.allclose(a, b, atol=1e-6) if a.dtype.is_floating else np.array_equal(a, b))
        for a, b in zip(*flat, strict=True)
        if a is not None
    )
