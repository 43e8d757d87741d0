"""Define feeds, which turn a batch of example indices into model input on a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import tensorflow as tf

from tfdist.data import augment
from tfdist.data.draws import DRAWS, count_draws
from tfdist.data.example_order import Shard
from tfdist.data.feed_base import FeedBase
from tfdist.data.stream import evaluation_indices, training_indices
from tfdist.spec.prepared_data import DataSummary, PreparedData, Split
from tfdist.spec.run_spec import RunSpec

# A payload is whatever a feed sends from the host to the device for one batch.
Payload = Any

PREFETCH_STEPS = 2


class Feed(FeedBase, ABC):
    """A Feed supplies examples in two halves: `read` runs on the host and `decode` on the device.

    In training, each example's `augment_copies` copies lie side by side, in the payload and after.
    """

    @abstractmethod
    def read(self, split: Split, indices: tf.Tensor, draws: tf.Tensor | None) -> Payload:
        """Fetch these examples and no others. `draws` has a row for each copy to be augmented."""

    @abstractmethod
    def decode(self, split: Split, payload: Payload) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the model's input and labels. Built-in data gives normalised float32 images."""

    def requests(self, shard: Shard, seed: int, first_step: int = 0) -> tf.data.Dataset:
        """Return the indices and draws that `training` reads."""
        return self._requests_from(training_indices, shard, seed, first_step)

    def training(self, shard: Shard, seed: int, first_step: int = 0) -> tf.data.Dataset:
        read = partial(self.read, "train")
        return self._finish(self._load(self.requests(shard, seed, first_step), read, shard), shard)

    def evaluation(self, shard: Shard) -> tf.data.Dataset:
        requests = evaluation_indices(shard, self.summary.test_size)
        payloads = self._load(requests, lambda indices, _: self.read("test", indices, None), shard)
        weights = requests.map(lambda _, weights: weights)
        return self._finish(tf.data.Dataset.zip(payloads, weights), shard)

    def _load(self, requests: tf.data.Dataset, read: Any, shard: Shard) -> tf.data.Dataset:
        return requests.map(read)

    def _finish(self, batches: tf.data.Dataset, shard: Shard) -> tf.data.Dataset:
        options = tf.data.Options()
        options.autotune.enabled = False  # Its buffers would grow as the run goes on.
        return batches.prefetch(PREFETCH_STEPS * len(shard.replica_ids)).with_options(options)

    @property
    def _augments_on_device(self) -> bool:
        return count_draws(self.spec) == DRAWS

    def _on_host(self, load: Callable[[Split], Iterable[Any]]) -> dict[Split, list[tf.Tensor]]:
        # Eager tensors are captured by reference, where arrays would be copied into the graph.
        with tf.device("/device:CPU:0"):
            return {split: list(map(tf.constant, load(split))) for split in self._used_splits}

    def _pool(self, array: Any) -> tf.Variable | tf.Tensor:
        """Keep `array` where `decode` runs: on every device, or under `fit` on the host."""
        if not self.spec.uses_fit:
            return tf.Variable(array, trainable=False)
        with tf.device("/device:CPU:0"):
            return tf.constant(array)

    def _rows(self, pool: tf.Variable | tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(pool if self.spec.uses_fit else pool.value(), indices)

    def _copied(self, values: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        """Repeat the rows of `values`, so that there is one for each row of `draws`."""
        copies = self.spec.augment_copies
        if draws is None or copies == 1:
            return values
        return tf.gather(values, tf.range(values.shape[0] * copies) // copies)

    def _resized(self, images: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        if self.spec.augment == "resized-crop":
            return augment.resized_crop(images, draws, self.image_size)
        if images.shape[1:3] == self.image_size:
            return images
        return tf.image.resize(images, self.image_size)

    def _cut_out(self, images: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        if draws is None or not self.spec.cutout:
            return images
        return augment.cut_out(images, draws, self.spec.cutout)


class ByteFeed(Feed):
    """A ByteFeed sends real images to the device as bytes, and normalises them there."""

    def __init__(self, spec: RunSpec, summary: DataSummary, prepared: PreparedData) -> None:
        super().__init__(spec, summary)
        self._prepared = prepared

    def decode(self, split: Split, payload: Payload) -> tuple[tf.Tensor, tf.Tensor]:
        images, labels, *rest = payload
        draws = rest[0] if rest else None
        images = (tf.cast(images, tf.float32) - self._prepared.mean) / self._prepared.std
        return self._cut_out(self._resized(images, draws), draws), labels

    def _payload(self, images: tf.Tensor, labels: tf.Tensor, draws: tf.Tensor | None) -> Payload:
        # TensorFlow keeps int32 tensors on the host, which would cost a GPU a copy per step.
        labels = tf.cast(labels, tf.int64)
        if draws is None:
            return images, labels
        if self.spec.augment == "crop-flip":
            images = augment.crop_and_flip(images, draws)
        return (images, labels, draws) if self._augments_on_device else (images, labels)


class ArrayFeed(ByteFeed):
    """An ArrayFeed holds a small dataset in host memory."""

    def __init__(self, spec: RunSpec, summary: DataSummary, prepared: PreparedData) -> None:
        super().__init__(spec, summary, prepared)
        self._splits = self._on_host(prepared.load)

    def read(self, split: Split, indices: tf.Tensor, draws: tf.Tensor | None) -> Payload:
        indices = self._copied(indices, draws)
        images, labels = (tf.gather(tensor, indices) for tensor in self._splits[split])
        return self._payload(images, labels, draws)
