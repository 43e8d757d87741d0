"""Make PyTorch's layers with the names, padding and initialisation of the Keras models' own.

They are lazy, so each learns its input's width from the first batch, as in Keras.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

Initialiser = Callable[[Tensor], object]
Pair = int | tuple[int, int]

# A unit normal that is cut off at two deviations has this deviation left.
_TRUNCATED_DEVIATION = 0.87962566


def he_normal(weight: Tensor) -> None:
    deviation = (2 / weight[0].numel()) ** 0.5 / _TRUNCATED_DEVIATION
    nn.init.trunc_normal_(weight, 0, deviation, -2 * deviation, 2 * deviation)


glorot_uniform: Initialiser = nn.init.xavier_uniform_
he_uniform: Initialiser = nn.init.kaiming_uniform_
small_normal: Initialiser = partial(nn.init.normal_, std=0.01)


@dataclass(frozen=True)
class Twin:
    """A Twin tells of the Keras layer that a module stands for. It is the module's `twin`."""

    name: str
    initialise: Initialiser | None
    """This fills the module's `weight`. With None, that stays at one and is not trained."""


def conv(
    filters: int,
    size: Pair,
    name: str,
    *,
    stride: int = 1,
    padding: Pair | None = None,
    bias: bool = True,
    start: Initialiser = glorot_uniform,
) -> nn.Module:
    """Return a convolution, by default with Keras's "same" padding."""
    height, width = (size, size) if isinstance(size, int) else size
    uneven = padding is None and stride > 1
    if padding is None:
        padding = 0 if uneven else (height // 2, width // 2)
    layer = nn.LazyConv2d(filters, size, stride, padding, bias=bias)
    layer.twin = Twin(name, start)
    return nn.Sequential(SamePadding(height, stride), layer) if uneven else layer


def dense(units: int, name: str, start: Initialiser = glorot_uniform) -> nn.Module:
    layer = nn.LazyLinear(units)
    layer.twin = Twin(name, start)
    return layer


def batch_norm(name: str, epsilon: float, *, scale: bool = True) -> nn.Module:
    layer = nn.LazyBatchNorm2d(epsilon)
    layer.twin = Twin(name, nn.init.ones_ if scale else None)
    return layer


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def _same_margin(side: int, size: int, stride: int) -> int:
    return max(size - (side % stride or stride), 0)


class SamePadding(nn.Module):
    """This pads as Keras does before a stride, with any odd pixel at the end."""

    def __init__(self, size: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride = size, stride

    def forward(self, x: Tensor) -> Tensor:
        across, down = (_same_margin(x.shape[axis], self.size, self.stride) for axis in (3, 2))
        return functional.pad(x, (across // 2, -(-across // 2), down // 2, -(-down // 2)))


class SamePool(nn.Module):
    """This is 3×3 max pooling with Keras's "same" padding."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        padding = [_same_margin(side, 3, self.stride) // 2 for side in x.shape[2:]]
        return functional.max_pool2d(x, 3, self.stride, padding, ceil_mode=True)


class SameMeanPool(nn.Module):
    """This is 3×3 average pooling with Keras's "same" padding, which does not count in the mean."""

    def forward(self, x: Tensor) -> Tensor:
        # With channels last, the pool's own padding gives wrong gradients on CUDA: pytorch#188344.
        ones = x.new_ones(1, 1, *x.shape[2:])
        sums, counts = (functional.avg_pool2d(functional.pad(t, [1] * 4), 3, 1) for t in (x, ones))
        return sums / counts


class ResponseNorm(nn.Module):
    """This is `LocalResponseNorm`. PyTorch's own has no deterministic gradient on CUDA."""

    def __init__(self, k: float, alpha: float) -> None:
        super().__init__()
        self.k, self.alpha = k, alpha

    def forward(self, x: Tensor) -> Tensor:
        squares = functional.pad(x.float().square(), (0, 0, 0, 0, 2, 2))
        total = sum(squares[:, start : start + x.shape[1]] for start in range(5))
        return (x * (self.k + self.alpha * total) ** -0.75).to(x.dtype)


class FlattenPixels(nn.Module):
    """This flattens in Keras's order, which with channels last copies nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def mean_over_pixels() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Branches(nn.ModuleList):
    """Branches all take one input, and their channels are joined."""

    def __init__(self, *branches: nn.Module | list[nn.Module]) -> None:
        super().__init__(nn.Sequential(*b) if isinstance(b, list) else b for b in branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class Residual(nn.Module):
    """A Residual adds its `branch`, which ends in a batch norm, to its shortcut."""

    def __init__(self, shortcut: nn.Module, *branch: nn.Module) -> None:
        super().__init__()
        self.shortcut, self.branch = shortcut, nn.Sequential(*branch)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


class HalveAndPad(nn.Module):
    """This is He et al.'s shortcut A. It keeps every second pixel, and adds channels of zeros."""

    def forward(self, x: Tensor) -> Tensor:
        half = x.shape[1] // 2
        return functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, half, half))
