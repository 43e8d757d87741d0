"""What is one run is shared, and what is two is kept apart."""

import pytest

from tests.records import make_record, make_repeats
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise

STRONG, WEAK = {"global_batch_size": 256}, {"batch_size": 256}


def by_mode(records, devices, **options):
    return {p.mode: p for p in summarise(records, **options).points if p.devices == devices}


def test_both_modes_have_the_one_baseline_which_is_paid_for_once():
    records = make_repeats([0.1, 0.1], **WEAK)
    records += [make_record(0.0625, devices=2, **STRONG), make_record(0.125, devices=2, **WEAK)]
    assert {m: p.efficiency.value for m, p in by_mode(records, 2).items()} == pytest.approx(
        {"strong": 0.8, "weak": 0.8}
    )
    alone = by_mode(records, 1)
    assert alone["strong"].run_ids == alone["weak"].run_ids
    assert summarise(records, pricing=Pricing(per_node_hour=60)).spent_usd == pytest.approx(4)


def test_a_folder_that_ran_it_in_both_modes_pools_them():
    alone = by_mode(make_repeats([0.1, 0.1], **WEAK) + make_repeats([0.2, 0.2], **STRONG), 1)
    assert [(p.repeats, p.step_seconds.value) for p in alone.values()] == [
        (4, pytest.approx(0.15))
    ] * 2


def test_twin_trainings_are_one_sample_of_accuracy():
    records = [
        make_record(epochs=1, accuracy=a, **mode) for a, mode in ((0.8, STRONG), (0.9, WEAK))
    ]
    point = by_mode(records, 1)["weak"]
    assert (point.repeats, point.val_accuracy.low, point.best_val_accuracy.low) == (2, None, None)
    assert point.val_accuracy.value == pytest.approx(0.85)


@pytest.mark.parametrize(
    "other",
    [
        {"batch_size": 128},
        {"strategy": "horovod"},
        {"environment": {"device_model": "Other GPU"}},
        {"effective": {"step_revision": 7}},
        {"data": {"fingerprint": "other"}},
    ],
)
def test_a_run_that_differs_in_more_than_its_mode_is_not_lent(other):
    records = [make_record(**WEAK | other), make_record(devices=2, **STRONG)]
    assert by_mode(records, 2)["strong"].baseline_devices == 2


@pytest.mark.parametrize("recorded", [True, False])
def test_six_and_six_is_no_repeat_of_eight_and_four(recorded):
    records = [
        make_record(
            step,
            strategy="horovod",
            devices=12,
            nodes=2,
            devices_per_node=most,
            layout={"fullest_node": most, "emptiest_node": 12 - most} if recorded else {},
        )
        for most, step in ((6, 0.1), (8, 0.2))
    ]
    points = summarise(records).points
    assert [(p.devices_per_node, p.repeats, p.step_seconds.value) for p in points] == [
        (6, 1, pytest.approx(0.1)),
        (8, 1, pytest.approx(0.2)),
    ]
    assert "up to 8 devices/node" in points[1].series


def test_workers_that_must_be_equal_had_one_placement_whatever_was_asked():
    asked = {"strategy": "multiworker", "devices": 12, "nodes": 2}
    records = [make_record(devices_per_node=n, repeat=n, **asked) for n in (6, 8)]
    assert [point.repeats for point in summarise(records).points] == [2]


def test_a_smaller_host_is_the_baseline_of_both_modes():
    small = make_record(0.1, environment={"gpu_count": 1, "cpu_count": 4}, **STRONG)
    assert by_mode([small, make_record(0.125, devices=2, **WEAK)], 2)["weak"].baseline_devices == 1


def test_of_runs_that_are_never_pooled_only_the_likest_are_lent():
    records = [
        make_record(step, layout={"threads": n}, **STRONG) for step, n in ((0.1, 4), (0.3, 16))
    ]
    alone = by_mode([*records, make_record(devices=2, **WEAK)], 1)["weak"]
    assert (alone.repeats, alone.threads) == (1, 4)
