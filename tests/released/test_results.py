"""Folders and study files of the release open whole, and their runs are not made again."""

import json
import shlex
import tomllib

import pytest

from tests.commands import records
from tests.diagnosed import command
from tests.released.frozen import FORMAT_1, broken, frozen, stored_records

FOLDERS = ["results", "own-results", "tune", "queued/ended"]


def commands_of(folder):
    """The command lines that made a folder, as its records keep them."""
    stored = stored_records(FORMAT_1 / folder).values()
    return sorted({shlex.join(record["command"][1:]) for record in stored})


def measured(folder):
    """A skipped point is judged anew by every command."""
    return {name: one for name, one in stored_records(folder).items() if one["status"] != "skipped"}


def planned_points(study, *flags):
    done = command("run", study, "--dry-run", "--format", "json", *flags)
    return json.loads(done.stdout)["points"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_value_of_a_record_is_read_and_written_back(folder):
    today = {one.id: json.loads(one.model_dump_json()) for one in records(FORMAT_1 / folder)}
    assert today
    assert not broken(stored_records(FORMAT_1 / folder), today)


def test_a_report_leaves_no_run_out():
    done = command("report", *(FORMAT_1 / folder for folder in FOLDERS), "--format", "json")
    shown = {name for point in json.loads(done.stdout)["points"] for name in point["run_ids"]}
    stored = (pair for folder in FOLDERS for pair in measured(FORMAT_1 / folder).items())
    assert shown >= {name for name, record in stored if record["windows"]}
    assert "Warning" not in done.stderr


@pytest.mark.usefixtures("released_machine")
@pytest.mark.parametrize(
    ("folder", "line"),
    [
        *((folder, line) for folder in ("results", "tune") for line in commands_of(folder)),
        # Planning tries a user's model in TensorFlow.
        pytest.param("own-results", *commands_of("own-results"), marks=pytest.mark.slow),
    ],
)
def test_the_same_command_finds_its_work_done(project, folder, line):
    done = command(*shlex.split(line), "--format", "json")
    assert json.loads(done.stdout)
    assert measured(project / folder) == measured(FORMAT_1 / folder)
    assert stored_records(project / folder).keys() == stored_records(FORMAT_1 / folder).keys()


@pytest.mark.usefixtures("released_machine", "project")
def test_the_study_that_tune_wrote_names_a_stored_run():
    (point,) = planned_points("tune/tuned.toml", "--repeats", 1, "--out", "tune")
    assert point["status"] == "stored"


@pytest.mark.usefixtures("released_machine", "project")
def test_a_study_file_gives_the_same_points():
    released = frozen("options.json")
    assert set(tomllib.loads((FORMAT_1 / "study.toml").read_text())) >= set(released["study_keys"])
    assert not broken(released["study_points"], planned_points("study.toml", "--out", "new"))
