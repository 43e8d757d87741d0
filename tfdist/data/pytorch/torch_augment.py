"""Augment batches of NHWC images in PyTorch, with the same result as `data.augment`."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from tfdist.data.draws import AREA, AREAS, ASPECT, CUTOUT, FLIP, MAX_ASPECT, PADDING, POSITION

Size = tuple[int, int]


def flipped(draws: Tensor) -> Tensor:
    return draws[:, FLIP] >= 0.5


def crop_and_flip(images: Tensor, draws: Tensor) -> Tensor:
    batch, down, across = (torch.arange(size, device=images.device) for size in images.shape[:3])
    offsets = (draws[:, POSITION] * (2 * PADDING + 1)).long()
    rows = offsets[:, :1] + down
    columns = offsets[:, 1:] + torch.where(flipped(draws)[:, None], across.flip(0), across)
    padded = functional.pad(images, (0, 0, PADDING, PADDING, PADDING, PADDING))
    return padded[batch[:, None, None], rows[:, :, None], columns[:, None]]


def cut_out(images: Tensor, draws: Tensor, side: int) -> Tensor:
    def inside(axis: int) -> Tensor:
        size = images.shape[axis + 1]
        corners = (draws[:, CUTOUT][:, axis, None] * size).floor() - side // 2
        distances = torch.arange(size, device=images.device) - corners
        return (distances >= 0) & (distances < side)

    return images.masked_fill(inside(0)[:, :, None, None] & inside(1)[:, None, :, None], 0.0)


def random_boxes(sizes: Tensor, draws: Tensor) -> Tensor:
    """Return a (top, left, height, width) box per image, of the first random shape that fits."""
    area = (AREAS[0] + draws[:, AREA] * (AREAS[1] - AREAS[0])) * sizes.prod(1, keepdim=True)
    aspect = ((2 * draws[:, ASPECT] - 1) * math.log(MAX_ASPECT)).exp()
    attempts = torch.stack([area / aspect, area * aspect], 2).sqrt().round().clamp(min=1)
    largest = sizes.minimum((sizes.flip(1) * MAX_ASPECT).round())
    attempts = torch.cat([attempts, largest[:, None]], 1)
    first = (attempts <= sizes[:, None]).all(2).byte().argmax(1)
    shapes = attempts.take_along_dim(first[:, None, None], 1)[:, 0]
    return torch.cat([(draws[:, POSITION] * (sizes - shapes + 1)).floor(), shapes], 1)


def central_boxes(sizes: Tensor, target: Size, share: float) -> Tensor:
    scale = share * (sizes[:, 0] / target[0]).minimum(sizes[:, 1] / target[1])
    shapes = torch.stack([scale * side for side in target], 1).round().clamp(min=1)
    return torch.cat([(sizes - shapes) // 2, shapes], 1)


def resized(images: Tensor, target: Size, *, antialias: bool = False) -> Tensor:
    if images.shape[1:3] == target:
        return images
    planes = images.permute(0, 3, 1, 2)
    planes = functional.interpolate(planes, target, mode="bilinear", antialias=antialias)
    return planes.permute(0, 2, 3, 1)


def resampled(images: Tensor, boxes: Tensor, flips: Tensor | None, target: Size) -> Tensor:
    """Sample a box of each image at evenly spaced places, from its first pixel to its last."""

    def places(axis: int) -> Tensor:
        count, last = target[axis], max(images.shape[axis + 1] - 1, 1)
        along = torch.linspace(*(0, 1) if count > 1 else (0.5, 0.5), count, device=images.device)
        if axis and flips is not None:
            along = torch.where(flips[:, None], 1 - along, along)
        return (boxes[:, axis, None] + along * (boxes[:, axis + 2, None] - 1)) * (2 / last) - 1

    grid = torch.stack(torch.broadcast_tensors(places(1)[:, None], places(0)[:, :, None]), 3)
    planes = images.permute(0, 3, 1, 2)
    planes = functional.grid_sample(planes, grid, padding_mode="border", align_corners=True)
    return planes.permute(0, 2, 3, 1)
