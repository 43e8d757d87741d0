"""Scale the loss for fp16.

Keras's loss scaling cannot serve, since it looks for overflow on the first replica only.
"""

from collections.abc import Sequence

import tensorflow as tf

from tfdist.distribute.weight_store import ON_REPLICAS, WeightStore
from tfdist.spec.options.recipe import GROWTH_STEPS, INITIAL_LOSS_SCALE


class LossScale:
    """A LossScale adjusts the loss's scale during training. Build it in the strategy's scope."""

    def __init__(self, store: WeightStore = ON_REPLICAS) -> None:
        self.scale = tf.Variable(INITIAL_LOSS_SCALE, trainable=False)
        """The replicas read this, and `unscale` changes `kept_scale`."""
        self.kept_scale = store.keep(self.scale)
        with store.scope():
            self.skipped = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._good_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = {
            "loss_scale/scale": self.scale,
            "loss_scale/skipped": self.skipped,
            "loss_scale/good_steps": self._good_steps,
        }

    def unscale(self, summed: Sequence[tf.Tensor]) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Return the unscaled gradients and whether they are finite, and adjust the scale.

        They must be summed already. An overflow on any replica is then seen by all of them,
        so all skip the same update and keep the same scale.
        """
        scale = tf.convert_to_tensor(self.kept_scale)
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in summed])
        zero = tf.zeros((), tf.int64)
        good_steps = tf.where(finite, self._good_steps + 1, zero)
        grow = good_steps >= GROWTH_STEPS
        changed = tf.where(finite, tf.where(grow, scale * 2, scale), scale / 2)
        self.kept_scale.assign(
            tf.where(tf.math.is_finite(changed), tf.maximum(changed, 1.0), scale)
        )
        self._good_steps.assign(tf.where(grow, zero, good_steps))
        self.skipped.assign_add(tf.cast(~finite, tf.int64))
        return [gradient / scale for gradient in summed], finite
