"""Ordinary Keras scripts train under `tfdist train --script` with no edit.

The scripts are spread over the three families. Set EXAMPLES_STRATEGY to run them all under one.
"""

import csv
import json
import os
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.commands import points, records, require_strategy, tfdist
from tests.scripts.plain_python import EXAMPLES, assert_trained_alike, run_plainly

pytestmark = pytest.mark.slow

# These draw no random number in a step, so their weights can be compared.
DETERMINISTIC = {
    "miniature_gpt.py": ["--batch-size", "24", "--epochs", "3"],
    "weather_forecast.py": ["--units", "8"],
    "movie_ratings.py": [],
    "census_income.py": [],
    "first_network.py": [],
}


@dataclass(frozen=True)
class Trained:
    script: str
    folder: Path

    @property
    def record(self):
        (record,) = records(self.folder / "out")
        return record

    def logged(self, metric):
        return [epoch.metrics[metric] for epoch in self.record.epochs]

    def printed(self, label):
        """Return the number that the script printed last after `label`, for each worker."""
        logs = sorted(self.folder.glob("out/runs/*/worker-*.log"))
        assert len(logs) == self.record.layout.workers
        return [float(re.findall(rf"{label}: (\S+)", log.read_text())[-1]) for log in logs]

    def assert_printed(self, label, number, within=1e-4):
        printed = self.printed(label)
        assert printed == pytest.approx([number] * len(printed), abs=within)

    def assert_like(self, plain):
        assert_trained_alike(self.script, plain, self.record, self.folder / "weights.npz")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    run_plainly([[script, *arguments] for script, arguments in DETERMINISTIC.items()], folder)
    return folder


@pytest.fixture
def train(tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLES, tmp_path / "project")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "cache"))

    def train(script, strategy, *flags):
        strategy = os.environ.get("EXAMPLES_STRATEGY", strategy)
        require_strategy(strategy)
        text = f"train --script {script} --strategy {strategy} --devices 2 --device-type cpu"
        text += " --out out --save-weights weights.npz"
        arguments = DETERMINISTIC.get(script)
        tfdist(text, *flags, *(["--", *arguments] if arguments else []))
        trained = Trained(script, folder)
        effective = trained.record.effective
        assert (trained.record.status, effective.loop, effective.replicas) == ("ok", "fit", 2)
        assert effective.fit.substituted == []
        return trained

    return train


def test_no_example_knows_of_tfdist():
    sources = [path.read_text() for path in EXAMPLES.glob("*.py")]
    assert sum(".fit(" in source for source in sources) == 12
    assert not any("tfdist" in source.lower() or "strategy" in source for source in sources)


def test_a_text_classifier_with_a_local_module(train):
    trained = train("review_sentiment.py", "mirrored")
    last = trained.record.epochs[-1]
    assert last.val_accuracy > 0.9
    trained.assert_printed("Test accuracy", last.val_accuracy)
    assert (trained.record.data.train_size, trained.record.layout.global_batch_size) == (800, 32)


def test_a_language_model_with_arguments_and_a_callback_that_predicts(train, plain):
    trained = train("miniature_gpt.py", "horovod")
    trained.assert_like(plain)
    assert trained.record.layout.global_batch_size == 24
    assert len(set(trained.printed("Next token"))) == 1


def test_every_worker_loads_the_best_checkpoint(train):
    trained = train("vision_transformer.py", "multiworker")
    assert trained.record.effective.fit.optimizer == "AdamW"
    assert trained.logged("loss")[-1] < 0.7 * trained.logged("loss")[0]
    trained.assert_printed("Best loss", min(trained.logged("val_loss")))


def test_a_saved_model_with_batch_norm_scores_as_it_was_validated(train):
    trained = train("pet_segmentation.py", "horovod")
    assert trained.record.effective.fit.input == "PyDataset"
    assert trained.logged("accuracy")[-1] > 0.6
    trained.assert_printed("Pixel accuracy", trained.logged("val_accuracy")[-1])


def test_an_autoencoder_with_its_own_step(train):
    trained = train("digit_autoencoder.py", "multiworker")
    first, *_, last = (epoch.metrics for epoch in trained.record.epochs)
    assert last["loss"] == pytest.approx(last["reconstruction_loss"] + last["kl_loss"])
    # No model beats the entropy of 196 pixels that are each lit one time in ten, which is 63.7.
    assert 60 < last["loss"] < 0.8 * first["loss"]


def test_a_forecast_is_logged_once(train, plain):
    trained = train("weather_forecast.py", "multiworker")
    trained.assert_like(plain)
    rows = csv.DictReader((trained.folder / "log.csv").read_text().splitlines())
    assert [float(row["val_mae"]) for row in rows] == pytest.approx(trained.logged("val_mae"))


def test_a_recommender_with_large_tables(train, plain):
    trained = train("movie_ratings.py", "horovod")
    trained.assert_like(plain)
    assert trained.record.effective.fit.optimizer == "Adagrad"


def test_weighted_rows_with_strings_and_a_model_that_every_worker_saves(train, plain):
    trained = train("census_income.py", "multiworker")
    trained.assert_like(plain)
    with zipfile.ZipFile(trained.folder / "income.keras") as saved:
        assert saved.testzip() is None
        config = json.loads(saved.read("config.json"))
    assert config["compile_config"]["optimizer"]["class_name"] == "AdamW"
    assert "tfdist" not in json.dumps(config)


def test_a_frozen_backbone_does_not_move(train):
    trained = train("dog_breeds.py", "horovod")
    trained.assert_printed("Backbone drift", 0, within=0)
    assert trained.logged("loss")[1] < trained.logged("loss")[0]


def test_a_slow_pipeline_is_measured_as_slow_and_diagnosed_as_input(train):
    trained = train("cats_and_dogs.py", "mirrored", "--steps", 30, "--diagnose")
    (point,) = points("out")
    # Each worker can sleep through ten batches a second, and starts with up to three at hand.
    workers = trained.record.layout.workers if trained.record.effective.fit.split == "before" else 1
    assert point["images_per_second"] < workers * 320 * 30 / 27
    (diagnosed,) = json.loads(tfdist("diagnose out --format json").stdout)["points"]
    assert diagnosed["bottleneck"] == "input"


def test_class_weights_find_the_rare_positives(train):
    trained = train("card_fraud.py", "mirrored")
    assert trained.logged("val_recall")[-1] > 0.6
    trained.assert_printed("Frauds found", trained.logged("val_found")[-1])


def test_the_shortest_script(train, plain):
    trained = train("first_network.py", "mirrored")
    trained.assert_like(plain)
    assert len(trained.record.epochs) == 1
