"""The release timed 20 steps unless told otherwise. What it began so is not paid for again."""

import json
import shutil

import pytest

from tests.diagnosed import command
from tests.machines import plan
from tests.released.frozen import FORMAT_1, frozen
from tests.released.test_slurm import TICKET
from tfdist.launch.machine import Machine
from tfdist.results.store import Store
from tfdist.study.earlier_length import keep_earlier_length
from tfdist.study.study import Study
from tfdist.study.study_files import load_study

SMALL = {"model": "convnet", "input_shape": "8x8x1", "threads": 1, "device_type": "cpu"}
FLAGS = [word for name, value in SMALL.items() for word in (f"--{name.replace('_', '-')}", value)]
KEPT = "an earlier release began these runs in this folder with 20 timed steps"


def store(out, *, released=True, status="ok", **options):
    """Store a run of these options on this machine, as the release or as today's tfdist would."""
    (run,) = plan(Machine(), **SMALL | options)
    sample = next(FORMAT_1.glob("results/runs/convnet-mirrored-weak-1dev-*/record.json"))
    spec = run.spec.model_dump(mode="json")
    if released:
        spec = {name: spec[name] for name in frozen("options.json")["run_given_nothing"]}
    record = json.loads(sample.read_text()) | {"id": run.id, "spec": spec, "status": status}
    (folder := out / "runs" / run.id).mkdir(parents=True)
    (folder / "record.json").write_text(json.dumps(record))
    return run.id


def lengths(study, out, **keywords):
    specs = keep_earlier_length(study.timed().expand(), Store(out), print, **keywords)
    return {(spec.steps, spec.seconds) for spec in specs}


def small(**axes):
    return Study({name: [value] for name, value in SMALL.items()} | axes)


@pytest.mark.parametrize("words", [["train"], ["scale", "--repeats", 1, "--no-figures"]])
def test_the_same_command_finds_its_work_done_and_says_why_it_was_short(words, tmp_path):
    run_id = store(tmp_path)
    done = command(*words, *FLAGS, "--out", tmp_path, "--format", "json")
    assert [point["run_ids"] for point in json.loads(done.stdout)["points"]] == [[run_id]]
    assert [folder.name for folder in (tmp_path / "runs").iterdir()] == [run_id]
    assert KEPT in " ".join(done.stderr.split())


def test_a_dry_run_tells_the_same_and_a_length_that_is_given_is_obeyed(tmp_path):
    store(tmp_path)
    line = ["scale", *FLAGS, "--dry-run", "--out", tmp_path, "--format", "json"]
    for more, left in (([], 2), (["--seconds", 5], 3), (["--warmup-seconds", 2], 3)):
        (point,) = json.loads(command(*line, *more).stdout)["points"]
        assert point["runs_left"] == left


def test_points_that_are_added_to_a_begun_study_keep_its_length(tmp_path):
    store(tmp_path)
    assert lengths(small(devices=[1, 2], precision=["fp32", "bf16"]), tmp_path) == {(20, None)}


@pytest.mark.parametrize(
    "other", [{"released": False}, {"steps": 4}, {"precision": "bf16"}, {"status": "skipped"}]
)
def test_other_runs_in_the_folder_do_not_shorten_a_benchmark(other, tmp_path):
    store(tmp_path, **other)
    assert lengths(small(), tmp_path) == {(None, 5)}


def test_a_run_that_kept_the_length_is_known_after_it_is_stored_again(tmp_path):
    store(tmp_path, released=False, steps=20, earlier_steps=20)
    assert lengths(small(), tmp_path) == {(20, None)}


def test_once_the_study_has_been_timed_in_seconds_it_stays_so(tmp_path):
    store(tmp_path)
    store(tmp_path, released=False, seconds=5)
    assert lengths(small(), tmp_path) == {(None, 5)}


def test_the_tuner_knows_its_trials_whatever_it_searched(tmp_path):
    store(tmp_path, batch_size=8)
    assert lengths(small(), tmp_path) == {(None, 5)}
    assert lengths(small(), tmp_path, searched={"batch_size"}) == {(20, None)}


def test_a_job_that_still_waits_in_a_queue_counts_as_begun(tmp_path):
    path = shutil.copytree(TICKET, tmp_path / "slurm" / TICKET.name) / "request.json"
    request = json.loads(path.read_text())
    request["spec"]["steps"] = 20
    path.write_text(json.dumps(request))
    asked = {name: [value] for name, value in request["spec"].items() if value is not None}
    del asked["steps"]
    assert lengths(Study(asked), tmp_path) == {(20, None)}


def test_a_ready_made_study_keeps_the_steps_that_it_had(tmp_path):
    point = SMALL | {"dataset": "synthetic", "strategy": "mirrored", "batch_size": 8, "xla": "on"}
    study = load_study("mirrored-allreduce").overridden(
        {key: [value] for key, value in point.items()}
    )
    assert lengths(study, tmp_path) == {(None, 5)}
    store(tmp_path, steps=50, **point)
    assert lengths(study, tmp_path) == {(50, None)}
    assert lengths(study.overridden({"seconds": [5]}), tmp_path) == {(None, 5)}


def test_the_quickstart_is_other_work_now_and_so_keeps_its_own_seconds(tmp_path):
    point = SMALL | {"dataset": "synthetic", "strategy": "mirrored", "batch_size": 8}
    study = load_study("quickstart").for_gpus(0)
    store(tmp_path, steps=20, **point)
    assert lengths(study.overridden({k: [v] for k, v in point.items()}), tmp_path) == {(None, 2)}
