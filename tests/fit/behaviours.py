"""These trainings have no twin on one device. Each returns what its worker saw."""

import itertools
import os
import random
import socket
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks, layers

from tests.fit import case_models as models
from tests.fit.case_data import BATCH, EXAMPLES, FEATURES, arrays, endless_batches, regression
from tests.fit.cases import Case

IDS = 49
"""The last batch of an epoch then holds one example."""
MAPPED = 600
TABLE = (20_000, 16)


def _unseed():
    random.seed()
    np.random.seed()
    tf.random.set_seed(None)


def _tally(seat, *after, width=1):
    """Return a model in whose table each visit of an example adds 1 to that example's row."""
    with seat.scope():
        table = layers.Embedding(MAPPED, width, embeddings_initializer="zeros")
        model = keras.Sequential([keras.Input((), dtype="int64"), table, *after])
        model.compile(keras.optimizers.SGD(1.0), _Gain(reduction="sum"))
    return model


class _Gain(keras.losses.Loss):
    def call(self, y_true, y_pred):
        return -tf.reduce_sum(y_pred, axis=-1)


def _labelled(ids):
    return ids, np.zeros(len(ids), "float32")


class _Reshuffled(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.on_epoch_end()

    def __len__(self):
        return -(-IDS // BATCH)

    def __getitem__(self, index):
        return _labelled(self.order[index * BATCH : (index + 1) * BATCH])

    def on_epoch_end(self):
        self.order = np.random.default_rng().permutation(IDS)


def _reshuffled_batches():
    while True:
        epoch = _Reshuffled()
        yield from (epoch[index] for index in range(len(epoch)))


def _ids(count=IDS):
    return tf.data.Dataset.from_tensor_slices(_labelled(np.arange(count)))


def _shuffled_in_python():
    signature = (tf.TensorSpec((), "int64"), tf.TensorSpec(()))
    return tf.data.Dataset.from_generator(
        lambda: zip(*_labelled(np.random.default_rng().permutation(IDS)), strict=True),
        output_signature=signature,
    )


def _same(x, y):
    return x + 0, y


UNSEEDED = {
    "arrays": lambda: arrays(*_labelled(np.arange(IDS)), shuffle=True),
    "shuffle": lambda: {"x": _ids().shuffle(IDS).map(_same).batch(BATCH)},
    "shuffled_batches": lambda: {"x": _ids().batch(BATCH).shuffle(5).map(_same)},
    "from_generator": lambda: {"x": _shuffled_in_python().map(_same).batch(BATCH)},
    "py_dataset": lambda: {"x": _Reshuffled()},
    "generator": lambda: {"x": _reshuffled_batches(), "steps_per_epoch": len(_Reshuffled())},
}


def visits(source, seat):
    """Return how often each example has been seen after each epoch."""
    model, seen = _tally(seat), []
    note = callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(model.get_weights()[0][:IDS, 0].tolist())
    )
    _unseed()
    model.fit(**source(), epochs=3, verbose=0, callbacks=[note])
    return seen


def shares(seat):
    """Return the size of each batch that the model's replicas in this worker were given."""
    sizes = []

    class Note(layers.Layer):
        def call(self, x, training=False):
            if training:
                tf.numpy_function(lambda size: sizes.append(int(size)), [tf.shape(x)[0]], [])
            return x

    Case(lambda: models.dense(Note()))(seat)
    return sizes


def costly_map(seat):
    calls = []

    def costly(number):
        calls.append(number)
        return number

    def load(x, y):
        return tf.ensure_shape(tf.numpy_function(costly, [x], tf.int64), ()), y

    model = _tally(seat)
    _unseed()
    pipeline = _ids(MAPPED).shuffle(MAPPED).map(load, tf.data.AUTOTUNE).batch(BATCH).prefetch(1)
    model.fit(pipeline, verbose=0)
    seen = model.get_weights()[0][:, 0].tolist()
    return {"calls": len(calls), "split": seat.strategy.input_split, "visits": seen}


def endless_sources(seat):
    """Return how many batches were drawn from each endless source for ten steps."""
    drawn = {}

    def counted(name):
        for drawn[name], batch in enumerate(endless_batches(), 1):
            yield batch

    shapes = (tf.TensorSpec((None, FEATURES)), tf.TensorSpec((None, 1)))
    dataset = tf.data.Dataset.from_generator(partial(counted, "tf.data"), output_signature=shapes)
    model = Case().build(seat)
    for source in (counted("generator"), dataset):
        model.fit(source, steps_per_epoch=5, epochs=2, verbose=0)
    return drawn


def _bytes_received():
    """Sum `tcpi_bytes_received` of Linux's `tcp_info` over this process's connections."""
    total = 0
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if str(entry.readlink()).startswith("socket:"):
                with socket.socket(fileno=os.dup(int(entry.name))) as connection:
                    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
                total += struct.unpack_from("Q", info, 128)[0]
    return total


def traffic(seat):
    """Return the bytes of a step, for a table and for the same table with a dense gradient."""

    def bytes_a_step(**options):
        marks = []
        mark = callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: marks.append(_bytes_received())
        )
        ids = np.arange(11 * BATCH)
        Case(
            lambda: keras.Sequential(
                [keras.Input(()), layers.Embedding(*TABLE, **options), layers.Dense(1)]
            ),
            lambda: {"optimizer": keras.optimizers.Adagrad()},
            lambda: arrays(*_labelled(ids), epochs=1, callbacks=[mark]),
        )(seat)
        return (marks[-1] - marks[0]) / 10

    # A penalty on the whole table gives every row a gradient.
    return {"sparse": bytes_a_step(), "dense": bytes_a_step(embeddings_regularizer="l2")}


