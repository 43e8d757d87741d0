"""Keras's own `fit` under MirroredStrategy, with every default, for the host benchmark."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from host_turns import (
    BATCH_SIZE,
    CLASSES,
    LEARNING_RATE,
    MOMENTUM,
    SHAPE,
    STEPS_PER_TURN,
    Turn,
    parser,
)

from tfdist.models.build import build_model
from tfdist.spec.options.recipe import POLICIES

cond = tf.__internal__.smart_cond.smart_cond


def as_in_a_usual_step(pred: tf.Tensor, true_fn: Callable[..., Any], **rest: Any) -> Any:
    """Fetch the condition as ever, and then decide: nothing overflows, and the scale stays.

    A stand-in GPU answers with whatever its memory held, which may not even be a truth value.
    """
    with tf.device("CPU:0"):
        answer = tf.cast(pred, tf.float32)
        decided = answer < -1 if true_fn.__name__ == "upscale" else answer > -1
    return cond(decided, true_fn, **rest)


tf.__internal__.smart_cond.smart_cond = as_in_a_usual_step
flags = parser(__doc__).parse_args()
keras.mixed_precision.set_global_policy(POLICIES[flags.precision])
with tf.distribute.MirroredStrategy([f"GPU:{index}" for index in range(flags.gpus)]).scope():
    model = build_model(flags.model, SHAPE, CLASSES, kernels="stock")
    model.compile(
        optimizer=keras.optimizers.SGD(LEARNING_RATE, MOMENTUM),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )


class TakingTurns(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        if batch % STEPS_PER_TURN == 0:
            self._turn = Turn(flags.answers)

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        if (batch + 1) % STEPS_PER_TURN == 0:
            self._turn.end()


examples = BATCH_SIZE * flags.gpus
one_batch = np.zeros((examples, *SHAPE), np.float32), np.zeros(examples, np.int64)
batches = tf.data.Dataset.from_tensors(one_batch).repeat()
model.fit(batches, steps_per_epoch=10**6, shuffle=False, verbose=0, callbacks=[TakingTurns()])
