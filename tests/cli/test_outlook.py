"""`tfdist predict` and `tfdist recommend`, from flags to output."""

import csv
import io
import json
import math
import shlex

import pytest
from click.testing import CliRunner

from tests.records import make_matrix, make_repeats, save_records
from tfdist.cli.main import cli
from tfdist.util.errors import InputError


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(
        "series,devices,images_per_second\n=a|b,1,100\n=a|b,2,195\n=a|b,4,380\nlone,1,50\n"
    )
    save_records(make_matrix(["horovod"], (1, 2, 4), modes=["weak"]), tmp_path / "runs")
    return lambda text: CliRunner().invoke(cli, shlex.split(text), catch_exceptions=False)


def test_predict_has_its_fixed_keys_and_names_what_it_refused(run):
    done = run("predict t.csv --devices 16,8 --format json")
    found = json.loads(done.stdout)
    eight, sixteen = found["predictions"]
    assert (eight["series"], eight["devices"], sixteen["devices"]) == ("=a|b", 8, 16)
    assert 650 < eight["low"] < eight["images_per_second"] < eight["high"] < 800
    assert [refusal["series"] for refusal in found["refused"]] == ["lone"]
    assert "node boundary" in done.stderr


def test_time_and_cost_follow_from_the_speed(run):
    flags = "--devices 16 --epochs 32 --instance aws:p3.16xlarge --format csv"
    (row,) = csv.DictReader(io.StringIO(run(f"predict runs {flags}").stdout))
    seconds = 32 * 60_000 // 4096 * 4096 / float(row["low"])
    assert float(row["train_seconds_high"]) == pytest.approx(seconds)
    # The 7 s of start-up are taken to vary by a fifth, and 80% lie within 1.2816 times that.
    usual = float(row["train_seconds"])
    wall = usual + 7 + math.hypot(seconds - usual, 1.28155 * 7 / 5)
    assert float(row["cost_usd_high"]) == pytest.approx(wall / 3600 * 2 * 24.48)
    assert "does not match the hardware" in row["notes"]


@pytest.mark.parametrize("command", ["predict", "recommend"])
def test_it_says_what_an_epoch_and_a_machine_are_taken_to_be(run, tmp_path, command):
    small = {"environment": {"gpu_count": 2, "device_model": "Tesla V100"}}
    save_records(make_matrix(["horovod"], modes=["weak"], **small), tmp_path / "small")

    def said(flags=""):
        typed = f"{command} small --devices 8 --epochs 9 --instance aws:p3dn.24xlarge {flags}"
        return " ".join(run(f"{typed} --details").stdout.split())

    plain, told = said(), said("--devices-per-node 8 --dataset-size 1000")
    assert "aws:p3dn.24xlarge is $31.21 per VM-hour" in plain
    assert "the 60,000 examples" in plain
    assert "the 60,000 examples" not in told


def test_recommend_says_that_a_rival_was_measured_badly(run, tmp_path):
    records = make_repeats([0.1] * 3) + make_repeats([0.2, 0.3, 0.4], strategy="horovod")
    save_records(records, tmp_path / "two")
    table = run("recommend two --epochs 9 --price-per-gpu-hour 1 --measured-only --details").stdout
    assert "horovod, weak, 1 device: Noisy" in table


@pytest.mark.parametrize(
    "text",
    [
        "recommend runs --epochs 9 --price-per-gpu-hour 1 --measured-only --deadline",
        "scale --model convnet --device-type cpu --dry-run --out planned --max-time",
    ],
)
def test_a_time_with_no_unit_is_said_to_be_seconds(run, text):
    bare, with_unit = (run(f"{text} {time} --format json") for time in ("4", "4s"))
    note = f"{text.split()[-1]} 4 is taken as seconds. For minutes or hours, give 4m or 4h."
    assert " ".join(bare.stderr.split()).count(note) == 1
    assert "taken as" not in with_unit.stderr
    assert json.loads(bare.stdout) == json.loads(with_unit.stdout)


def test_a_model_is_chosen_as_it_was_named_for_the_runs(run, tmp_path):
    save_records(make_matrix(["horovod"], modes=["weak"], model="mine:build"), tmp_path / "own")
    done = run("predict own runs --devices 8 --model src/mine.py:build --format json")
    assert len(json.loads(done.stdout)["predictions"]) == 1


def test_tables_and_figures(run, tmp_path):
    table = run("predict runs t.csv --devices 16 --link-gbps 10 --figure p.svg").stdout
    assert "Predicted throughput, and time of 10 epochs" in table
    assert "--parameters" in table
    assert "predicted at 10 Gbit/s" in (tmp_path / "p.svg").read_text()
    assert r"=a\|b" in run("predict t.csv --backtest --details --format markdown").stdout
    scores = json.loads(run("predict t.csv --backtest --format json").stdout)["scores"]
    assert scores["linear"]["mean_error"] == pytest.approx(390 / 380 - 1)

    flags = "runs --epochs 90 --price-per-gpu-hour 3 --deadline 15m"
    table = run(f"recommend {flags} --figure r.svg").stdout
    found = json.loads(run(f"recommend {flags} --format json").stdout)
    assert (found["recommended"]["devices"], found["runner_up"]["basis"]) == (4, "predicted")
    assert f"To run it:\n\n{found['recommended']['command']}\n" in table
    assert "cheapest set-up within 15.0 min" in (tmp_path / "r.notes.txt").read_text()
    assert "Time and cost of 90 epochs" in (tmp_path / "r.svg").read_text()
    assert "No set-up finishes" in run(f"recommend {flags} --budget 0.01").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("predict t.csv", "--devices 16,32 or --backtest"),
        ("predict t.csv --devices 8,many", "such as 16,32"),
        ("predict t.csv --devices 0", "cannot be 0"),
        ("predict t.csv --devices 8 --series lone", "too few points"),
        ("predict t.csv --devices 8 --series nobody", "lone"),
        ("predict t.csv --devices 8 --figure out.docx", ".png"),
        ("predict t.csv --backtest --series lone", "three device counts"),
        ("recommend runs --budget 5 --price-per-gpu-hour 1", "--epochs N or"),
        ("recommend runs --epochs 5", "no price"),
        ("recommend runs --epochs 5 --budget nan", "--budget cannot be"),
        ("recommend runs --epochs 5 --deadline soon", "such as 90s"),
        ("recommend runs --epochs 5 --price-per-gpu-hour V100", "A100=3.67"),
        ("recommend t.csv --epochs 5 --price-per-gpu-hour 1", "--dataset-size"),
    ],
)
def test_bad_input_names_its_fix(run, text, message):
    with pytest.raises(InputError, match=message):
        run(text)


def test_a_series_that_is_not_chosen_still_shows_what_runs_out_of_memory(run, tmp_path):
    records = make_matrix(["mirrored"], (2, 4), modes=["strong"])
    failed = {"status": "failed", "failure_kind": "out_of_memory", "strategy": "horovod"}
    save_records([*records, *make_repeats([1], batch_size=256, **failed)], tmp_path / "full")
    flags = "--series mirrored --epochs 9 --price-per-gpu-hour 1 --devices 1 --format json"
    options = json.loads(run(f"recommend full {flags}").stdout)["options"]
    assert sorted(option["devices"] for option in options) == [2, 4]
