import random

import pytest

from tests.records import make_matrix, make_record
from tfdist.analysis.summary import summarise


def sizes(records):
    found = {}
    for point in summarise(records).points:
        found.setdefault(point.series, []).append(point.devices)
    return found


def test_labels_name_only_what_differs_and_the_rest_is_said_once():
    summary = summarise(make_matrix(["mirrored", "horovod"], precision="fp16"))
    assert {point.series for point in summary.points} == {
        "mirrored, strong",
        "mirrored, weak",
        "horovod, strong",
        "horovod, weak",
    }
    assert summary.common_settings == [
        "resnet50",
        "fashion_mnist",
        "20 timed steps",
        "global batch 256 (strong)",
        "batch 256 per device (weak)",
        "precision fp16",
        "Test GPU",
    ]
    assert sorted(summary.common_versions) == ["horovod 0.28.1", "tensorflow 2.22.0"]


@pytest.mark.parametrize(
    ("change", "first", "second"),
    [
        ({"precision": "fp16"}, "precision fp32", "precision fp16"),
        ({"batch_size": 64}, "batch 128 per device", "batch 64 per device"),
        ({"epochs": 1}, "20 timed steps", "1 epoch"),
        ({"dataset": "mnist", "data": {"fingerprint": "f" * 16}}, "fashion_mnist", "mnist"),
        ({"data": {"fingerprint": "f" * 16}}, "data 01234567", "data ffffffff"),
        ({"environment": {"device_model": "Other"}}, "Test GPU", "Other"),
        ({"environment": {"versions": {"tensorflow": "3"}}}, "tensorflow 2.22.0", "tensorflow 3"),
    ],
)
def test_what_makes_another_series(change, first, second):
    assert sizes([make_record(), make_record(devices=2, **change)]) == {
        f"mirrored, weak, {first}": [1],
        f"mirrored, weak, {second}": [2],
    }


@pytest.mark.parametrize(
    ("change", "second"),
    [
        ({"environment": {"cpu_count": 64}}, "64-CPU host"),
        ({"environment": {"cpu_model": "Other CPU"}}, "Other CPU"),
        ({"layout": {"threads": 2}}, "ran 2 threads/worker"),
        ({"effective": {"xla": False}}, "ran XLA off"),
        ({"effective": {"kernels": "stock"}}, "ran stock kernels"),
    ],
)
def test_what_ran_splits_a_series_only_where_two_points_would_share_a_size(change, second):
    assert sizes([make_record(), make_record(devices=2, **change)]) == {"mirrored, weak": [1, 2]}
    split = sizes([make_record(), make_record(**change), make_record(devices=2, **change)])
    assert split.pop(f"mirrored, weak, {second}") == [1, 2]
    assert list(split.values()) == [[1]]


def test_a_faster_step_is_neither_divided_by_nor_ranked_with_the_earlier_one():
    later = {"effective": {"step_revision": 2}}
    records = [make_record(devices=n) for n in (1, 2)] + [make_record(0.05, devices=4, **later)]
    assert sorted(sizes(records).values()) == [[1, 2], [4]]
    rivals = [make_record(devices=2), make_record(devices=2, strategy="multiworker", **later)]
    assert len({point.strategy_key for point in summarise(rivals).points}) == 2


def test_the_frameworks_are_ranked_together_at_each_ones_present_revision():
    def key(strategy, **effective):
        effective |= {"precision": "mixed_bfloat16"}
        record = make_record(strategy=strategy, layout={"device_type": "cpu"}, effective=effective)
        return summarise([record]).points[0].strategy_key

    tuned = {"xla": False, "kernels": "tuned"}
    ddp = key("ddp", loop="torch", torch_compile=False, initial_weights="Keras's")
    assert key("mirrored", step_revision=3, **tuned) == ddp != key("mirrored", **tuned)


def test_a_small_and_a_large_vm_form_one_series():
    small = {"environment": {"gpu_count": 1, "cpu_count": 8}, "layout": {"threads": 8}}
    assert sizes([make_record(**small), make_record(devices=8)]) == {"mirrored, weak": [1, 8]}
    assert sizes([make_record(**small), make_record(), make_record(devices=8)]) == {
        "mirrored, weak, 1-GPU host": [1],
        "mirrored, weak, 8-GPU host": [1, 8],
    }


def test_a_split_by_collective_keeps_the_baseline_with_the_longer_series():
    records = [make_record(devices=count) for count in (1, 2, 4)]
    assert sizes([*records, make_record(devices=2, collective="ring")]) == {
        "mirrored (ran nccl), weak": [1, 2, 4],
        "mirrored (ran ring), weak": [2],
    }


