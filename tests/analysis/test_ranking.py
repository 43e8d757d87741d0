import pytest

from tests.records import make_repeats
from tfdist.analysis.summary import summarise
from tfdist.report.findings.strategy_findings import fastest_strategy

QUICK = [0.099, 0.100, 0.101]
NEARLY = [0.102, 0.103, 0.104]  # Each interval is about ± 0.0025.
SLOW = [0.149, 0.150, 0.151]


def runs(strategy, times, **changes):
    return make_repeats(times, strategy=strategy, **{"devices": 2} | changes)


def ranking(records):
    points = summarise(records).points
    (verdict,) = {point.comparison for point in points}
    return {point.strategy: point.fastest for point in points}, verdict


def test_a_clear_winner_is_named():
    assert ranking(runs("mirrored", QUICK) + runs("horovod", SLOW, compression="fp16")) == (
        {"mirrored": True, "horovod": False},
        "mirrored is the fastest of 2, 50% ahead of horovod.",
    )


def test_a_variable_that_turns_onednn_on_is_named_and_bars_no_ranking():
    switched = {
        "environment": {"variables": {"TF_ENABLE_ONEDNN_OPTS": "1"}},
        "effective": {"onednn": True},
    }
    fastest, verdict = ranking(runs("mirrored", QUICK) + runs("horovod", SLOW, **switched))
    assert fastest == {"mirrored": True, "horovod": False}
    assert "TF_ENABLE_ONEDNN_OPTS" in verdict


def test_overlapping_intervals_name_no_winner():
    assert ranking(runs("mirrored", QUICK) + runs("horovod", NEARLY) + runs("auto", SLOW)) == (
        {"mirrored": None, "horovod": None, "auto": False},
        "horovod and mirrored cannot be told apart, since their intervals overlap.",
    )


def test_a_noisy_third_blocks_the_winner():
    noisy = runs("auto", [0.1, 0.2, 0.3])
    fastest, _ = ranking(runs("mirrored", QUICK) + runs("horovod", SLOW) + noisy)
    assert fastest == {"mirrored": None, "horovod": False, "auto": None}


def test_one_repeat_names_no_winner_however_large_the_gap():
    fastest, verdict = ranking(runs("mirrored", QUICK) + runs("horovod", [10.0]))
    assert set(fastest.values()) == {None}
    assert "one repeat gives no interval" in verdict


def test_a_win_on_shared_cores_is_qualified():
    shared = runs("mirrored", SLOW, effective={"shared_cores": True})
    assert "overhead only" in ranking(shared + runs("horovod", QUICK))[1]


@pytest.mark.parametrize(
    "change",
    [
        {"precision": "fp16"},
        {"global_batch_size": 256},
        {"devices": 4},
        {"nodes": 2},
        {"environment": {"cpu_count": 64}},
        {"environment": {"versions": {"tensorflow": "3", "horovod": "0.28.1"}}},
        {"effective": {"xla": False}},
        {"data": {"fingerprint": "other"}},
    ],
)
def test_unequal_series_are_not_ranked(change):
    assert ranking(runs("mirrored", QUICK) + runs("horovod", SLOW, **change))[1] is None


def test_cpu_strategies_are_ranked_only_on_equal_cores():
    mirrored = runs("mirrored", QUICK, layout={"device_type": "cpu", "threads": 4})
    for threads, ranked in ((2, True), (1, False)):
        horovod = runs("horovod", SLOW, layout={"device_type": "cpu", "threads": threads})
        assert (ranking(mirrored + horovod)[1] is not None) == ranked


def test_one_core_is_not_ranked_against_two():
    cpu = {"threads": 1, "layout": {"device_type": "cpu", "threads": 1}}
    assert ranking(runs("mirrored", SLOW, **cpu) + runs("horovod", QUICK, **cpu))[1] is None


@pytest.mark.parametrize(("name", "named"), [("NCCL_P2P_DISABLE", True), ("NCCL_DEBUG", False)])
def test_a_verdict_names_the_variables_that_differ(name, named):
    hampered = runs("horovod", SLOW, environment={"variables": {name: "1"}})
    records = runs("mirrored", QUICK) + hampered
    (finding,) = fastest_strategy(summarise(records))
    assert (name in ranking(records)[1]) == (name in finding) == named
