"""A small image classifier and a dataset, written as tfdist's --model and --dataset take them.

tfdist scale --model examples/model.py:build --strategy multiworker --devices 1,2
tfdist train --model examples/model.py:build_compiled --dataset examples/model.py:load --epochs 3
"""

import keras
import numpy as np

Split = tuple[np.ndarray, np.ndarray]


def build(input_shape: tuple[int, ...] = (28, 28, 1), classes: int = 10) -> keras.Model:
    """Return the model. tfdist passes both arguments when the dataset determines them."""
    return keras.Sequential(
        [
            keras.Input(input_shape),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(classes, activation="softmax"),
        ]
    )


def build_compiled(input_shape: tuple[int, ...] = (28, 28, 1), classes: int = 10) -> keras.Model:
    """Return the model with its own optimizer and loss, so that Keras's fit trains it."""
    model = build(input_shape, classes)
    model.compile("adamw", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def load() -> tuple[Split, Split]:
    """Return training and validation images of noise, in which the class brightens one row."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=6000)
    images = rng.normal(size=(len(labels), 28, 28, 1)).astype("float32")
    images[np.arange(len(labels)), 4 + 2 * labels] += 1
    return (images[:5000], labels[:5000]), (images[5000:], labels[5000:])
