"""What the reading commands say of the user's scripts, models and datasets."""

import csv
import html
import json
import re
import shlex
from pathlib import Path

import pytest

from tests.cli.tree import COMMANDS
from tests.diagnosed import command, diagnosed
from tests.records import make_record, make_script_record, save_records
from tests.released.frozen import FORMAT_1
from tests.report.drawing import draw
from tfdist.analysis.summary import summarise
from tfdist.report.figures.figure_registry import figure_names, supported_charts
from tfdist.report.html import render_html
from tfdist.util.errors import InputError

REPLACED = "The script's rate gave way to 0.5."
UNSPLIT = "more workers do not speed up the input"
ARGUMENTS = ["--name", "a b; $(c) 'd'", "--epochs", "3"]
AWKWARD = "=<b>|$x$"
LOGS = [
    {"loss": 0.9, "val_loss": 0.8, "val_auc": 0.7, AWKWARD: -30.0, "epoch": 0.25},
    {"loss": 0.5, "val_loss": None, "val_auc": 0.9, AWKWARD: -10.0, "epoch": 0.75},
]
PRICE = ("--price-per-gpu-hour", 3600)


def words(text):
    return " ".join(text.split())


def as_json(*arguments):
    return json.loads(command(*arguments, "--format", "json").stdout)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A script on 1 to 3 devices, each of which adds 640 examples a second."""
    records = []
    for devices in (1, 2, 3):
        record = make_script_record(
            0.1 / devices,
            devices=devices,
            strategy="horovod",
            logs=LOGS,
            script_epochs=2,
            script_args=ARGUMENTS,
            fit={"split": "after" if devices > 1 else "none", "substituted": [REPLACED]},
        )
        controls = diagnosed([0.01] * devices, pipeline=0.1 / devices).controls
        records.append(record.model_copy(update={"controls": controls}))
    return save_records(records, tmp_path_factory.mktemp("script"))


def readers(results):
    return {
        "report": ["report", results, *PRICE],
        "diagnose": ["diagnose", results],
        "predict": ["predict", results, "--devices", "5,6", *PRICE],
        "recommend": ["recommend", results, *PRICE],
        "compare": ["compare", results, results],
    }


@pytest.mark.parametrize("format", ["table", "markdown"])
@pytest.mark.parametrize("reader", readers(""))
def test_a_reader_says_each_caveat_once_and_nothing_of_images(results, reader, format):
    text = words(command(*readers(results)[reader], "--format", format).stdout)
    assert (text.count(REPLACED), text.count(UNSPLIT)) == (1, 1)
    assert not re.search("image|resnet|convnet|synthetic|built-in", text, re.IGNORECASE)


@pytest.mark.parametrize("reader", readers(""))
def test_json_and_csv_carry_what_was_substituted(results, reader):
    text = command(*readers(results)[reader], "--format", "csv").stdout
    assert {row["substituted"] for row in csv.DictReader(text.splitlines())} == {REPLACED}
    assert REPLACED in json.dumps(as_json(*readers(results)[reader]))


def test_a_point_of_a_script(results):
    point = as_json("report", results)["points"][2]
    expected = {"model": "train.py", "dataset": None, "unit": "examples", "trainer": "fit"}
    expected |= {"optimizer": "Adam", "input": "tf.data", "input_split": "after"}
    expected |= {"batch_size": 22, "val_accuracy": None, "metrics": LOGS[-1]}
    assert {key: point[key] for key in expected} == expected
    # Sixteen steps held 1,000 examples, and not 1,024.
    assert point["images_per_second"] == pytest.approx(1920)


def test_the_metrics_of_each_epoch(results):
    text = command("report", results, "--per-epoch", "--format", "csv").stdout
    first, second, *_ = csv.DictReader(text.splitlines())
    assert (first["val_auc"], second["val_auc"], second["val_loss"]) == ("0.7", "0.9", "")
    assert (second["epoch"], second["metric_epoch"]) == ("2", "0.75")
    assert second[f"'{AWKWARD}"] == "-10.0"
    table = words(command("report", results, "--per-epoch").stdout)
    assert "2 13.1 s 0.5000 – 0.9000 -10.00 0.7500" in table
    assert table.count(REPLACED) == 1
    assert "3 64 2 0.5000 0.9000 -10.00 0.7500" in words(
        command("report", results, "--details").stdout
    )


def test_the_page_and_its_figures(results, tmp_path):
    page = tmp_path / "page.html"
    command("report", results, "--target-accuracy", "val_auc>=0.8", *PRICE, "--html", page)
    source = page.read_text()
    assert AWKWARD not in source
    text = html.unescape(re.sub(r"<(style|script).*?</\1>|<[^>]*>", " ", source, flags=re.S))
    assert (text.count(REPLACED), text.count(UNSPLIT)) == (1, 1)
    for said in ("Training train.py ", "Metrics by epoch", AWKWARD, "Wall time to val_auc>=0.8"):
        assert said in text
    assert "image" not in text.lower()


def test_a_panel_for_each_metric_holds_its_values_and_its_target():
    summary = summarise([make_script_record(logs=LOGS)], target_accuracy="val_auc>=0.95")
    panels = {axes.get_ylabel(): axes for axes in draw(summary, "metrics").axes}
    assert list(panels) == ["val_loss", "loss", "val_auc", AWKWARD, "epoch"]
    for name, axes in panels.items():
        values = [[n, logs[name]] for n, logs in enumerate(LOGS, 1) if logs[name] is not None]
        assert values in [line.get_xydata().tolist() for line in axes.lines]
        low, high = axes.get_ylim()
        assert all(low < y < high for line in axes.lines for y in line.get_ydata())
        targets = [line.get_ydata()[0] for line in axes.lines if line.get_label() == "_target"]
        assert targets == [0.95] * (name == "val_auc")


def test_every_figure_of_speed_or_learning_names_what_was_substituted():
    logs = [{"accuracy": 0.5, "val_accuracy": 0.6}]
    fit = {"substituted": [REPLACED]}
    summary = summarise(make_script_record(logs=logs, fit=fit, devices=n) for n in (1, 2))
    charts = supported_charts(summary)
    assert {"throughput", "metrics", "error-by-epoch", "training-error"} <= charts.keys()
    assert {chart.caveats[0] for chart in charts.values()} == {REPLACED}


@pytest.mark.parametrize(("shape", "unit"), [((20,), "Examples"), ((32, 32, 3), "Images")])
def test_the_unit_follows_the_shape_of_the_data(shape, unit):
    summary = summarise([make_script_record(shape=shape)])
    assert draw(summary, "throughput").axes[0].get_ylabel() == f"{unit} per second"
    assert f"{unit}/s" in render_html(summary)


def test_the_recommended_command_gives_the_script_its_arguments(results, tmp_path):
    best = as_json("recommend", results, *PRICE, "--measured-only", "--budget", 100)["recommended"]
    said = shlex.split(best["command"])
    assert said[:4] == ["tfdist", "train", "--script", "/code/train.py"]
    assert said[said.index("--") + 1 :] == ARGUMENTS
    given = COMMANDS["tfdist train"].make_context("train", said[2:]).params
    assert shlex.split(given["script_args"]) == ARGUMENTS
    assert (best["epochs"], given["epochs"], given["model"]) == (2, None, None)
    longer = as_json("recommend", results, *PRICE, "--epochs", 9)["recommended"]
    assert " --epochs 9 " in longer["command"].partition(" -- ")[0]
    aimed = as_json("recommend", results, *PRICE, "--target-accuracy", "val_auc>=0.9")
    assert "--target-accuracy 'val_auc>=0.9' --stop-at-target" in aimed["recommended"]["command"]
    with pytest.raises(InputError, match="no run measured f1"):
        command("recommend", results, *PRICE, "--target-accuracy", "f1>=0.9")


@pytest.mark.parametrize(
    ("size", "warning"),
    [
        ({"devices": 2}, None),
        ({"devices": 8}, "Each device takes 8 examples"),
        ({"devices": 2, "batch_size": 64}, "own batch is 64, and this global batch is 128"),
    ],
)
def test_only_a_batch_other_than_the_scripts_is_doubted(size, warning, tmp_path):
    save_records([make_script_record(**size)], tmp_path)
    warnings = as_json("recommend", tmp_path, *PRICE)["recommended"]["warnings"]
    assert [warning in text for text in warnings] == [True] * bool(warning)


def test_a_batch_that_does_not_divide_is_predicted(results):
    (row,) = as_json("predict", results, "--devices", 5)["predictions"]
    assert row["global_batch_size"] == 64
    assert row["train_seconds"] == pytest.approx(10_000 / row["images_per_second"])


def test_an_epoch_of_unknown_length_is_given_or_counted(tmp_path):
    save_records([make_script_record(examples=0)], tmp_path)
    (point,) = as_json("report", tmp_path)["points"]
    assert point["projected_train_seconds"] is point["train_examples"] is None
    assert any("--dataset-size" in note for note in point["notes"])
    with pytest.raises(InputError, match="Give --dataset-size"):
        command("recommend", tmp_path, *PRICE)
    (point,) = as_json("report", tmp_path, "--dataset-size", 6400)["points"]
    assert point["projected_train_seconds"] == pytest.approx(10 * 6400 / 640)
    save_records([make_script_record(examples=0, logs=LOGS)], tmp_path)
    (point,) = (one for one in as_json("report", tmp_path)["points"] if not one["epochs"])
    assert point["projected_train_seconds"] == pytest.approx(10 * 1000 / 640)


def test_a_second_fit_and_an_early_stop_are_explained(tmp_path):
    twice = make_script_record(logs=[*LOGS, {"loss": 0.1, "mae": 2.0}], epochs=2, script_epochs=2)
    (point,) = summarise([twice]).points
    assert (point.epochs_run, point.metrics) == (3, {"loss": 0.1, "mae": 2.0})
    assert any("called fit again" in note.text for note in point.notes)
    assert (
        as_json("recommend", save_records([twice], tmp_path), *PRICE)["recommended"]["epochs"] == 3
    )
    stopped = summarise([make_script_record(logs=LOGS, epochs=50)])
    assert any("stopped early" in note.text for note in stopped.points[0].notes)
    assert "training-time" not in figure_names(stopped)


def test_scripts_are_chosen_by_name(tmp_path):
    save_records([make_script_record(script=name) for name in ("a.py", "b.py")], tmp_path)
    with pytest.raises(InputError, match="several models"):
        command("recommend", tmp_path, *PRICE)
    best = as_json("recommend", tmp_path, *PRICE, "--script", "src/b.py")["recommended"]
    assert "--script /code/b.py " in best["command"]


def test_a_users_model_under_each_trainer(tmp_path):
    mine = {"model": "net:build", "dataset": "net:load", "code_dir": "/code", "batch_size": 64}
    records = [make_record(**mine), make_script_record(script=None, **mine)]
    save_records(records, tmp_path)
    with pytest.raises(InputError, match="unequal work"):
        command("recommend", tmp_path, *PRICE, "--epochs", 2)
    for trainer, mentions in (("builtin", 1), ("fit", 0)):
        chosen = ("--series", f"trainer {trainer}")
        text = words(command("recommend", tmp_path, *PRICE, "--epochs", 2, *chosen).stdout)
        assert f" --trainer {trainer} " in text.partition("To run it")[2]
        assert text.count("built-in trainer ran the model with SGD at a rate of 0.01") == mentions
        assert text.count("turned the dataset into arrays") == mentions


def test_figures_of_a_builtin_model_are_said_to_be_of_the_builtin_trainer(tmp_path):
    save_records([make_record()], tmp_path)
    text = command("recommend", tmp_path, *PRICE, "--epochs", 2, "--details")
    assert words(text.stdout).count("These figures are for tfdist's built-in trainer") == 1


def test_the_releases_runs_of_a_users_model_say_what_was_substituted():
    text = words(command("report", Path(FORMAT_1, "own-results")).stdout)
    assert text.count("in place of any compiled optimizer") == 1


def test_the_advice_on_input_is_for_the_users_pipeline(results):
    point = as_json("diagnose", results)["points"][1]
    assert point["bottleneck"] == "input"
    assert "num_parallel_calls" in point["finding"]
    assert "--data-dir" not in point["finding"]
