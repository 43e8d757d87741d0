"""Build the networks without batch norm in PyTorch: convnet, AlexNet, VGG and GoogLeNet."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import nn

from tfdist.models.pytorch.torch_layers import (
    Branches,
    FlattenPixels,
    ResponseNorm,
    SamePool,
    conv,
    dense,
    he_uniform,
    mean_over_pixels,
    relu,
    small_normal,
)
from tfdist.models.zoo_tables import GOOGLENET_STAGES, VGG_FILTERS


def _rectified(filters: int, size: int, name: str, **options: Any) -> nn.Module:
    return nn.Sequential(conv(filters, size, name, start=he_uniform, **options), relu())


def _wide_classifier(classes: int) -> list[nn.Module]:
    layers = [FlattenPixels()]
    for name in ("fc1", "fc2"):
        layers += [dense(4096, name, small_normal), relu(), nn.Dropout(0.5)]
    return [*layers, dense(classes, "predictions", small_normal)]


def convnet(classes: int) -> nn.Module:
    return nn.Sequential(
        *(conv(16, 4, "conv1", stride=2, start=he_uniform), nn.SiLU()),
        *(conv(32, 3, "conv2", start=he_uniform), nn.SiLU()),
        *(FlattenPixels(), dense(128, "hidden"), nn.SiLU()),
        dense(classes, "predictions"),
    )


def alexnet(classes: int) -> nn.Module:
    def lower(group: str) -> list[nn.Module]:
        first = _rectified(48, 11, f"conv1{group}", stride=4, padding=2)
        return [
            layer
            for convolution in (first, _rectified(128, 5, f"conv2{group}"))
            for layer in (convolution, ResponseNorm(2.0, 1e-4), nn.MaxPool2d(3, 2))
        ]

    def upper(group: str) -> list[nn.Module]:
        return [_rectified(f, 3, f"conv{n}{group}") for n, f in ((3, 192), (4, 192), (5, 128))]

    towers = (Branches(*map(tower, "ab")) for tower in (lower, upper))
    return nn.Sequential(*towers, nn.MaxPool2d(3, 2), *_wide_classifier(classes))


def _vgg(classes: int, *, depths: tuple[int, ...]) -> nn.Module:
    layers = []
    for block, (filters, depth) in enumerate(zip(VGG_FILTERS, depths, strict=True), start=1):
        layers += [_rectified(filters, 3, f"block{block}_conv{n + 1}") for n in range(depth)]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, *_wide_classifier(classes))


vgg16 = partial(_vgg, depths=(2, 2, 3, 3, 3))
vgg19 = partial(_vgg, depths=(2, 2, 4, 4, 4))


def _inception_module(filters: Sequence[int], name: str) -> nn.Module:
    one, before_three, three, before_five, five, after_pool = filters
    return Branches(
        _rectified(one, 1, f"{name}_1x1"),
        [_rectified(before_three, 1, f"{name}_3x3_reduce"), _rectified(three, 3, f"{name}_3x3")],
        [_rectified(before_five, 1, f"{name}_5x5_reduce"), _rectified(five, 5, f"{name}_5x5")],
        [SamePool(1), _rectified(after_pool, 1, f"{name}_pool_project")],
    )


def googlenet(classes: int) -> nn.Module:
    layers = [_rectified(64, 7, "conv1", stride=2), SamePool(2), ResponseNorm(1.0, 2e-5)]
    layers += [_rectified(64, 1, "conv2_reduce"), _rectified(192, 3, "conv2")]
    layers.append(ResponseNorm(1.0, 2e-5))
    for modules in GOOGLENET_STAGES:
        layers.append(SamePool(2))
        layers += [_inception_module(sizes, f"inception{name}") for name, sizes in modules.items()]
    head = [mean_over_pixels(), nn.Dropout(0.4), dense(classes, "predictions", small_normal)]
    return nn.Sequential(*layers, *head)
