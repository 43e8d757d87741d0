import json
import shutil
from datetime import timedelta

import pytest
from click.testing import CliRunner

from tests.records import make_record, save_records
from tfdist.cli.main import cli
from tfdist.results.merging import merge
from tfdist.results.reading import read_results
from tfdist.results.store import Store
from tfdist.util.errors import InputError, TfdistError


def later(record, hours=1, **changes):
    """The same run, made again on another machine."""
    (attempt,) = record.attempts
    moved = attempt.model_copy(update={"started": attempt.started + timedelta(hours=hours)})
    return record.model_copy(update={"attempts": [moved], **changes})


DONE = make_record(0.1)
CUT_SHORT = later(DONE, status="failed", failure_kind="interrupted", windows=[])


def folder(path, record):
    save_records([record], path)
    Store(path).folder(record.id).worker_log(0).write_text(f"log of {path.name}")
    return path


def files(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


@pytest.mark.parametrize(("there", "coming"), [(DONE, CUT_SHORT), (CUT_SHORT, DONE)])
def test_a_finished_run_keeps_its_name_and_an_interrupted_one_is_kept_too(tmp_path, there, coming):
    into, source = folder(tmp_path / "into", there), folder(tmp_path / "source", coming)
    before = files(source)
    assert merge([source], Store(into), pytest.fail) == {"beside": 1}
    assert Store(into).load(DONE.id) == DONE
    assert sorted(r.status for r in read_results([into], pytest.fail)) == ["failed", "ok"]
    assert {p.read_text() for p in into.rglob("*.log")} == {"log of into", "log of source"}
    assert files(source) == before


def test_the_merged_folder_reports_as_its_parts_do_and_merging_again_changes_nothing(tmp_path):
    def run(*words):
        return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False).stdout

    parts = [folder(tmp_path / str(n), later(make_record(0.1 + n / 100), n)) for n in range(3)]
    assert "Copied 3 runs" in run("merge", *parts, "--out", tmp_path / "all")
    merged = run("report", tmp_path / "all", "--format=json")
    assert merged == run("report", *parts, "--format=json")
    assert json.loads(merged)["points"][0]["repeats"] == 3
    before = files(tmp_path / "all")
    assert "There already: 6" in run("merge", *parts, tmp_path / "all", "--out", tmp_path / "all")
    assert files(tmp_path / "all") == before


def test_a_copy_that_got_further_takes_over(tmp_path):
    begun = DONE.model_copy(update={"status": "failed", "failure_kind": "interrupted"})
    into = folder(tmp_path / "into", begun)
    assert merge([folder(tmp_path / "source", DONE)], Store(into), pytest.fail) == {"further": 1}
    assert read_results([into], pytest.fail) == [Store(into).load(DONE.id)] == [DONE]
    assert merge([tmp_path / "source"], Store(into), pytest.fail) == {"present": 1}


def test_a_copy_that_fails_leaves_no_half_of_a_run(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    into, source = folder(tmp_path / "into", CUT_SHORT), folder(tmp_path / "source", DONE)
    monkeypatch.setattr(shutil, "copy2", full)
    with pytest.raises(TfdistError, match="No space left"):
        merge([source], Store(into), pytest.fail)
    assert read_results([into], pytest.fail) == [CUT_SHORT]
    assert not list(into.glob(".*.partial"))


def test_a_bad_source_is_refused_before_anything_is_copied(tmp_path):
    with pytest.raises(InputError, match="typo does not exist"):
        merge([folder(tmp_path / "a", DONE), tmp_path / "typo"], Store(tmp_path / "out"), print)
    assert not (tmp_path / "out").exists()
