"""Turn requests for examples into a PyTorch model's input, on its device."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tfdist.data.draws import CENTRAL_SHARE
from tfdist.data.example_order import Request, Shard, evaluation_requests, training_requests
from tfdist.data.feed_base import FeedBase
from tfdist.data.pytorch import torch_augment
from tfdist.data.synthetic_pool import pool_of
from tfdist.spec.prepared_data import DataSummary, PreparedData, Split
from tfdist.spec.run_spec import RunSpec

Parcel = dict[str, Tensor]
"""This is what goes from the host to the device for one batch."""


class ModelInput(NamedTuple):
    inputs: Tensor
    labels: Tensor


class TorchFeed(FeedBase, ABC):
    """A TorchFeed supplies examples in two halves: `read` on the host, `decode` on the device."""

    layout = torch.channels_last
    """Images lie in memory in this order."""
    burst = 1
    """This many batches are read side by side."""

    def __init__(self, spec: RunSpec, summary: DataSummary, device: torch.device) -> None:
        super().__init__(spec, summary)
        self.device = device

    @abstractmethod
    def read(self, split: Split, request: Request) -> Parcel:
        """Fetch these examples, with a copy for each row of draws."""

    @abstractmethod
    def decode(self, split: Split, parcel: Parcel) -> ModelInput:
        """Return the model's input, in which images are NCHW."""

    def training(self, shard: Shard, seed: int, first_step: int = 0) -> Iterator[Parcel]:
        requests = self._requests_from(training_requests, shard, seed, first_step)
        return map(self._sent, self._load("train", requests))

    def evaluation(self, shard: Shard) -> Iterator[Parcel]:
        """Go once through the worker's share of the test split."""
        requests = evaluation_requests(shard, self.summary.test_size)
        return map(self._sent, self._load("test", (one for one in requests if len(one[0]))))

    def _load(self, split: Split, requests: Iterable[Request]) -> Iterator[Parcel]:
        return (self.read(split, request) for request in requests)

    def _sent(self, parcel: Parcel) -> Parcel:
        if self.device.type == "cpu":
            return parcel
        # Only from pinned memory is a copy queued, and not waited for.
        return {key: t.pin_memory().to(self.device, non_blocking=True) for key, t in parcel.items()}

    def _copies(self, request: Request) -> tuple[NDArray[Any], Parcel]:
        """Return each copy's example, and a parcel that holds the draws, if there are any."""
        indices, draws = request
        if draws is None:
            return indices, {}
        return np.repeat(indices, self.spec.augment_copies), {"draws": torch.from_numpy(draws)}

    def _shifted(self, images: Tensor, parcel: Parcel) -> Tensor:
        if "draws" in parcel and self.spec.augment == "crop-flip":
            return torch_augment.crop_and_flip(images, parcel["draws"])
        return images

    def _resized(self, images: Tensor, draws: Tensor | None) -> Tensor:
        target = self.image_size
        if self.spec.augment != "resized-crop":
            return torch_augment.resized(images, target)
        sizes = torch.stack([images.new_full([len(images)], side) for side in images.shape[1:3]], 1)
        if draws is None:
            boxes, flips = torch_augment.central_boxes(sizes, target, CENTRAL_SHARE), None
        else:
            boxes, flips = torch_augment.random_boxes(sizes, draws), torch_augment.flipped(draws)
        return torch_augment.resampled(images, boxes, flips, target)

    def _finished(self, images: Tensor, parcel: Parcel) -> Tensor:
        draws = parcel.get("draws")
        images = self._resized(images, draws)
        if draws is not None and self.spec.cutout:
            images = torch_augment.cut_out(images, draws, self.spec.cutout)
        images = images.permute(0, 3, 1, 2).contiguous(memory_format=self.layout)
        # One channel is contiguous in both layouts, and layers choose theirs by its strides.
        return images.to(memory_format=self.layout)


class TorchPoolFeed(TorchFeed):
    """A TorchPoolFeed keeps synthetic images on the device, so only indices come from the host."""

    def __init__(self, spec: RunSpec, summary: DataSummary, device: torch.device) -> None:
        super().__init__(spec, summary, device)
        self._pools = {
            split: [torch.from_numpy(array).to(device) for array in pool_of(summary, split)]
            for split in self._used_splits
        }

    def read(self, split: Split, request: Request) -> Parcel:
        indices, parcel = self._copies(request)
        return parcel | {"slots": torch.from_numpy(indices % len(self._pools[split][0]))}

    def decode(self, split: Split, parcel: Parcel) -> ModelInput:
        images, labels = (pool.index_select(0, parcel["slots"]) for pool in self._pools[split])
        return ModelInput(self._finished(self._shifted(images, parcel), parcel), labels)


class TorchPreparedFeed(TorchFeed):
    """A TorchPreparedFeed sends examples as they are stored, and scales them on the device."""

    def __init__(
        self, spec: RunSpec, summary: DataSummary, device: torch.device, prepared: PreparedData
    ) -> None:
        super().__init__(spec, summary, device)
        self._prepared = prepared
        self._mean, self._std = torch.tensor([prepared.mean, prepared.std], device=device)

    def decode(self, split: Split, parcel: Parcel) -> ModelInput:
        spec, inputs = self.spec, parcel["inputs"]
        if spec.has_user_dataset and not spec.needs_images:
            inputs = inputs.float() if inputs.dtype == torch.uint8 else inputs
            return ModelInput(inputs, parcel["labels"])
        images = self._shifted(inputs, parcel).float()
        if not (spec.has_user_dataset and spec.has_user_model):
            images = (images - self._mean) / self._std
        return ModelInput(self._finished(images, parcel), parcel["labels"])


class TorchArrayFeed(TorchPreparedFeed):
    """A TorchArrayFeed holds a small dataset in host memory."""

    def __init__(
        self, spec: RunSpec, summary: DataSummary, device: torch.device, prepared: PreparedData
    ) -> None:
        super().__init__(spec, summary, device, prepared)
        load = prepared.load_user_arrays if prepared.example else prepared.load
        self._arrays = {split: self._in_memory(*load(split)) for split in self._used_splits}

    def read(self, split: Split, request: Request) -> Parcel:
        indices, parcel = self._copies(request)
        inputs, labels = (torch.from_numpy(array[indices]) for array in self._arrays[split])
        return parcel | {"inputs": inputs, "labels": labels}

    def _in_memory(self, inputs: NDArray[Any], labels: NDArray[Any]) -> list[NDArray[Any]]:
        one_hot = labels.ndim == 2 and labels.shape[1] > 1
        ids = labels.argmax(axis=1) if one_hot else labels.ravel()
        inputs = inputs.reshape(-1, *self.summary.shape) if self.spec.needs_images else inputs
        return [np.array(inputs), ids.astype(np.int64)]
