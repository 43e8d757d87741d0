import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.commands import points
from tests.records import make_record
from tfdist.results.reading import read_results
from tfdist.results.record import Effective
from tfdist.results.store import Store
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.spec.stored import Stored
from tfdist.util.errors import InputError

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/results"


def stored(folder, *records):
    store = Store(folder)
    for record in records:
        store.save(record)
    return store


def test_a_record_comes_back_as_it_went(tmp_path):
    record = make_record(epochs=2, devices=2)
    assert stored(tmp_path, record).load(record.id) == record


def test_a_record_of_the_release_has_the_built_in_loops_settings(tmp_path):
    written = json.loads(make_record().model_dump_json())
    del written["effective"]["loop"]
    written["effective"] |= {"xla": True, "kernels": "stock", "onednn": False, "later": 1}
    (tmp_path / "record.json").write_text(json.dumps(written))
    (record,) = read_results([tmp_path], pytest.fail)
    assert record.effective.loop == "builtin"
    assert record.effective.loop_settings == {"xla": True, "kernels": "stock", "onednn": False}


def test_a_setting_that_a_loop_gains_takes_its_default_in_older_records(monkeypatch):
    class Gained(Stored):
        fused: bool = False

    monkeypatch.setitem(LOOPS, "builtin", replace(LOOPS["builtin"], settings=Gained))
    older = make_record().effective.model_dump(include=set(Effective.model_fields))
    assert Effective(**older).loop_settings == {"fused": False}


def test_a_format_1_folder_still_opens_whole():
    found = read_results([FORMAT_1], pytest.fail)
    assert sorted(record.status for record in found) == ["failed", "ok", "ok", "skipped"]
    for record in found:
        written = json.loads((FORMAT_1 / "runs" / record.id / "record.json").read_text())
        assert json.loads(record.model_dump_json(exclude_unset=True)) == written
    assert sum(point["speedup"] is not None for point in points(FORMAT_1)) == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[]", "not a tfdist run record"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "Upgrade"),
        (lambda text: text.replace('"ok"', '"fine"'), "status"),
        (lambda text: text.replace('"mirrored"', '"future"'), "no strategy named"),
        (lambda text: text.replace('"builtin"', '"future"'), "the loop 'future'"),
        (lambda text: re.sub(r'"xla": (true|false)', '"xla": "perhaps"', text), "xla"),
        (lambda text: text.replace('"kernels": "tuned",\n  "onednn"', '"onednn"'), "kernels"),
        (lambda text: text.replace('"node0"', r'"\ud800"'), "its text"),
        (lambda text: text.replace('n_seconds": 1.0', 'n_seconds": 1e200'), "evaluation_seconds"),
        (lambda text: text.replace('"trace": 3.0', '"trace": 1e200'), "startup_seconds"),
        (lambda text: text.replace('"train_size": 6', '"train_size": ' + "9" * 400), "train_size"),
        (lambda text: re.sub(r'(worker_seconds": )[^]]*', r"\1[1e-320", text), "worker_seconds"),
        (lambda text: text.replace('"wall_seconds": 6', '"wall_seconds": -6'), "wall_seconds"),
    ],
)
def test_one_bad_record_leaves_the_others_readable(tmp_path, damage, message):
    good, bad = make_record(devices=1), make_record(devices=2, epochs=1)
    path = stored(tmp_path, good, bad).folder(bad.id).record
    path.write_text(damage(path.read_text()))
    warnings = []
    assert read_results([tmp_path], warnings.append) == [good]
    assert len(warnings) == 1
    assert message in warnings[0]
    assert str(path) in warnings[0]


def test_folders_merge_and_copies_count_once(tmp_path):
    stored(tmp_path / "a", make_record(devices=1))
    stored(tmp_path / "b", make_record(devices=2))
    shutil.copytree(tmp_path / "a", tmp_path / "b/copy")
    assert len(read_results([tmp_path / "a", tmp_path / "b"], pytest.fail)) == 2


def test_a_second_command_is_turned_away(tmp_path):
    with Store(tmp_path).lock(), pytest.raises(InputError, match="another tfdist command"):
        Store(tmp_path).lock().__enter__()


def test_places_that_hold_no_results(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be stored"):
        Store(tmp_path / "file").create()
    with pytest.raises(InputError, match="no readable runs"):
        read_results([tmp_path], pytest.fail)
    with pytest.raises(InputError, match="does not exist"):
        read_results([tmp_path / "absent"], pytest.fail)
