"""Make the layers of the networks without batch norm, initialised to train from scratch."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from tfdist.models.custom_layers import ReplicaDropout


def conv(filters: int, size: int, name: str, **options: Any) -> layers.Conv2D:
    """Return a convolution with ReLU. He's initialisation keeps the signal's size through both."""
    options = {"padding": "same", "activation": "relu"} | options
    return layers.Conv2D(filters, size, kernel_initializer="he_uniform", name=name, **options)


def conv_stack(x: keras.KerasTensor, sizes: Sequence[int]) -> keras.KerasTensor:
    """Apply convolutions that keep the shape, to show how a receptive field grows."""
    for number, size in enumerate(sizes, start=1):
        x = conv(x.shape[-1], size, f"conv{number}")(x)
    return x


def dense(units: int, name: str, activation: str | None = None) -> layers.Dense:
    # The AlexNet and VGG papers use small weights, which start every class equally likely.
    small = keras.initializers.RandomNormal(stddev=0.01)
    return layers.Dense(units, activation, kernel_initializer=small, name=name)


def wide_classifier(x: keras.KerasTensor, classes: int) -> keras.KerasTensor:
    """Apply the head of AlexNet and VGG: two layers of 4,096 units with dropout, then logits."""
    x = layers.Flatten(name="flatten")(x)
    for name in ("fc1", "fc2"):
        x = ReplicaDropout(0.5, name=f"{name}_dropout")(dense(4096, name, "relu")(x))
    return dense(classes, "predictions")(x)
