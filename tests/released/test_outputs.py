"""The JSON keys, CSV columns and exit status of every command that has --format."""

import csv
import json
import shlex
import shutil

import pytest

from tests.diagnosed import command
from tests.records import make_matrix, make_record, save_records
from tests.released.frozen import FORMAT_1, frozen, key_paths

RELEASED = frozen("outputs.json")


def write_inputs(folder):
    """Predictions and comparisons need more devices and repeats than the stored runs have."""
    matrix = make_matrix(["mirrored", "horovod"], devices=(1, 2, 4, 8), modes=["weak"])
    save_records([*matrix, make_record(strategy="multiworker")], folder / "gpus")
    upgraded = {"versions": {"tensorflow": "2.23.0"}}
    save_records(make_matrix(["mirrored"], environment=upgraded), folder / "upgraded")
    (folder / "table.csv").write_text("devices,images_per_second\n1,100\n2,190\n4,350\n")
    timeline = FORMAT_1.parents[1] / "fixtures/timeline/gloo-two-ranks.json"
    shutil.copy(timeline, folder / "timeline.json")
    for run in folder.glob("results/runs/*-horovod-*"):
        shutil.copy(timeline, run / "timeline.json")


def describe(line):
    as_json, as_csv = (command(*shlex.split(line), "--format", kind) for kind in ("json", "csv"))
    assert as_json.exit_code == as_csv.exit_code
    return {
        "status": as_json.exit_code,
        "json": sorted(key_paths(json.loads(as_json.stdout))),
        "csv": next(csv.reader(as_csv.stdout.splitlines())),
    }


def case(line):
    loads_tensorflow = line.startswith(("inspect", "doctor"))
    return pytest.param(line, marks=[pytest.mark.slow] * loads_tensorflow)


@pytest.mark.usefixtures("released_machine")
@pytest.mark.parametrize("line", [case(line) for line in RELEASED])
def test_a_command_prints_every_key_and_column(line, project, request):
    write_inputs(project)
    if "slurm" in line:
        request.getfixturevalue("login_node")
    released, today = RELEASED[line], describe(line)
    assert not set(released["json"]) - set(today["json"])
    assert not set(released["csv"]) - set(today["csv"])
    if line != "doctor":  # whose status depends on the machine
        assert today["status"] == released["status"]


def test_no_command_with_a_format_is_left_out():
    lines = [f"tfdist {line} " for line in RELEASED]
    for name, described in frozen("commands.json").items():
        if "--format" in described["flags"]:
            assert any(line.startswith(f"{name} ") for line in lines), name
