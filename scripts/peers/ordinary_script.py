"""An ordinary Keras script, which runs under plain Python and under `tfdist train --script`."""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from common import BATCH_SIZE, CLASSES, LEARNING_RATE, MOMENTUM, SIDE, Turns

from tfdist.models.build import build_model

WARMUP_STEPS = 5


class Stopwatch(keras.callbacks.Callback):
    """This writes the examples per second after the warm-up into a file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.ends = path, []

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self.ends.append(time.perf_counter())

    def on_train_end(self, logs: object = None) -> None:
        timed = self.ends[WARMUP_STEPS - 1 :]
        self.path.write_text(str(BATCH_SIZE * (len(timed) - 1) / (timed[-1] - timed[0])))


class TakeTurns(keras.callbacks.Callback):
    """This waits for the referee after each of the first steps."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.left, self.turns = count, None

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        if not self.left:
            return
        self.left -= 1
        self.turns = self.turns or Turns()
        self.turns.wait(
            parameters=sum(np.prod(w.shape).item() for w in self.model.trainable_weights)
        )


def photos(labels: np.ndarray) -> tf.data.Dataset:
    """Return a pipeline that decodes and shrinks a JPEG for each example."""
    pixels = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
    jpeg = tf.io.encode_jpeg(pixels)

    def load(label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        varied = tf.strings.join([jpeg, tf.as_string(label)])  # A constant would be folded.
        return tf.image.resize(tf.io.decode_jpeg(varied, 3), (SIDE, SIDE)) / 255, label

    dataset = tf.data.Dataset.from_tensor_slices(labels).map(load, tf.data.AUTOTUNE)
    return dataset.batch(BATCH_SIZE).prefetch(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bound", choices=["compute", "input"])
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--speed-file", type=Path)
    parser.add_argument("--turns", type=int, default=0)
    flags = parser.parse_args()

    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=(WARMUP_STEPS + flags.steps) * BATCH_SIZE)
    if flags.bound == "compute":
        model = build_model("resnet20", (SIDE, SIDE, 3), CLASSES, kernels="stock")
        images = random.standard_normal((len(labels), SIDE, SIDE, 3), np.float32)
        data = {"x": images, "y": labels, "batch_size": BATCH_SIZE}
    else:
        layers = [keras.Input((SIDE, SIDE, 3)), keras.layers.Flatten(), keras.layers.Dense(CLASSES)]
        model, data = keras.Sequential(layers), {"x": photos(labels), "shuffle": False}
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(LEARNING_RATE, MOMENTUM), loss)
    callbacks = [Stopwatch(flags.speed_file)] if flags.speed_file else []
    model.fit(**data, callbacks=[*callbacks, TakeTurns(flags.turns)], verbose=0)


main()
