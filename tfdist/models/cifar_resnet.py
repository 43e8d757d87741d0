"""Build the CIFAR-10 ResNets of He et al. (2015), section 4.2, with parameter-free shortcuts."""

from functools import partial

import keras
from keras import layers

from tfdist.models.custom_layers import PaddedShortcut


def _conv_bn(x: keras.KerasTensor, filters: int, stride: int, name: str) -> keras.KerasTensor:
    x = layers.Conv2D(
        filters,
        3,
        strides=stride,
        padding="same",
        use_bias=False,
        kernel_initializer="he_normal",
        name=f"{name}_conv",
    )(x)
    return layers.BatchNormalization(epsilon=1e-5, name=f"{name}_bn")(x)


def _block(x: keras.KerasTensor, filters: int, name: str) -> keras.KerasTensor:
    widens = filters != x.shape[-1]
    shortcut = PaddedShortcut(name=f"{name}_shortcut")(x) if widens else x
    x = _conv_bn(x, filters, 2 if widens else 1, f"{name}_1")
    x = layers.Activation("relu", name=f"{name}_1_relu")(x)
    x = _conv_bn(x, filters, 1, f"{name}_2")
    x = layers.Add(name=f"{name}_add")([shortcut, x])
    return layers.Activation("relu", name=f"{name}_out")(x)


def _resnet(images: keras.KerasTensor, classes: int, *, blocks: int) -> keras.KerasTensor:
    x = _conv_bn(images, 16, 1, "stem")
    x = layers.Activation("relu", name="stem_relu")(x)
    for stage, filters in enumerate((16, 32, 64), start=1):
        for block in range(1, blocks + 1):
            x = _block(x, filters, f"stage{stage}_block{block}")
    x = layers.GlobalAveragePooling2D(name="avg_pool")(x)
    return layers.Dense(classes, name="predictions")(x)


resnet20 = partial(_resnet, blocks=3)
resnet32 = partial(_resnet, blocks=5)
resnet44 = partial(_resnet, blocks=7)
resnet56 = partial(_resnet, blocks=9)
resnet110 = partial(_resnet, blocks=18)