def test_an_option_is_named_only_for_strategies_that_obey_it():
    records = [
        make_record(strategy="mirrored:nccl"),
        make_record(strategy="mirrored:nccl", num_packs=2),
        make_record(strategy="horovod", compression="fp16"),
    ]
    assert set(sizes(records)) == {
        "mirrored:nccl (num-packs default), weak",
        "mirrored:nccl (num-packs 2), weak",
        "horovod, weak",
    }
    assert "compression fp16 (horovod)" in summarise(records).common_settings


def test_series_that_read_alike_still_get_their_own_labels():
    assert len(sizes([make_record(data={"fingerprint": "0" * 8 + end}) for end in "ab"])) == 2


def test_a_skipped_point_joins_its_series_without_data_or_horovod_version():
    skipped = make_record(strategy="horovod", devices=16, status="skipped", reason="too few GPUs")
    ran, left = summarise([skipped, make_record(strategy="horovod")]).rows()
    assert ran["series"] == left["series"] == "horovod, weak"
    assert (left["status"], left["reason"], left["repeats"]) == ("skipped", "too few GPUs", 0)
    assert left["notes"] == ["Skipped: too few GPUs."]


@pytest.mark.parametrize("status", ["ok", "failed"])
def test_a_skipped_point_is_dropped_once_it_has_run_anywhere(status):
    skipped = make_record(devices=2, status="skipped", environment={"device_model": "Laptop"})
    (point,) = summarise([skipped, make_record(devices=2, status=status)]).points
    assert point.status == status


def test_a_point_skipped_on_one_node_is_dropped_once_it_has_run_on_two():
    ran = make_record(devices=16, layout={"nodes": 2})
    (point,) = summarise([make_record(devices=16, status="skipped"), ran]).points
    assert (point.status, point.nodes) == ("ok", 2)


def test_a_skipped_point_prefers_the_series_of_its_own_machine():
    other = {"environment": {"device_model": "Other"}}
    skipped = make_record(devices=2, status="skipped", **other)
    assert sizes([make_record(), make_record(**other), skipped, skipped]) == {
        "mirrored, weak, Test GPU": [1],
        "mirrored, weak, Other": [1, 2],
    }


@pytest.mark.parametrize("unknown", [{"data": None}, {"effective": None}])
def test_a_run_that_crashed_early_stays_with_its_repeats(unknown):
    (point,) = summarise([make_record(status="failed", **unknown), make_record(repeat=1)]).points
    assert (point.repeats, point.failed_repeats, point.xla) == (1, 1, True)


def test_order_of_records_does_not_matter():
    records = make_matrix(["mirrored", "horovod"]) + make_matrix(["mirrored"], batch_size=None)
    expected = summarise(records).rows()
    random.Random(0).shuffle(records)
    assert summarise(records).rows() == expected


def test_series_are_in_numeric_order():
    points = summarise([make_record(batch_size=size) for size in (128, 32, 1024)]).points
    assert [point.batch_size for point in points] == [32, 128, 1024]


def test_runs_under_different_switches_are_not_pooled():
    slow = make_record(0.3, repeat=1, environment={"variables": {"NCCL_P2P_DISABLE": "1"}})
    logged = make_record(0.1, repeat=2, environment={"variables": {"NCCL_DEBUG": "INFO"}})
    points = summarise([make_record(0.1), slow, logged]).points
    assert {("P2P" in point.series, point.repeats) for point in points} == {(True, 1), (False, 2)}


def test_one_odd_run_does_not_break_up_a_series_whose_threads_follow_its_size():
    def run(devices, threads, repeat=0):
        options = {"strategy": "horovod", "layout": {"threads": threads}}
        return make_record(devices=devices, repeat=repeat, **options)

    points = summarise([run(1, 32), run(2, 16), run(4, 8), run(4, 1, repeat=1)]).points
    assert sorted(point.efficiency is not None for point in points) == [False, True, True, True]


def test_a_busy_neighbour_is_pointed_out():
    record = make_record()
    for load, noted in ((0.02, False), (0.5, True)):
        closing = record.closing.model_copy(update={"other_load": load})
        (point,) = summarise([record.model_copy(update={"closing": closing})]).points
        assert any("Other processes" in note.text for note in point.notes) == noted


def test_horovods_version_does_not_make_another_environment():
    older = make_record(environment={"versions": {"tensorflow": "2.21.0"}})
    summary = summarise([make_record(), make_record(strategy="horovod"), older])
    assert sorted(tuple(one.versions.values()) for one in summary.environments) == [
        ("2.21.0",),
        ("2.22.0", "0.28.1"),
    ]