def dropout_masks(seat):
    """Return the mask that each example met. Every worker has the same seed."""
    keras.utils.set_random_seed(0)
    model = _tally(seat, layers.Dropout(0.5), width=64)
    model.fit(**arrays(*_labelled(np.arange(EXAMPLES))), verbose=0)
    return (model.get_weights()[0][:EXAMPLES] > 0).tolist()


def stop_on_last_worker(hook, seat):
    """Stop on the last worker alone, the second time that `hook` is called there."""
    model, calls = Case().build(seat), itertools.count(1)

    def stop(index, logs):
        if next(calls) == 2 and seat.rank == seat.strategy.workers - 1:
            model.stop_training = True

    stopper = callbacks.LambdaCallback(**{hook: stop})
    history = Case().train(model, epochs=50, validation_split=0.25, callbacks=[stopper])
    return {
        "epochs": len(history.epoch),
        "steps": int(model.optimizer.iterations.numpy()),
        "weights": [weight.tolist() for weight in model.get_weights()],
    }


def savers(seat):
    """Return what Keras's savers and loggers wrote, when each worker names a folder of its own."""
    model, folder = Case().build(seat), seat.folder
    writers = [
        callbacks.ModelCheckpoint(folder / "best.keras", save_best_only=True),
        callbacks.ModelCheckpoint(folder / "step.weights.h5", save_weights_only=True, save_freq=2),
        callbacks.CSVLogger(folder / "log.csv"),
        callbacks.BackupAndRestore(str(folder / "backup"), delete_checkpoint=False),
    ]
    history = Case().train(model, validation_split=0.25, callbacks=writers)
    log = folder / "log.csv"
    return {
        "files": sorted(path.name for path in folder.iterdir()),
        "logged": np.genfromtxt(log, delimiter=",", names=True)["loss"].tolist()
        if log.exists()
        else None,
        "loss": history.history["loss"],
    }


def tensorboard(seat):
    board = callbacks.TensorBoard(str(seat.folder), update_freq=2)
    # TensorFlow takes this one function from the TensorBoard package, which tfdist does not need.
    with mock.patch.object(
        board.summary, "scalar", lambda name, data, step=None: tf.summary.write(name, data, step)
    ):
        Case().train(Case().build(seat), validation_split=0.25, callbacks=[board])
    return sorted(path.parent.name for path in seat.folder.rglob("events.*"))


