"""Build the ResNets of `models.resnet50` and `models.cifar_resnet` in PyTorch."""

from functools import partial
from typing import Any

from torch import nn

from tfdist.models.pytorch.torch_layers import (
    HalveAndPad,
    Residual,
    batch_norm,
    conv,
    dense,
    he_normal,
    mean_over_pixels,
    relu,
)
from tfdist.models.zoo_tables import RESNET50_STAGES


def resnet50(classes: int) -> nn.Module:
    def unit(filters: int, size: int, name: str, **options: Any) -> list[nn.Module]:
        convolution = conv(filters, size, f"{name}_conv", padding=size // 2, **options)
        return [convolution, batch_norm(f"{name}_bn", 1.001e-5)]

    layers = [*unit(64, 7, "conv1", stride=2), relu(), nn.MaxPool2d(3, 2, 1)]
    for stage, (filters, blocks, first_stride) in RESNET50_STAGES.items():
        for block in range(1, blocks + 1):
            name, stride = f"{stage}_block{block}", first_stride if block == 1 else 1
            shortcut = unit(4 * filters, 1, f"{name}_0", stride=stride) if block == 1 else []
            branch = [*unit(filters, 1, f"{name}_1", stride=stride), relu()]
            branch += [*unit(filters, 3, f"{name}_2"), relu(), *unit(4 * filters, 1, f"{name}_3")]
            layers.append(Residual(nn.Sequential(*shortcut), *branch))
    return nn.Sequential(*layers, mean_over_pixels(), dense(classes, "predictions"))


def _cifar_resnet(classes: int, *, blocks: int) -> nn.Module:
    def unit(filters: int, stride: int, name: str) -> list[nn.Module]:
        convolution = conv(filters, 3, f"{name}_conv", stride=stride, bias=False, start=he_normal)
        return [convolution, batch_norm(f"{name}_bn", 1e-5)]

    layers = [*unit(16, 1, "stem"), relu()]
    for stage, filters in enumerate((16, 32, 64), start=1):
        for block in range(1, blocks + 1):
            name, widens = f"stage{stage}_block{block}", stage > 1 and block == 1
            first = unit(filters, 2 if widens else 1, f"{name}_1")
            shortcut = HalveAndPad() if widens else nn.Identity()
            layers.append(Residual(shortcut, *first, relu(), *unit(filters, 1, f"{name}_2")))
    return nn.Sequential(*layers, mean_over_pixels(), dense(classes, "predictions"))


resnet20 = partial(_cifar_resnet, blocks=3)
resnet32 = partial(_cifar_resnet, blocks=5)
resnet44 = partial(_cifar_resnet, blocks=7)
resnet56 = partial(_cifar_resnet, blocks=9)
resnet110 = partial(_cifar_resnet, blocks=18)
