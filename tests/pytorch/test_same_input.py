"""PyTorch gets the images and labels that TensorFlow gets, at every step."""

import itertools

import numpy as np
import pytest

from tests.data.image_files import encoded, picture
from tests.data.original_files import idx_files, offline, write  # noqa: F401
from tfdist.data.example_order import Shard
from tfdist.data.prepare import prepare_dataset
from tfdist.spec.run_spec import RunSpec
from tfdist.study.workloads import summarise_data

pytestmark = pytest.mark.slow

SIZES = [(40, 60), (300, 200), (64, 64), (50, 33)]
SHARD = Shard(global_batch_size=6, replicas=2, replica_ids=range(1, 2))


def prepared_in(folder, dataset):
    if dataset == "synthetic":
        return None
    if dataset == "mnist":
        return prepare_dataset("mnist", write(folder, idx_files()), print)
    files = {
        f"{split}/{n}/a.jpg": encoded(picture(n, SIZES[n % 4]), ("JPEG", "PNG")[n // 4], quality=98)
        for split in ("train", "val")
        for n in range(8)
    }
    return prepare_dataset("folder", write(folder, files), print)


@pytest.mark.parametrize("dataset", ["synthetic", "mnist", "folder"])
@pytest.mark.parametrize(
    "options",
    [
        {"image_size": 20},
        {"augment": "crop-flip", "cutout": 5, "augment_copies": 2, "image_size": 32},
        {"augment": "resized-crop", "augment_copies": 2, "image_size": 24},
    ],
    ids=["plain", "crop-flip", "resized-crop"],
)
def test_the_feeds_agree(torch, tmp_path, dataset, options):
    from tfdist.data.choose_feed import feed_for
    from tfdist.data.pytorch.choose_torch_feed import torch_feed_for

    prepared = prepared_in(tmp_path / "in", dataset)
    spec = RunSpec(model="convnet", dataset=dataset, epochs=1, **options)
    summary = summarise_data(spec, prepared)
    theirs = feed_for(spec, summary, prepared)
    ours = torch_feed_for(spec, summary, torch.device("cpu"), prepared)

    def check(split, parcel, payload, rows=slice(None)):
        images, labels = ours.decode(split, parcel)
        expected, expected_labels = (part.numpy()[rows] for part in theirs.decode(split, payload))
        assert images.is_contiguous(memory_format=torch.channels_last)
        assert labels.tolist() == expected_labels.tolist()
        gaps = np.abs(images.permute(0, 2, 3, 1).numpy() - expected)
        if dataset == "folder":  # Decoders and rounding to bytes differ by a grey level or so.
            assert (gaps * prepared.std).mean(axis=(1, 2, 3)).max() < 0.3
        else:
            assert gaps.max() < 1e-3

    steps = ours.training(SHARD, 5, 2), theirs.training(SHARD, 5, 2).take(4)
    for parcel, payload in zip(itertools.islice(steps[0], 4), steps[1], strict=True):
        check("train", parcel, payload)
    payload, weights = next(iter(theirs.evaluation(SHARD)))
    check("test", next(ours.evaluation(SHARD)), payload, weights.numpy() > 0)
