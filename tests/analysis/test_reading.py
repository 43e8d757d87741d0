import pytest

from tests.diagnosed import benchmark
from tests.records import make_record, save_records
from tfdist.results.diagnostics import Reduction
from tfdist.results.reading import read_results
from tfdist.util.errors import InputError


def test_of_two_copies_the_later_state_is_kept(tmp_path):
    done = make_record()
    cut = done.model_copy(update={"status": "failed", "failure_kind": "interrupted"})
    folders = [save_records([cut], tmp_path / "a"), save_records([done], tmp_path / "b")]
    assert read_results(folders, pytest.fail) == read_results(folders[::-1], pytest.fail) == [done]


def test_linked_folders_are_read_and_loops_end(tmp_path):
    elsewhere = save_records([make_record()], tmp_path / "elsewhere")
    gathered = save_records([make_record(devices=2)], tmp_path / "all")
    (gathered / "vm").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(gathered)
    assert len(read_results([gathered], pytest.fail)) == 2


def test_an_allreduce_of_an_impossible_size_is_damage(tmp_path):
    reductions = [Reduction(size_bytes=10**400, seconds=[1])]
    save_records([benchmark(1e-4, 1e9).model_copy(update={"reductions": reductions})], tmp_path)
    with pytest.raises(InputError, match="size_bytes is out of range"):
        read_results(tmp_path.glob("runs/*/record.json"), pytest.fail)


def test_a_record_with_impossible_numbers_costs_only_itself(tmp_path):
    good, bad = make_record(), make_record(devices=2)
    empty = [window.model_copy(update={"steps": 0}) for window in bad.windows]
    save_records([good, bad.model_copy(update={"windows": empty})], tmp_path)
    warnings = []
    assert read_results([tmp_path], warnings.append) == [good]
    assert "windows.steps is out of range" in warnings[0]
