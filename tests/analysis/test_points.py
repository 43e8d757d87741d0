"""Expected values are worked out by hand, with t from a printed table."""

import math

import pytest

from tests.records import make_record, make_repeats
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.util.errors import InputError

approx = pytest.approx

T_1, T_2, T_4 = 12.7062, 4.30265, 2.77645
CPU = {"device_type": "cpu"}


def rows(records, **options):
    return summarise(records, **options).rows()


def notes(row):
    return " ".join(row["notes"])


def test_repeats_pool_step_times_not_rates():
    (row,) = rows(make_repeats([0.1, 0.2, 0.3], batch_size=100, steps=20))
    assert row["repeats"] == 3
    assert row["step_seconds"] == approx(0.2)
    assert row["images_per_second"] == approx(500)  # The mean of the rates would be 611.
    assert row["train_seconds"] == approx(4)
    assert (row["startup_seconds"], row["warmup_seconds"], row["wall_seconds"]) == (7, 10, 60)


def test_interval_is_student_t_on_a_log_scale():
    (row,) = rows(make_repeats([0.09, 0.10, 0.11], batch_size=100))
    factor = math.exp(T_2 * 0.01 / math.sqrt(3) / 0.1)
    assert row["step_seconds_low"] == approx(0.1 / factor, rel=1e-5)
    assert row["step_seconds_high"] == approx(0.1 * factor, rel=1e-5)
    assert row["images_per_second_low"] == approx(1000 / factor, rel=1e-5)
    assert row["images_per_second_high"] == approx(1000 * factor, rel=1e-5)


def test_wild_repeats_give_a_positive_finite_interval():
    (row,) = rows(make_repeats([0.1, 0.3]))
    assert row["step_seconds_low"] == approx(0.2 * math.exp(-T_1 / 2), rel=1e-4)
    assert 0 < row["images_per_second_low"] < row["images_per_second_high"] < math.inf


def test_one_repeat_gives_no_interval():
    for row in rows([make_record(), make_record(devices=2)], pricing=Pricing(per_gpu_hour=1)):
        assert {value for key, value in row.items() if key.endswith(("_low", "_high"))} == {None}
        assert "One repeat" in notes(row)


def test_strong_scaling():
    base, four = rows(
        [
            make_record(0.10, global_batch_size=256),
            make_record(0.04, global_batch_size=256, devices=4),
        ]
    )
    assert (base["speedup"], base["efficiency"], base["step_time_increase"]) == (1, 1, 0)
    assert (four["mode"], four["batch_size"], four["global_batch_size"]) == ("strong", 64, 256)
    assert four["speedup"] == approx(2.5)
    assert four["efficiency"] == approx(0.625)
    assert four["step_time_increase"] == approx(-0.6)


def test_weak_scaling_from_a_baseline_of_two():
    _, eight = rows([make_record(0.125, devices=8), make_record(0.1, devices=2)])
    assert eight["baseline_devices"] == 2
    assert eight["speedup"] == approx(3.2)
    assert eight["efficiency"] == approx(0.8)
    assert eight["step_time_increase"] == approx(0.25)
    assert "relative to 2 devices" in notes(eight)


def test_speedup_interval_carries_the_uncertainty_of_both_points():
    base, two = rows(make_repeats([0.09, 0.10, 0.11]) + make_repeats([0.18, 0.2, 0.22], devices=2))
    # Equal relative errors and counts: Welch gives 4 degrees of freedom.
    factor = math.exp(T_4 * math.sqrt(2 * 0.1**2 / 3))
    assert (two["speedup_low"], two["speedup_high"]) == approx((1 / factor, factor), rel=1e-5)
    assert two["efficiency_high"] == approx(factor / 2, rel=1e-5)
    assert two["step_time_increase_high"] == approx(2 * factor - 1, rel=1e-5)
    assert (base["speedup_low"], base["speedup_high"]) == (1, 1)


def test_a_noisy_baseline_widens_the_speedup_of_a_steady_point():
    _, two = rows(make_repeats([0.09, 0.10, 0.11]) + make_repeats([0.1] * 3, devices=2))
    assert two["speedup_high"] == approx(2 * math.exp(T_2 * 0.1 / math.sqrt(3)), rel=1e-5)


def test_a_baseline_of_one_repeat_gives_no_speedup_interval():
    _, two = rows([make_record(), *make_repeats([0.09, 0.1, 0.11], devices=2)])
    assert two["images_per_second_low"] is not None
    assert two["speedup_low"] is None


