"""Feed synthetic images to TensorFlow."""

import tensorflow as tf

from tfdist.data.augment import crop_and_flip
from tfdist.data.feed import Feed, Payload
from tfdist.data.synthetic_pool import pool_of
from tfdist.spec.prepared_data import DataSummary, Split
from tfdist.spec.run_spec import RunSpec


class SyntheticFeed(Feed):
    """A SyntheticFeed keeps a small pool on every device, so only indices come from the host.

    Build it in the strategy's scope.
    """

    def __init__(self, spec: RunSpec, summary: DataSummary) -> None:
        super().__init__(spec, summary)
        self._pools = {
            split: list(map(self._pool, pool_of(summary, split))) for split in self._used_splits
        }

    def read(self, split: Split, indices: tf.Tensor, draws: tf.Tensor | None) -> Payload:
        slots = self._copied(tf.cast(indices, tf.int64), draws) % self._pools[split][0].shape[0]
        return (slots,) if draws is None else (slots, draws)

    def decode(self, split: Split, payload: Payload) -> tuple[tf.Tensor, tf.Tensor]:
        slots, *rest = payload
        draws = rest[0] if rest else None
        images, labels = (self._rows(pool, slots) for pool in self._pools[split])
        if draws is not None and self.spec.augment == "crop-flip":
            images = crop_and_flip(images, draws)
        return self._cut_out(self._resized(images, draws), draws), labels
