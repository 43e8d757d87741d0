"""Build VGG's configurations D and E (Simonyan and Zisserman, 2014)."""

from functools import partial

import keras
from keras import layers

from tfdist.models.classic_layers import conv, wide_classifier
from tfdist.models.zoo_tables import VGG_FILTERS


def _vgg(images: keras.KerasTensor, classes: int, *, depths: tuple[int, ...]) -> keras.KerasTensor:
    x = images
    for block, (filters, depth) in enumerate(zip(VGG_FILTERS, depths, strict=True), start=1):
        for number in range(1, depth + 1):
            x = conv(filters, 3, f"block{block}_conv{number}")(x)
        x = layers.MaxPooling2D(2, name=f"block{block}_pool")(x)
    return wide_classifier(x, classes)


vgg16 = partial(_vgg, depths=(2, 2, 3, 3, 3))
vgg19 = partial(_vgg, depths=(2, 2, 4, 4, 4))
