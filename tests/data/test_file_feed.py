"""The stream's contract, and the pixels, for datasets that stay on disk."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.commands import records, tfdist
from tests.data.image_files import alone, class_files, encoded, feed_of, picture, pixels, validation
from tests.data.original_files import idx_files, offline, write  # noqa: F401
from tfdist.data import augment
from tfdist.data.example_order import Shard
from tfdist.data.index import Index
from tfdist.data.prepare import prepare_dataset
from tfdist.data.preview import preview_rows
from tfdist.data.synthetic import SyntheticFeed
from tfdist.spec.prepared_data import DataSummary
from tfdist.spec.run_spec import RunSpec

SIZES = [(40, 60), (300, 200), (64, 64), (50, 33)]


def sized(number):
    return picture(number, SIZES[number % 4])


@pytest.fixture
def mixed(tmp_path):
    """JPEGs and PNGs of several sizes. Image n is alone in class n."""
    files = {
        f"{split}/{n}/a.jpg": encoded(sized(n), ("JPEG", "PNG")[n // 4], quality=98, subsampling=0)
        for split in ("train", "val")
        for n in range(8)
    }
    return prepare_dataset("folder", write(tmp_path / "in", files), print)


def batches(feed, shard, count, first_step=0):
    payloads = feed.training(shard, 5, first_step).take(count)
    return [[part.numpy() for part in feed.decode("train", payload)] for payload in payloads]


def cropped(number, top, left, height, width, side):
    crop = sized(number).crop((left, top, left + width, top + height))
    return np.asarray(crop.resize((side, side), Image.Resampling.BILINEAR), float)


def test_each_copy_is_its_own_crop_of_the_right_file(mixed):
    feed = feed_of(mixed, augment="resized-crop", augment_copies=2, image_size=24)
    ((images, labels),) = batches(feed, alone(8), 1)
    indices, draws = next(iter(feed.requests(alone(8), 5)))
    assert labels.tolist() == np.repeat(indices, 2).tolist()
    boxes = augment.random_boxes(tf.constant([SIZES[n % 4] for n in labels]), draws).numpy()
    for image, n, box, row in zip(pixels(mixed, images), labels, boxes, draws.numpy(), strict=True):
        expected = cropped(n, *map(int, box), 24)
        assert np.abs(image - (expected[:, ::-1] if row[2] >= 0.5 else expected)).mean() < 1.5


def test_validation_is_resized_to_256_and_cropped_to_224_whatever_the_augmentation(mixed):
    assert mixed.shape == (224, 224, 3)
    images, labels = validation(mixed, augment="resized-crop", cutout=99, augment_copies=3)
    assert labels == list(range(8))
    for n, image in enumerate(images):
        height, width = (round(side * 256 / min(SIZES[n % 4])) for side in SIZES[n % 4])
        whole = np.asarray(sized(n).resize((width, height), Image.Resampling.BILINEAR))
        top, left = (height - 224) // 2, (width - 224) // 2
        error = np.abs(image - whole[top : top + 224, left : left + 224]).mean()
        assert error < 1 + 150 / min(SIZES[n % 4])  # the box is rounded to whole pixels


def test_a_worker_that_resumes_reads_only_its_share_of_the_same_stream(mixed, monkeypatch):
    options = {"augment": "resized-crop", "cutout": 5, "augment_copies": 2, "image_size": 12}
    whole = batches(feed_of(mixed, **options), alone(4), 6)
    fetched, fetch = [], Index.fetch
    monkeypatch.setattr(
        Index, "fetch", lambda self, own: fetched.append(len(own)) or fetch(self, own)
    )
    feed = feed_of(mixed, **options)
    shard = Shard(global_batch_size=4, replicas=4, replica_ids=range(2, 4))
    parts = batches(feed, shard, 6, first_step=3)
    for step in range(3):
        for column in (0, 1):
            own = np.concatenate([part[column] for part in parts[2 * step : 2 * step + 2]])
            np.testing.assert_array_equal(own, whole[3 + step][column][4:])
    assert set(fetched) == {1}  # one example for its two copies, and nobody else's
    assert feed.training(shard, 5).cardinality() == tf.data.INFINITE_CARDINALITY


@pytest.mark.parametrize("kind", ["folder", "arrays", "synthetic"])
def test_copies_lie_side_by_side_and_cutout_follows_normalisation(tmp_path, kind):
    def feed(**options):
        options["augment"] = "crop-flip"
        if kind == "synthetic":
            sizes = {"shape": (12, 12, 1), "classes": 9, "train_size": 30, "test_size": 1}
            return SyntheticFeed(RunSpec(**options), DataSummary(**sizes, fingerprint=""))
        return feed_of(prepare_dataset(name, folder, print), **options)

    name, files = ("folder", class_files()) if kind == "folder" else ("mnist", idx_files())
    folder = write(tmp_path / "in", files)
    ((plain, plain_labels),) = batches(feed(), alone(6), 1)
    ((images, labels),) = batches(feed(augment_copies=3, cutout=4), alone(6), 1)
    assert labels.tolist() == np.repeat(plain_labels, 3).tolist()
    assert len({image.tobytes() for image in images}) == 18
    changed = images[::3] != plain
    assert (images[::3][changed] == 0).all()
    assert 0 < changed[..., 0].sum(axis=(1, 2)).max() <= 16


def test_a_file_that_vanishes_during_training_is_named(mixed, tmp_path):
    (tmp_path / "in/train/3/a.jpg").unlink()
    with pytest.raises(RuntimeError, match=r"3/a\.jpg could be read before training"):
        Index(mixed.folder, "train").fetch(np.arange(8))


def test_a_preview_pairs_each_image_with_what_the_model_gets(tmp_path):
    prepared = prepare_dataset("folder", write(tmp_path / "in", class_files()), print)
    feed = feed_of(prepared)
    names = {picture(n).tobytes(): ("cat", "dog")[n % 2] for n in range(20)}
    for row in preview_rows(feed.spec, feed.summary, prepared, 4):
        assert row.name == names[row.before.tobytes()]
        np.testing.assert_array_equal(row.after, [row.before])


@pytest.mark.slow
def test_the_preview_command_draws_a_row_per_example(tmp_path):
    out = tmp_path / "new/preview.png"
    tfdist("data preview --input-shape 8,8,3 --augment resized-crop --examples 2", out=out)
    with Image.open(out) as image:
        assert image.width / image.height == pytest.approx(6 / 2, rel=0.15)


@pytest.mark.slow
def test_workers_train_on_an_untidy_folder_as_one_device_does(tmp_path):
    files = class_files(30) | {"cat/cut.jpg": encoded(picture(0), "JPEG")[:-30]}
    folder = write(tmp_path / "in", files)
    weights = []
    for layout in ("mirrored --devices 1", "multiworker:ring --devices 2"):
        out = tmp_path / layout[-1]
        done = tfdist(
            f"train --model convnet --dataset folder --strategy {layout} --global-batch-size 8 "
            "--epochs 2 --augment crop-flip --cutout 4 --augment-copies 2",
            *("--data-dir", folder, "--save-weights", out / "weights.npz"),
            out=out,
        )
        assert "cat/cut.jpg" in done.stderr
        assert [epoch.val_examples for epoch in records(out)[0].epochs] == [3, 3]
        weights.append(np.load(out / "weights.npz"))
    for name in weights[0]:
        np.testing.assert_allclose(weights[1][name], weights[0][name], atol=1e-5)
