"""Reports of runs that were timed in seconds, whose step counts all differ."""

import pytest

from tests.records import make_record, make_repeats
from tfdist.analysis import equal_work
from tfdist.analysis.compare import compare_points
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise

SHORT = "Under a second was timed, which is too short to trust the speed."
ADVICE = [f"{SHORT} Time it with --seconds 5 instead."]


def warnings(records):
    (point,) = summarise(records).points
    return [note.text for note in point.notes if note.kind == "warning"]


@pytest.mark.parametrize(
    ("steps", "options", "expected"),
    [
        ([0.051, 0.051], {"steps": 20}, []),
        ([0.051, 0.049], {"steps": 20}, ADVICE),
        ([0.001], {"epochs": 1}, ADVICE),
        ([0.01], {"seconds": 0.5}, ADVICE),
        ([0.01], {"seconds": 5}, []),
    ],
)
def test_under_a_second_is_noted_with_its_remedy(steps, options, expected):
    assert warnings(make_repeats(steps, **options)) == expected


def test_an_input_that_ran_dry_is_not_told_to_take_more_seconds():
    record = make_record(0.01, seconds=5)
    cut = record.model_copy(update={"windows": make_record(0.01, steps=200).windows})
    (text,) = warnings([cut])
    assert "ended before --seconds 5 had been timed. Give it an input that can be read" in text


def test_points_that_trained_equally_long_are_ranked_by_equal_work():
    timed = {"seconds": 5, "batch_size": 50, "devices": 2}
    records = make_repeats([0.0100, 0.0101, 0.0102], **timed)
    records += make_repeats([0.049, 0.050, 0.051], **timed, strategy="horovod")
    summary = summarise(records, pricing=Pricing.of(price_per_gpu_hour=3600), project_epochs=1)
    quick, slow = sorted(summary.points, key=lambda point: point.step_seconds.value)
    for point, step, fastest in ((quick, 0.0101, True), (slow, 0.050, False)):
        assert (point.repeats, point.fastest) == (3, fastest)
        assert point.train_seconds.value == pytest.approx(5, abs=0.05)
        assert equal_work.time(point).value == pytest.approx(600 * step)
        assert equal_work.cost(point).value == pytest.approx(2 * 600 * step)
        assert any("as many steps as fitted" in note.text for note in point.notes)


def test_runs_in_steps_and_in_seconds_are_never_pooled_and_are_named():
    points = summarise([make_record(steps=20), make_record(seconds=5)]).points
    assert {point.context for point in points} == {
        "20 timed steps",
        "5 s timed after 2 s of warm-up",
    }


def test_a_baseline_in_steps_is_compared_with_seconds_unless_it_has_its_like():
    def pairs(*b):
        sides = (summarise(side).points for side in ([make_record(steps=20)], b))
        return [[one.name for one in pair.differences] for pair in compare_points(*sides).pairs]

    assert pairs(make_record(seconds=5)) == [["length"]]
    assert pairs(make_record(seconds=5), make_record(steps=20)) == [[]]
    assert pairs(make_record(steps=30)) == pairs(make_record(seconds=5, seed=1)) == []