def test_the_baseline_has_the_fewest_nodes():
    one, two = rows([make_record(0.2, devices=4, nodes=2), make_record(0.1, devices=4)])
    assert (one["nodes"], two["nodes"]) == (1, 2)
    assert (one["speedup"], two["speedup"]) == approx((1, 0.5))


def test_a_diverged_run_is_no_baseline_and_leaves_a_series_of_one():
    bad, good = rows(
        [
            make_record(status="failed", failure_kind="diverged", reason="the loss is NaN"),
            make_record(devices=2),
        ]
    )
    assert (bad["status"], bad["failure_kind"], bad["repeats"]) == ("failed", "diverged", 0)
    assert bad["images_per_second"] is bad["gpu_hours"] is None
    assert "the loss is NaN" in notes(bad)
    assert good["speedup"] is good["efficiency"] is good["step_time_increase"] is None


def test_failed_repeats_are_left_out_and_named():
    crash = make_record(9.0, repeat=2, status="failed", reason="worker 1 died", wall_seconds=5)
    (row,) = rows([*make_repeats([0.1, 0.3]), crash])
    assert (row["status"], row["repeats"], row["failed_repeats"]) == ("ok", 2, 1)
    assert (row["step_seconds"], row["wall_seconds"]) == approx((0.2, 60))
    assert "1 of 3 repeats failed (crashed): worker 1 died" in notes(row)


def test_a_benchmark_is_costed_as_timed_and_as_projected():
    record = make_record(0.5, devices=8, batch_size=256, steps=18, data={"train_size": 50_000})
    (row,) = rows([record], pricing=Pricing(per_gpu_hour=3.0), project_epochs=80)
    assert (row["train_seconds"], row["gpu_hours"], row["cost_usd"]) == approx((9, 0.02, 0.06))
    assert (row["projected_epochs"], row["projected_steps"]) == (80, 1953)
    assert row["projected_train_seconds"] == approx(976.5)
    assert row["projected_gpu_hours"] == approx(2.17)
    assert row["projected_cost_usd"] == approx(6.51)
    assert "not measured" in notes(row)


def test_a_full_run_counts_warm_up_and_is_not_projected():
    records = [
        make_record(0.1, batch_size=600, epochs=2, repeat=repeat, accuracy=accuracy)
        for repeat, accuracy in enumerate([0.90, 0.92])
    ]
    (row,) = rows(records)
    assert row["steps"] == 200
    assert row["train_seconds"] == approx(5 * 2.0 + 195 * 0.1)
    assert row["projected_train_seconds"] is row["projected_epochs"] is row["cost_usd"] is None
    assert row["val_accuracy"] == approx(0.91)
    assert row["val_accuracy_low"] == approx(0.91 - T_1 * 0.01, rel=1e-5)
    assert row["val_accuracy_high"] == 1


def test_a_batch_larger_than_the_projection_is_not_projected_to_zero():
    (row,) = rows([make_record(batch_size=128, data={"train_size": 100})], project_epochs=1)
    assert row["projected_train_seconds"] is None
    assert "--project-epochs" in notes(row)


def test_a_run_that_was_all_warm_up_has_time_but_no_speed():
    (row,) = rows([make_record(batch_size=12_000, epochs=1)])
    assert (row["images_per_second"], row["train_seconds"]) == (None, 10)
    assert "--warmup-steps" in notes(row)


def test_cpu_caveats_go_only_to_the_points_that_they_concern():
    base, two = rows(
        [
            make_record(layout=CPU | {"threads": 2}),
            make_record(
                devices=2,
                layout=CPU | {"threads": 1},
                effective={"shared_cores": True, "warnings": ["oneDNN was off"]},
            ),
        ]
    )
    assert (base["shared_cores"], two["shared_cores"]) == (False, True)
    for caveat in ("overhead, not speed-up", "--threads", "oneDNN was off"):
        assert caveat in notes(two)
        assert caveat not in notes(base)
    assert "count CPU devices" in notes(base)


def test_gpu_points_get_no_cpu_caveats():
    _, two = rows([make_record(), make_record(devices=2, layout={"threads": 1})])
    assert "--threads" not in notes(two)
    assert "CPU" not in notes(two)


@pytest.mark.parametrize(("price", "epochs"), [(math.nan, 10), (-1, 10), (None, 0)])
def test_bad_terms_are_refused(price, epochs):
    with pytest.raises(InputError):
        summarise([make_record()], pricing=Pricing(per_gpu_hour=price), project_epochs=epochs)
