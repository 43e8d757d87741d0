"""Read a dataset once, and let go of it without a long wait.

Dropping an iterator joins the thread of tf.data's autotuner, which often misses its wake-up call
on a busy core. It then sleeps out its period, which is as long as the pass took, up to a minute.
"""

import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfdist.distribute.strategy import HOST
from tfdist.training.fit.batches import Batch
from tfdist.training.fit.dataset_internals import release_pipeline

# The pipeline's own stages stop before the autotuner is joined. They get this long to do so, since
# the next pass may use the same generator or cache file.
IDLE_SECONDS = 0.1
BUSY_SECONDS = 3.0


@dataclass
class _Progress:
    batches_left: int
    """This is negative where the number is not known."""


class DatasetPass(Iterator[Batch]):
    def __init__(self, dataset: tf.data.Dataset, batches: int | None = None) -> None:
        """Start a pass. `batches` is its length, for a dataset that cannot tell."""
        self._iterator = iter(dataset)
        self._progress = _Progress(batches or int(dataset.cardinality()))
        weakref.finalize(self, _close, dataset, self._iterator, self._progress).atexit = False

    def __next__(self) -> Batch:
        try:
            batch = next(self._iterator)
        except StopIteration:
            self._progress.batches_left = 0
            raise
        self._progress.batches_left -= 1
        return batch

    def with_first(self, first: Batch) -> tf.data.Dataset:
        """Return `first` and then the batches that are left, which last as long as this pass."""
        iterator, unconverted = self._iterator, tf.autograph.experimental.do_not_convert
        later = (
            tf.data.Dataset.from_tensors(0)
            .repeat()
            .map(unconverted(lambda _: iterator.get_next_as_optional()))
            .take_while(unconverted(lambda found: found.has_value()))
            .map(unconverted(lambda found: found.get_value()))
        )
        variant = tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(first))
        return tf.data.experimental.from_variant(variant, iterator.element_spec).concatenate(later)


def _close(dataset: tf.data.Dataset, iterator: tf.data.Iterator, progress: _Progress) -> None:
    def release() -> None:
        with tf.device(HOST):
            release_pipeline(dataset, iterator)

    thread = threading.Thread(target=release, name="closing a dataset")
    thread.start()
    thread.join(BUSY_SECONDS if progress.batches_left else IDLE_SECONDS)
