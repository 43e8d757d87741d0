"""Build ResNet-50 with the layers, names and weight order of `keras.applications.ResNet50`.

Keras's builder refuses images under 32 pixels, and Fashion-MNIST's have 28.
"""

from typing import Any

import keras
from keras import layers

from tfdist.models.zoo_tables import RESNET50_STAGES


def _conv_bn(
    x: keras.KerasTensor, filters: int, size: int, name: str, **options: Any
) -> keras.KerasTensor:
    x = layers.Conv2D(filters, size, name=f"{name}_conv", **options)(x)
    return layers.BatchNormalization(epsilon=1.001e-5, name=f"{name}_bn")(x)


def _bottleneck(x: keras.KerasTensor, filters: int, stride: int, name: str) -> keras.KerasTensor:
    shortcut = x
    if x.shape[-1] != 4 * filters:
        shortcut = _conv_bn(x, 4 * filters, 1, f"{name}_0", strides=stride)
    x = _conv_bn(x, filters, 1, f"{name}_1", strides=stride)
    x = layers.Activation("relu", name=f"{name}_1_relu")(x)
    x = _conv_bn(x, filters, 3, f"{name}_2", padding="same")
    x = layers.Activation("relu", name=f"{name}_2_relu")(x)
    x = _conv_bn(x, 4 * filters, 1, f"{name}_3")
    x = layers.Add(name=f"{name}_add")([shortcut, x])
    return layers.Activation("relu", name=f"{name}_out")(x)


def resnet50(images: keras.KerasTensor, classes: int) -> keras.KerasTensor:
    x = layers.ZeroPadding2D(3, name="conv1_pad")(images)
    x = _conv_bn(x, 64, 7, "conv1", strides=2)
    x = layers.Activation("relu", name="conv1_relu")(x)
    x = layers.ZeroPadding2D(1, name="pool1_pad")(x)
    x = layers.MaxPooling2D(3, strides=2, name="pool1_pool")(x)
    for stage, (filters, blocks, stride) in RESNET50_STAGES.items():
        for block in range(1, blocks + 1):
            x = _bottleneck(x, filters, stride if block == 1 else 1, f"{stage}_block{block}")
    x = layers.GlobalAveragePooling2D(name="avg_pool")(x)
    return layers.Dense(classes, name="predictions")(x)
