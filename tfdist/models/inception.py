"""Build Inception modules, GoogLeNet (Szegedy et al., 2014) and Inception V3.

Neither network has its auxiliary heads.
"""

from collections.abc import Sequence

import keras
from keras import layers

from tfdist.models.classic_layers import conv, dense
from tfdist.models.custom_layers import LocalResponseNorm, ReplicaDropout
from tfdist.models.zoo_tables import GOOGLENET_STAGES


def naive_module(
    x: keras.KerasTensor, filters: Sequence[int], name: str = "module"
) -> keras.KerasTensor:
    """Apply an Inception module whose 1×1, 3×3 and 5×5 branches have these `filters`."""
    branches = [
        conv(count, size, f"{name}_{size}x{size}")(x)
        for count, size in zip(filters, (1, 3, 5), strict=True)
    ]
    return layers.Concatenate(name=f"{name}_out")([*branches, _pool(x, 1, f"{name}_pool")])


def reduced_module(
    x: keras.KerasTensor, filters: Sequence[int], name: str = "module"
) -> keras.KerasTensor:
    """Apply an Inception module with 1×1 reductions.

    `filters` counts those of the 1×1 branch, the 3×3's reduction, the 3×3, the 5×5's reduction, the
    5×5 and the projection after the pool.
    """
    one, before_three, three, before_five, five, after_pool = filters
    branches = [
        conv(one, 1, f"{name}_1x1")(x),
        conv(three, 3, f"{name}_3x3")(conv(before_three, 1, f"{name}_3x3_reduce")(x)),
        conv(five, 5, f"{name}_5x5")(conv(before_five, 1, f"{name}_5x5_reduce")(x)),
        conv(after_pool, 1, f"{name}_pool_project")(_pool(x, 1, f"{name}_pool")),
    ]
    return layers.Concatenate(name=f"{name}_out")(branches)


def googlenet(images: keras.KerasTensor, classes: int) -> keras.KerasTensor:
    x = _pool(conv(64, 7, "conv1", strides=2)(images), 2, "pool1")
    x = LocalResponseNorm(k=1.0, alpha=2e-5, name="norm1")(x)
    x = conv(192, 3, "conv2")(conv(64, 1, "conv2_reduce")(x))
    x = LocalResponseNorm(k=1.0, alpha=2e-5, name="norm2")(x)
    for number, modules in enumerate(GOOGLENET_STAGES, start=2):
        x = _pool(x, 2, f"pool{number}")
        for name, filters in modules.items():
            x = reduced_module(x, filters, f"inception{name}")
    x = layers.GlobalAveragePooling2D(name="avg_pool")(x)
    return dense(classes, "predictions")(ReplicaDropout(0.4, name="dropout")(x))


def inception_v3(images: keras.KerasTensor, classes: int) -> keras.KerasTensor:
    """Apply Keras's Inception V3.

    Its layers are numbered across the process, so a second copy has other names.
    """
    body = keras.applications.InceptionV3(
        include_top=False, weights=None, input_tensor=images, input_shape=images.shape[1:]
    )
    x = layers.GlobalAveragePooling2D(name="avg_pool")(body.output)
    return layers.Dense(classes, name="predictions")(x)


def _pool(x: keras.KerasTensor, stride: int, name: str) -> keras.KerasTensor:
    return layers.MaxPooling2D(3, stride, "same", name=name)(x)
