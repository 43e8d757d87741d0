import csv
import importlib.util
import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.commands import tfdist
from tests.records import make_record, save_records
from tfdist.analysis.prices.availability import why_unavailable
from tfdist.analysis.prices.gpu_specs import gpu_specs
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.shortlist.roofline import FITTED
from tfdist.cli.main import cli
from tfdist.results.imported.gpu_speed_tables import read_gpu_speeds
from tfdist.util.errors import InputError

SCRIPTS = Path(__file__).parents[2] / "scripts"
HEADER = "series,gpu,model,image_size,precision,xla,framework,batch_size,images_per_second,"
HEADER += "forward_gmacs,activations_millions,source\n"
ON_T4 = "mine,T4,resnet50,224,fp32,no,tensorflow,64,120,4.11,11.11,\n"


def shortlist(*words):
    return CliRunner().invoke(cli, ["shortlist", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def table(tmp_path):
    def answer(rows=ON_T4, *flags, header=HEADER):
        (tmp_path / "t.csv").write_text(header + rows)
        found = json.loads(shortlist(tmp_path / "t.csv", "--format=json", *flags).stdout)
        return {row["gpu"]: row for row in found["estimates"]}, found["options"]

    answer.path = tmp_path / "t.csv"
    return answer


def test_one_gpus_speed_gives_a_range_on_every_other(table):
    gpus, _ = table()
    assert gpus.keys() == gpu_specs().keys() - {"T4"}
    assert all(0 < row["low"] < row["images_per_second"] < row["high"] for row in gpus.values())
    speeds = [gpus[name]["images_per_second"] for name in ("T4G", "V100", "A100", "H100", "B200")]
    assert speeds == sorted(speeds)
    assert speeds[0] == pytest.approx(120, rel=0.02)  # It is the same chip.
    widths = [gpus[name]["high"] / gpus[name]["low"] for name in ("T4G", "V100", "B200")]
    assert widths == sorted(widths)


def test_a_table_with_nothing_but_a_speed_is_enough(table):
    gpus, options = table("Tesla T4,120", header="GPU,Images/s\n")
    assert 1.9 < gpus["V100"]["images_per_second"] / 120 < 2.9  # by operations, and by bandwidth
    assert [gpus[name]["fits_in_memory"] for name in ("V100", "RTX-3070")] == [True, None]
    assert len(options) == 3


def test_a_batch_that_fits_nowhere_names_no_machine(table):
    gpus, options = table(ON_T4, "--batch-size", 300)
    assert [gpus[name]["fits_in_memory"] for name in ("V100", "A100")] == [False, True]
    assert all(option["largest_batch_size"] >= 300 for option in options)
    assert table(ON_T4, "--batch-size", 10**6)[1] == []
    assert "fit on no GPU" in shortlist(table.path, "--batch-size", 10**6).stdout


@pytest.mark.parametrize("spot", [False, True])
def test_options_can_be_rented_and_their_figures_add_up(table, spot):
    _, options = table(ON_T4, "--epochs=2", "--dataset-size=500000", "--top=99", *["--spot"] * spot)
    costs = [option["cost_usd"] for option in options]
    assert costs == sorted(costs)
    assert len({option["gpu"] for option in options}) == len(options) > 5
    for option in options:
        pricing = Pricing.of(instance=option["instance"], spot=spot)
        assert not any(why_unavailable(p, spot) for p in pricing.list_prices(option["devices"], 1))
        hourly = pricing.usd_per_hour(option["devices"], 1)
        assert option["seconds_high"] == pytest.approx(180 + 1e6 / option["low"])
        assert option["cost_usd_high"] == pytest.approx(option["seconds_high"] * hourly / 3600)
        assert option["measuring_usd"] == pytest.approx(option["measuring_seconds"] * hourly / 3600)


def test_a_deadline_puts_a_faster_machine_first(table):
    long = ("--epochs=90", "--dataset-size=1000000")
    cheapest, in_time = (table(ON_T4, *long, *more)[1][0] for more in ((), ("--deadline=3h",)))
    assert in_time["seconds"] <= 3 * 3600 < cheapest["seconds"]
    assert "No machine is likely to finish" in shortlist(table.path, *long, "--deadline=1m").stdout


def test_no_winner_is_named_unless_its_range_stands_apart(table, tmp_path):
    assert not any(option["clear"] for option in table()[1])
    said = " ".join(shortlist(table.path).stdout.split())
    assert "Ranges overlap" in said
    assert "These are estimates, not measurements" in said
    (tmp_path / "p.csv").write_text("instance,gpu,gpus,usd_per_hour\nmine,A100,1,0.01")
    first, second, _ = table(ON_T4, "--prices", tmp_path / "p.csv")[1]
    assert (first["instance"], first["clear"], second["clear"]) == ("own:mine", True, False)


def test_its_estimates_cannot_be_fed_to_recommend(table, tmp_path):
    table()
    printed = shortlist(table.path, "--format=csv").stdout
    assert {row["basis"] for row in csv.DictReader(printed.splitlines())} == {"estimated"}
    (tmp_path / "e.csv").write_text(printed)
    flags = ["--epochs=1", "--dataset-size=9", "--price-per-gpu-hour=1"]
    for command in (["recommend", *flags], ["shortlist"]):
        with pytest.raises(InputError, match="holds estimates"):
            CliRunner().invoke(cli, [*command, str(tmp_path / "e.csv")], catch_exceptions=False)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("T4", "T44", "no datasheet of 'T44'"),
        ("fp32", "int8", "is not a precision"),
        (",120,", ",0,", "is out of range"),
        (",64,", ",6.5,", "not a whole number"),
    ],
)
def test_a_bad_cell_is_named(table, old, new, said):
    with pytest.raises(InputError, match=f"row 2.*{said}"):
        table(ON_T4.replace(old, new))


