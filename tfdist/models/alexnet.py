"""Build AlexNet (Krizhevsky et al., 2012), with its two groups.

The groups are two towers of ordinary convolutions, as in the paper, so they run on the same
kernels as every other model. Keras would compile a grouped convolution with XLA on CPUs.
"""

import keras
from keras import layers

from tfdist.models.classic_layers import conv, wide_classifier
from tfdist.models.custom_layers import LocalResponseNorm


def alexnet(images: keras.KerasTensor, classes: int) -> keras.KerasTensor:
    # With this padding, 224 and 227 pixels both end in the paper's 6×6 maps.
    x = layers.ZeroPadding2D(2, name="conv1_pad")(images)
    x = layers.Concatenate(name="join2")([_lower_tower(x, group) for group in "ab"])
    x = layers.Concatenate(name="join5")([_upper_tower(x, group) for group in "ab"])
    return wide_classifier(layers.MaxPooling2D(3, 2, name="pool5")(x), classes)


def _lower_tower(x: keras.KerasTensor, group: str) -> keras.KerasTensor:
    x = _norm_and_pool(conv(48, 11, f"conv1{group}", strides=4, padding="valid")(x), f"1{group}")
    return _norm_and_pool(conv(128, 5, f"conv2{group}")(x), f"2{group}")


def _norm_and_pool(x: keras.KerasTensor, suffix: str) -> keras.KerasTensor:
    x = LocalResponseNorm(k=2.0, alpha=1e-4, name=f"norm{suffix}")(x)
    return layers.MaxPooling2D(3, 2, name=f"pool{suffix}")(x)


def _upper_tower(x: keras.KerasTensor, group: str) -> keras.KerasTensor:
    for number, filters in ((3, 192), (4, 192), (5, 128)):
        x = conv(filters, 3, f"conv{number}{group}")(x)
    return x
