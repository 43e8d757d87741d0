"""The project's model trained without tfdist's trainer, with the loss written out by hand."""

import sys
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

PROJECT = Path(__file__).parent / "project"
BATCH, EPOCHS, RATE = 8, 2, 0.05
OPTIONS = {"model": "reviews.model:build", "dataset": "reviews.data:load", "trainer": "builtin"}
OPTIONS |= {"global_batch_size": BATCH, "epochs": EPOCHS, "learning_rate": RATE}
FLAGS = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in OPTIONS.items())


@cache
def trained():
    """The final weights, and the validation loss."""
    import keras
    import tensorflow as tf

    from tfdist.data.example_order import Shard
    from tfdist.data.stream import training_indices

    with mock.patch.object(sys, "path", [*sys.path, str(PROJECT)]):
        from reviews import data, model
    (inputs, ratings), test = data.load()
    keras.utils.set_random_seed(0)
    rater = model.build()
    rater({name: array[:1] for name, array in inputs.items()})

    def loss(inputs, ratings):
        facts = rater.frozen(inputs["facts"].astype("float32"))
        x = rater.hidden(tf.concat([tf.reduce_mean(rater.embed(inputs["words"]), 1), facts], 1))
        error = tf.reduce_mean((rater.head(x)[:, 0] - ratings.astype("float32")) ** 2)
        return error + 0.05 * tf.reduce_mean(x**2) + 0.02 * tf.reduce_sum(rater.hidden.kernel**2)

    weights = [weight for weight in rater.trainable_weights if weight is not rater.unused]
    optimizer = keras.optimizers.SGD(RATE, momentum=0.9)
    alone = Shard(global_batch_size=BATCH, replicas=1, replica_ids=range(1))
    for rows, _ in training_indices(alone, len(ratings), 0).take(EPOCHS * len(ratings) // BATCH):
        with tf.GradientTape() as tape:
            value = loss({name: array[rows] for name, array in inputs.items()}, ratings[rows])
        optimizer.apply(list(map(tf.convert_to_tensor, tape.gradient(value, weights))), weights)
    return rater.get_weights(), float(loss(*test))


def gap(path):
    with np.load(path) as saved:
        pairs = zip(saved.values(), trained()[0], strict=True)
        return max(np.abs(ours - plain).max() for ours, plain in pairs)
