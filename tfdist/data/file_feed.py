"""Feed a dataset that stays on disk as encoded images."""

from typing import Any

import tensorflow as tf

from tfdist.data import augment
from tfdist.data.draws import CENTRAL_SHARE
from tfdist.data.example_order import Shard
from tfdist.data.feed import ByteFeed, Payload
from tfdist.data.index import Index
from tfdist.spec.prepared_data import SPLITS, DataSummary, PreparedData, Split
from tfdist.spec.run_spec import RunSpec

READS_PER_REPLICA = 4  # Fetching several batches at once hides the latency of a network disk.


class FileFeed(ByteFeed):
    """Python fetches a batch's bytes, and TensorFlow decodes them in parallel, without the GIL."""

    streamed = True

    def __init__(
        self, spec: RunSpec, summary: DataSummary, prepared: PreparedData, threads: int = 1
    ) -> None:
        super().__init__(spec, summary, prepared)
        self._threads = threads
        self._indexes = {split: Index(prepared.folder, split) for split in SPLITS}
        self._crops = not prepared.own_size or spec.augment == "resized-crop"
        self._host_size: tuple[int, int] = (
            self.image_size if self._crops else (summary.shape[0], summary.shape[1])
        )

    def read(self, split: Split, indices: tf.Tensor, draws: tf.Tensor | None) -> Payload:
        """Fetch encoded images, each with a label, a box, a flip and draws for every copy."""
        batch = indices.shape[0]
        files, sizes, labels = tf.numpy_function(
            self._indexes[split].fetch, [indices], [tf.string, tf.int32, tf.int32], stateful=False
        )
        sizes = self._copied(tf.ensure_shape(sizes, (batch, 2)), draws)
        copies = {"labels": self._copied(tf.ensure_shape(labels, (batch,)), draws)}
        if draws is not None and self.spec.augment == "resized-crop":
            copies |= {"boxes": augment.random_boxes(sizes, draws), "flips": augment.flipped(draws)}
        else:
            share = CENTRAL_SHARE if self._crops else 1.0
            copies["boxes"] = augment.central_boxes(sizes, self._host_size, share)
        if draws is not None:
            copies["draws"] = draws
        by_example = {key: tf.reshape(t, (batch, -1, *t.shape[1:])) for key, t in copies.items()}
        return tf.ensure_shape(files, (batch,)), by_example

    def _load(self, requests: tf.data.Dataset, read: Any, shard: Shard) -> tf.data.Dataset:
        def join(copies: dict[str, tf.Tensor]) -> Payload:
            flat = {key: tf.reshape(t, (-1, *t.shape[2:])) for key, t in copies.items()}
            return self._payload(flat["images"], flat["labels"], flat.get("draws"))

        batches = (
            requests.map(read, num_parallel_calls=READS_PER_REPLICA * len(shard.replica_ids))
            .unbatch()
            .map(self._decode_file, num_parallel_calls=self._threads)
            .batch(shard.batch_size, drop_remainder=True)
        )
        return batches.map(join).repeat()  # unbatch() forgets that the stream is endless.

    def _finish(self, batches: tf.data.Dataset, shard: Shard) -> tf.data.Dataset:
        options = tf.data.Options()
        # With separate threads, waiting for a disk never holds up the model's ops.
        reads = READS_PER_REPLICA * len(shard.replica_ids)
        options.threading.private_threadpool_size = self._threads + reads
        options.threading.max_intra_op_parallelism = 1
        return super()._finish(batches, shard).with_options(options)

    def _resized(self, images: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        return images if self._crops else super()._resized(images, draws)

    def _decode_file(self, file: tf.Tensor, copies: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Decode an image once, and only the part that some copy needs."""
        boxes = tf.cast(copies["boxes"], tf.int32)
        corner = tf.reduce_min(boxes[:, :2], axis=0)
        extent = tf.reduce_max(boxes[:, :2] + boxes[:, 2:], axis=0) - corner
        region = _decode(file, corner, extent, self.summary.shape[2])
        count = boxes.shape[0]
        if "flips" not in copies:  # Then the boxes are all the same.
            return copies | {"images": tf.stack([_resize(region, self._host_size)] * count)}

        def crop(choice: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            box, flip = choice
            image = _resize(_slice(region, box[:2] - corner, box[2:]), self._host_size)
            return tf.cond(flip, lambda: tf.reverse(image, [1]), lambda: image)

        images = tf.map_fn(crop, (boxes, copies["flips"]), fn_output_signature=tf.uint8)
        shape = (count, *self._host_size, region.shape[2])
        return copies | {"images": tf.ensure_shape(images, shape)}


def _decode(file: tf.Tensor, corner: tf.Tensor, extent: tf.Tensor, channels: int) -> tf.Tensor:
    """Decode a region of a JPEG or PNG, the only formats that preparation leaves."""
    window = tf.concat([corner, extent], 0)
    region = tf.cond(
        tf.io.is_jpeg(file),
        # The accurate transform is what other libraries use, so a saved model sees the same there.
        lambda: tf.io.decode_and_crop_jpeg(file, window, channels, dct_method="INTEGER_ACCURATE"),
        lambda: _slice(tf.io.decode_png(file, channels), corner, extent),
    )
    return tf.ensure_shape(region, (None, None, channels))


def _slice(image: tf.Tensor, corner: tf.Tensor, extent: tf.Tensor) -> tf.Tensor:
    return tf.slice(image, tf.concat([corner, [0]], 0), tf.concat([extent, [-1]], 0))


def _resize(image: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    # Down to half size, plain interpolation still reads every pixel, and costs far less.
    resized = tf.cond(
        tf.reduce_any(tf.shape(image)[:2] > [2 * side for side in size]),
        lambda: tf.image.resize(image, size, antialias=True),
        lambda: tf.image.resize(image, size),
    )
    return tf.cast(resized + 0.5, tf.uint8)
