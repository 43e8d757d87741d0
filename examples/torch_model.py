"""A small PyTorch classifier, written as tfdist's --model takes it.

tfdist scale --model examples/torch_model.py:build --strategy ddp --devices 1,2
"""

import math

import torch


def build(input_shape: tuple[int, ...], classes: int) -> torch.nn.Module:
    """Return the module. The shape is channels, height and width."""
    return torch.nn.Sequential(
        torch.nn.Flatten(),
        torch.nn.Linear(math.prod(input_shape), 128),
        torch.nn.ReLU(),
        torch.nn.Linear(128, classes),
    )
