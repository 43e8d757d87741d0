"""Full runs: the number of steps, exact validation, and learning."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.commands import SMALL, points, records, tfdist
from tests.components import require

pytestmark = pytest.mark.slow

PLAIN_KERAS = """
import sys
sys.modules["tfdist"] = None
import keras, numpy as np
np.save("logits.npy", keras.saving.load_model("m.keras")(np.load("images.npy")))
"""
LINEAR = """
from keras import Input, Sequential, layers
def build():
    return Sequential([Input((12, 12, 1)), layers.Flatten(), layers.Dense(10)])
"""


def test_validation_and_the_saved_model_are_exact_with_batch_norm_across_workers(tmp_path):
    flags = "--strategy multiworker:ring --devices 2 --global-batch-size 48 --epochs 2 --zero-gamma"
    small = SMALL.replace("convnet", "resnet20")
    outputs = ["--save-weights", tmp_path / "w.npz", "--save-model", tmp_path / "m.keras"]
    tfdist(f"train {small} {flags}", *outputs, out=tmp_path)
    (record,) = records(tmp_path)
    assert [(epoch.epoch, epoch.step) for epoch in record.epochs] == [(1, 4), (2, 8)]
    assert sum(window.steps for window in record.windows) == 8
    assert record.train_seconds == pytest.approx(sum(w.seconds for w in record.windows))
    assert set(record.startup_seconds) == {"launch", "cluster", "data", "model", "trace", "compile"}
    assert record.wall_seconds > record.train_seconds + sum(record.startup_seconds.values())

    import keras

    from tfdist.data.synthetic_pool import generate
    from tfdist.models.build import build_model

    model = build_model("resnet20", (12, 12, 1), 10, kernels="stock")
    with np.load(tmp_path / "w.npz") as saved:
        model.set_weights([saved[weight.path] for weight in model.weights])
    gammas = {w.path: np.median(w.numpy()) for w in model.weights if w.name == "gamma"}
    assert [path for path in gammas if gammas[path] < 0.5] == [p for p in gammas if "_2_bn" in p]
    images, labels = generate((12, 12, 1), 10, 1000, "test")
    logits = model(images).numpy()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, logits)
    last = record.epochs[-1]
    assert (last.val_correct, last.val_examples) == (np.sum(logits.argmax(1) == labels), 1000)
    assert last.val_loss == pytest.approx(float(loss), rel=1e-4)
    assert last.val_top5_correct == np.sum(np.argsort(-logits)[:, :5] == labels[:, None])
    assert record.epochs[0].wall_seconds < last.wall_seconds < record.wall_seconds

    np.save(tmp_path / "images.npy", images)
    subprocess.run([sys.executable, "-c", PLAIN_KERAS], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), logits, rtol=1e-4, atol=1e-4)


def test_synthetic_data_can_be_learned_and_the_run_stops_at_its_target(tmp_path):
    flags = "--batch-size 20 --learning-rate 0.005 --epochs 50"
    tfdist(f"train {SMALL} {flags} --target-accuracy 90% --stop-at-target", out=tmp_path)
    (record,) = records(tmp_path)
    assert record.epochs[-1].train_loss < record.epochs[0].train_loss / 2
    *before, last = record.epochs
    assert max(epoch.val_correct for epoch in before) < 900 <= last.val_correct
    assert before[0].train_accuracy < last.train_accuracy <= last.train_top5_accuracy <= 1


def test_memory_does_not_grow_with_the_steps(tmp_path):
    (tmp_path / "linear.py").write_text(LINEAR)
    flags = "--augment crop-flip --batch-size 64 --steps 100,3000 --repeats 1"
    flags += " --dataset-size 200 --learning-rate 0.001 --lr-decay cosine --no-figures"
    tfdist(f"scale {flags} --model", f"{tmp_path / 'linear.py'}:build", out=tmp_path)
    peaks = {record.spec.steps: record.closing.peak_memory_bytes for record in records(tmp_path)}
    assert peaks[3000] - peaks[100] < 30 * 2**20  # keeping every batch would add 100 MB


def test_convnet_reaches_88_percent_on_fashion_mnist(tmp_path):
    folder = Path("/usr/share/datasets/fashion-mnist")
    require(folder.is_dir(), "Debian's dataset-fashion-mnist")
    tfdist(
        "train --model convnet --dataset fashion_mnist --devices 2 --epochs 3 --data-dir",
        folder,
        *("--save-model", tmp_path / "m.keras"),
        out=tmp_path,
        env={"TFDIST_CACHE": str(tmp_path / "cache")},
    )
    assert records(tmp_path)[0].epochs[-1].val_examples == 10_000
    assert points(tmp_path)[0]["val_accuracy"] >= 0.88

    import keras

    # The saved model takes pixels as the dataset stores them.
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    logits = keras.saving.load_model(tmp_path / "m.keras")(pixels[16:].reshape(-1, 28, 28, 1))
    correct = np.sum(np.argmax(logits, axis=1) == labels[8:])
    assert correct == pytest.approx(records(tmp_path)[0].epochs[-1].val_correct, abs=2)


@pytest.mark.slow
def test_a_loss_that_blows_up_and_stays_finite_is_divergence(tmp_path):
    flags = "--dataset-size 512 --epochs 2 --learning-rate 1 --accumulate 2"
    tfdist(f"train {SMALL} {flags}", out=tmp_path, status=1)
    (record,) = records(tmp_path)
    assert record.failure_kind == "diverged"
    assert record.reason.startswith("the loss grew from")
    assert [epoch.val_examples for epoch in record.epochs] == [1000, 1000]
