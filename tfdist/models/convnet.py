"""Build a small convolutional network.

It has no batch norm and no dropout, so its training does not depend on how a batch is split.
Nor has it ReLU or max pooling, whose kinks would turn a rounding difference into another gradient.
"""

from functools import partial

import keras
from keras import layers


def convnet(images: keras.KerasTensor, classes: int) -> keras.KerasTensor:
    conv = partial(
        layers.Conv2D, padding="same", activation="silu", kernel_initializer="he_uniform"
    )
    x = conv(16, 4, strides=2, name="conv1")(images)
    # Halving only once leaves enough features to learn in the few steps of a large batch.
    x = conv(32, 3, name="conv2")(x)
    x = layers.Flatten(name="flatten")(x)
    x = layers.Dense(128, activation="silu", name="hidden")(x)
    return layers.Dense(classes, name="predictions")(x)
