"""Train a tiny classifier behind a slow pipeline, which yields at most 320 examples a second."""

import argparse
import time

import keras
import numpy as np
import tensorflow as tf
from keras import layers

BATCH_SIZE, SECONDS_A_BATCH = 32, 0.1

augment = keras.Sequential([layers.RandomFlip("horizontal"), layers.RandomRotation(0.1)])


def retouch(photos):
    time.sleep(SECONDS_A_BATCH)
    return photos


def prepare(photos, labels):
    retouched = tf.numpy_function(retouch, [augment(photos)], tf.float32)
    return tf.ensure_shape(retouched, photos.shape), labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=640)
    count = parser.parse_args().photos

    random = np.random.default_rng(0)
    photos = random.uniform(0, 255, (count, 32, 32, 3)).astype("float32")
    pets = tf.data.Dataset.from_tensor_slices((photos, random.integers(2, size=count)))
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(8, 3, strides=2, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(1, "sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(1e-3), "binary_crossentropy", metrics=["accuracy"])
    model.fit(pets.batch(BATCH_SIZE).map(prepare).prefetch(2), epochs=2)


if __name__ == "__main__":
    main()
