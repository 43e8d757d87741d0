"""Build Inception V3 (Szegedy et al., 2015) in PyTorch, as Keras has it."""

from itertools import count

from torch import nn

from tfdist.models.pytorch.torch_layers import (
    Branches,
    Pair,
    SameMeanPool,
    batch_norm,
    conv,
    dense,
    mean_over_pixels,
    relu,
)

_ROW_7, _COLUMN_7 = (1, 7), (7, 1)


def inception_v3(classes: int) -> nn.Module:
    numbers = count()

    def unit(filters: int, size: Pair = 1, *, stride: int = 1, valid: bool = False) -> nn.Module:
        # Keras numbers these layers as they are made, so the order of the calls matters.
        suffix = f"_{number}" if (number := next(numbers)) else ""
        padding = 0 if valid or stride > 1 else None
        return nn.Sequential(
            conv(filters, size, f"conv2d{suffix}", stride=stride, padding=padding, bias=False),
            batch_norm(f"batch_normalization{suffix}", 1e-3, scale=False),
            relu(),
        )

    def pooled(filters: int) -> list[nn.Module]:
        return [SameMeanPool(), unit(filters)]

    def split() -> nn.Module:
        return Branches(unit(384, (1, 3)), unit(384, (3, 1)))

    def halve() -> nn.Module:
        return nn.MaxPool2d(3, 2)

    layers = [unit(32, 3, stride=2), unit(32, 3, valid=True), unit(64, 3), halve()]
    layers += [unit(80), unit(192, 3, valid=True), halve()]
    layers += [
        Branches(unit(64), [unit(48), unit(64, 5)], [unit(64), unit(96, 3), unit(96, 3)], pooled(n))
        for n in (32, 64, 64)
    ]
    layers.append(
        Branches(unit(384, 3, stride=2), [unit(64), unit(96, 3), unit(96, 3, stride=2)], halve())
    )
    layers += [
        Branches(
            unit(192),
            [unit(n), unit(n, _ROW_7), unit(192, _COLUMN_7)],
            [unit(n), unit(n, _COLUMN_7), unit(n, _ROW_7), unit(n, _COLUMN_7), unit(192, _ROW_7)],
            pooled(192),
        )
        for n in (128, 160, 160, 192)
    ]
    layers.append(
        Branches(
            [unit(192), unit(320, 3, stride=2)],
            [unit(192), unit(192, _ROW_7), unit(192, _COLUMN_7), unit(192, 3, stride=2)],
            halve(),
        )
    )
    layers += [
        Branches(unit(320), [unit(384), split()], [unit(448), unit(384, 3), split()], pooled(192))
        for _ in range(2)
    ]
    return nn.Sequential(*layers, mean_over_pixels(), dense(classes, "predictions"))