def chief_alone(seat):
    """Evaluate, predict and save on the chief alone, between two fits that all workers take."""
    case = Case(compile=lambda: {"metrics": ["mae"]})
    model, seen = case.build(seat), {}
    case.train(model)
    if seat.rank == 0:
        x, y = regression(25, seed=1)
        first, first_bias, second, second_bias = model.get_weights()
        by_hand = np.tanh(x @ first + first_bias) @ second + second_bias
        model.save(seat.folder / "model.keras")
        seen = {
            "predicted": model.predict(x, verbose=0)[:, 0].tolist(),
            "scores": model.evaluate(x, y, batch_size=BATCH, verbose=0),
            "by hand": by_hand[:, 0].tolist(),
            "errors": (by_hand - y)[:, 0].tolist(),
        }
    return seen | {"loss": case.train(model).history["loss"]}


class StepByHand(models.Wrapper):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(x) - y) ** 2)
        for weight, slope in zip(self.weights, tape.gradient(loss, self.weights), strict=True):
            weight.assign_sub(0.1 * slope)
        return {"loss": loss}


def _stateful():
    series = keras.Input(batch_shape=(BATCH, FEATURES))
    steps = layers.Reshape((FEATURES, 1))(series)
    return keras.Model(series, layers.SimpleRNN(1, stateful=True)(steps))


def refusal(build, seat):
    import tfdist

    case = Case(build)
    model, message = case.build(seat), None
    before = model.get_weights()
    try:
        case.train(model)
    except tfdist.InputError as error:
        message = str(error)
    return {"message": message, "untouched": all(map(np.array_equal, before, model.get_weights()))}


def prepared_apart(seat):
    """Return what comes of a map, a split and a Normalization that differ between the workers."""
    _unseed()
    shift = float(seat.rank)
    model = _tally(seat)
    model.fit(_ids().map(lambda x, y: (x + int(shift), y)).batch(BATCH), verbose=0)
    seen = {"mapped": model.get_weights()[0][: IDS + 2, 0].tolist()}

    model, fixed = _tally(seat), _ids().shuffle(IDS, reshuffle_each_iteration=False)
    model.fit(fixed.skip(10).batch(BATCH), verbose=0)
    seen["held out"] = [float(model.get_weights()[0][x, 0]) for x, _ in fixed.take(10)]

    def normalised():
        (layer := layers.Normalization()).adapt(regression(seed=seat.rank)[0] + shift)
        return keras.Sequential([keras.Input((FEATURES,)), layer, layers.Dense(1)])

    case = Case(normalised)
    case.train(model := case.build(seat))
    return seen | {"predicted": model.predict(regression(4)[0], verbose=0).tolist()}


def broadcast(seat):
    with seat.scope():
        variable = keras.Variable(np.zeros(2, "float32"))
    for offset, copy in enumerate(seat.strategy.local(variable.value)):
        copy.assign([7 + seat.rank + offset] * 2)
    seat.strategy.broadcast([variable])
    return [copy.numpy().tolist() for copy in seat.strategy.local(variable.value)]


_PLAIN = (shares, costly_map, endless_sources, traffic, dropout_masks, savers, tensorboard)
BEHAVIOURS = {
    **{f"visits_{name}": partial(visits, source) for name, source in UNSEEDED.items()},
    **{
        behaviour.__name__: behaviour
        for behaviour in (*_PLAIN, chief_alone, prepared_apart, broadcast)
    },
    "stop_after_epoch": partial(stop_on_last_worker, "on_epoch_end"),
    "stop_after_batch": partial(stop_on_last_worker, "on_train_batch_end"),
    "refuse_stateful": partial(refusal, _stateful),
    "refuse_step_by_hand": partial(refusal, StepByHand),
}
