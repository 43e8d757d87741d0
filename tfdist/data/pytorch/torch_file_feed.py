"""Feed PyTorch a dataset that stays on disk, through the processes of a DataLoader."""

import io
import signal
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tfdist.data.draws import CENTRAL_SHARE
from tfdist.data.example_order import Request
from tfdist.data.index import Index
from tfdist.data.pytorch import torch_augment
from tfdist.data.pytorch.torch_feed import Parcel, TorchPreparedFeed
from tfdist.spec.prepared_data import DataSummary, PreparedData, Split
from tfdist.spec.run_spec import RunSpec

# Each process reads two whole batches ahead, in shared memory.
MAX_PROCESSES = 16


class TorchFileFeed(TorchPreparedFeed):
    streamed = True

    def __init__(
        self,
        spec: RunSpec,
        summary: DataSummary,
        device: torch.device,
        prepared: PreparedData,
        threads: int = 1,
    ) -> None:
        super().__init__(spec, summary, device, prepared)
        self.burst = min(threads, MAX_PROCESSES)
        self._indexes = {split: Index(prepared.folder, split) for split in self._used_splits}
        self._crops = not prepared.own_size or spec.augment == "resized-crop"
        self._host_size = self.image_size if self._crops else (summary.shape[0], summary.shape[1])

    def read(self, split: Split, request: Request) -> Parcel:
        files, sizes, labels = self._indexes[split].fetch(request[0])
        owners, parcel = self._copies((np.arange(len(files), dtype=np.int32), request[1]))
        shapes, flips = torch.from_numpy(sizes[owners]).float(), [False] * len(owners)
        if "draws" in parcel and self.spec.augment == "resized-crop":
            boxes = torch_augment.random_boxes(shapes, parcel["draws"])
            flips = torch_augment.flipped(parcel["draws"]).tolist()
        else:
            share = CENTRAL_SHARE if self._crops else 1.0
            boxes = torch_augment.central_boxes(shapes, self._host_size, share)
        copies = len(owners) // len(files)
        decoded = (image for image in map(self._decode_file, files) for _ in range(copies))
        images = torch.stack(list(map(self._crop, decoded, boxes.int().tolist(), flips)))
        return parcel | {"inputs": images, "labels": torch.from_numpy(labels[owners]).long()}

    def _load(self, split: Split, requests: Iterable[Request]) -> Iterator[Parcel]:
        loader = DataLoader(
            _Reader(self, split),
            batch_size=None,
            sampler=requests,
            num_workers=self.burst,
            pin_memory=self.device.type == "cuda",
            multiprocessing_context="fork",  # The index is memory-mapped, and cannot be pickled.
            worker_init_fn=_outlast_preemption,
        )
        parcels: Iterator[Parcel] = iter(loader)
        return parcels

    def _resized(self, images: Tensor, draws: Tensor | None) -> Tensor:
        return images if self._crops else super()._resized(images, draws)

    def _decode_file(self, file: bytes) -> Tensor:
        image = Image.open(io.BytesIO(file)).convert("L" if self.summary.shape[2] == 1 else "RGB")
        return torch.from_numpy(np.atleast_3d(np.array(image)))

    def _crop(self, image: Tensor, box: list[int], flip: bool) -> Tensor:
        top, left, height, width = box
        region = image[None, top : top + height, left : left + width].float()
        # Down to half size, plain interpolation still reads every pixel, and costs far less.
        far = height > 2 * self._host_size[0] or width > 2 * self._host_size[1]
        pixels = (torch_augment.resized(region, self._host_size, antialias=far)[0] + 0.5).byte()
        return pixels.flip(1) if flip else pixels


class _Reader(Dataset):
    def __init__(self, feed: TorchFileFeed, split: Split) -> None:
        self._read = partial(feed.read, split)

    def __getitem__(self, request: Request) -> Parcel:
        return self._read(request)


def _outlast_preemption(_: int) -> None:
    """Live through a pre-emption, since a loader's death would end the worker before it saves."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