def test_a_users_stored_run_is_carried_over_without_running_their_code(tmp_path):
    machine = {"device_model": "Tesla T4"}
    record = make_record(0.5, model="gone:build", batch_size=64, environment=machine)
    closing = record.closing.model_copy(update={"peak_gpu_memory_bytes": 10 * 2**30})
    save_records([record.model_copy(update={"closing": closing})], tmp_path)
    found = json.loads(shortlist(tmp_path, "--format=json").stdout)
    gpus = {row["gpu"]: row for row in found["estimates"]}
    assert (gpus["A100"]["largest_batch_size"], gpus["RTX-3070"]["fits_in_memory"]) == (227, False)
    assert "--model gone:build --dataset fashion_mnist" in found["options"][0]["command"]


def test_a_speed_counts_as_measured_only_at_its_batch(table):
    both = ON_T4 + ON_T4.replace("T4", "V100").replace("120", "350")
    assert not {"T4", "V100"} & table(both)[0].keys()
    assert table(both, "--batch-size=1")[0]["V100"]["images_per_second"] < 200


def test_a_batch_that_ran_out_of_memory_fits_no_such_gpu(tmp_path):
    run = {"model": "gone:build", "environment": {"device_model": "Tesla T4"}}
    failed = make_record(batch_size=512, status="failed", failure_kind="out_of_memory", **run)
    save_records([make_record(batch_size=64, **run), failed], tmp_path)
    found = json.loads(shortlist(tmp_path, "--batch-size=512", "--format=json").stdout)
    fits = {row["gpu"]: row["fits_in_memory"] for row in found["estimates"]}
    assert (fits["T4"], fits["V100"], fits["A100"]) == (False, False, None)


@pytest.mark.slow
def test_a_speed_on_other_data_is_not_taken_for_this_trainings(tmp_path):
    run = {"model": "convnet", "accumulate": 2, "environment": {"device_model": "Tesla T4"}}
    save_records([make_record(batch_size=64, **run)], tmp_path)

    def first(*flags):
        printed = shortlist(tmp_path, "--model=convnet", "--format=json", *flags).stdout
        return json.loads(printed)["options"][0]

    same, other = first(), first("--dataset=cifar10")
    assert (same["measured_on"], "--accumulate 2" in same["command"]) == (["T4"], True)
    assert (other["measured_on"], other["examples"]) == ([], 10 * 50_000)
    with pytest.raises(InputError, match="nothing is named"):
        shortlist(tmp_path, "--dataset=cifar10")


def test_the_published_speeds_meet_the_backtest_and_give_the_shipped_factors():
    spec = importlib.util.spec_from_file_location("backtest", SCRIPTS / "backtest_shortlist.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    rows = read_gpu_speeds(script.TABLE, pytest.fail)
    assert script.fit(rows) == pytest.approx(FITTED, rel=0.01)
    guesses = list(script.guesses([row for row in rows if row.model in ("resnet50", "vgg16")]))
    ours, plain = (
        script.score(name, [one for one in guesses if one.method == name])
        for name in ("From one GPU", "Ratio of bandwidths")
    )
    assert ours["median"] <= 0.22
    assert ours["mean"] < plain["mean"]
    assert 0.7 <= ours["inside"] <= 0.93


SCRIPT = """
import sys
import keras
import numpy as np

width = int(sys.argv[1])
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(width), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(np.zeros((480, 64)), np.zeros(480), batch_size=48, epochs=7)
"""


@pytest.mark.slow
def test_a_script_leads_to_three_machines_and_commands_that_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my train.py").write_text(SCRIPT)
    found = json.loads(tfdist("shortlist --script 'my train.py' --format json -- 100000").stdout)
    assert [(o["batch_size"], o["examples"]) for o in found["options"]] == [(48, 7 * 480)] * 3
    # An example's hidden values, or else their gradient, take 400 kB of the 13.9 GiB of a T4.
    (t4,) = (row for row in found["estimates"] if row["gpu"] == "T4")
    assert 13.9 * 2**30 / 8e5 * 0.95 < t4["largest_batch_size"] < 13.9 * 2**30 / 4e5
    _, scale, *words = shlex.split(found["options"][0]["command"])
    planned = json.loads(tfdist(f"{scale} --dry-run --format json", *words).stdout)["points"]
    assert (planned[0]["model"], planned[0]["batch_size"]) == ("my train.py", 48)
