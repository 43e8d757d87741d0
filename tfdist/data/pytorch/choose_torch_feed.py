"""Choose the feed for a PyTorch run."""

import torch

from tfdist.data.pytorch.torch_feed import TorchArrayFeed, TorchFeed, TorchPoolFeed
from tfdist.data.pytorch.torch_file_feed import TorchFileFeed
from tfdist.spec.prepared_data import DataSummary, PreparedData
from tfdist.spec.run_spec import RunSpec


def torch_feed_for(
    spec: RunSpec,
    summary: DataSummary,
    device: torch.device,
    prepared: PreparedData | None,
    threads: int = 1,
) -> TorchFeed:
    if prepared is None:
        return TorchPoolFeed(spec, summary, device)
    if prepared.streamed:
        return TorchFileFeed(spec, summary, device, prepared, threads)
    return TorchArrayFeed(spec, summary, device, prepared)
