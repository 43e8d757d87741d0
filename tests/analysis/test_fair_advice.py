"""Advice compares like with like, keeps away from what failed, and bills what is rented."""

import math

import pytest

from tests.analysis.simulated import table_points
from tests.analysis.simulated_repeats import prediction_coverage
from tests.records import make_matrix, make_record, make_repeats
from tfdist.analysis.goal import Goal
from tfdist.analysis.prediction.forecast import predict
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.recommend.choice import recommend
from tfdist.analysis.recommend.price_matching import offers_of
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.analysis.summary import summarise

STEPS = 10 * 60_000 // 256
NO_MEMORY = {"status": "failed", "failure_kind": "out_of_memory"}
H100 = {"device_model": "NVIDIA H100 80GB HBM3", "gpu_count": 2}


def advise(results, epochs=10, devices=(), **prices):
    offers = offers_of(**prices or {"price_per_node_hour": ["12"]})
    points = results if hasattr(results[0], "series") else summarise(results).points
    return recommend(points, TrainingLength(epochs=epochs), offers, Goal(), devices=devices)


def full_run(step, ending=0.0, **options):
    """Ten epochs after 7 s of start-up, each validated in 1 s."""
    options = {"epochs": 10, "curve": [0.9] * 10, "warmup_steps": 0} | options
    return make_record(step, wall_seconds=7 + STEPS * step + 10 + ending, **options)


def seconds_by(advice, name):
    return {getattr(setup.point, name): setup.seconds.value for setup in advice.setups}


def test_a_benchmark_pays_for_the_validation_and_the_ending_that_a_full_run_measured():
    size = {"devices": 4, "global_batch_size": 256}
    slower = make_record(0.102, strategy="horovod", warmup_steps=0, **size)
    advice = advise([full_run(0.1, ending=3, **size), slower])
    assert [setup.basis for setup in advice.setups] == ["measured", "projected"]
    assert seconds_by(advice, "strategy") == pytest.approx(
        {"mirrored": 7 + STEPS * 0.1 + 13, "horovod": 7 + STEPS * 0.102 + 13}
    )
    assert advice.setups[1].borrowed == ("validation",)


def test_more_devices_share_the_validation():
    more = make_record(0.05, devices=4, global_batch_size=256, warmup_steps=0)
    advice = advise([full_run(0.1, devices=2, global_batch_size=256), more])
    assert seconds_by(advice, "devices")[4] == pytest.approx(7 + STEPS * 0.05 + 10 / 2)


def test_a_tables_row_pays_for_start_up_like_its_rivals(tmp_path):
    row = table_points(
        tmp_path / "t.csv", "devices,global_batch_size,images_per_second\n1,256,2560"
    )
    points = [*summarise([make_record(0.1, batch_size=256)]).points, *row]
    offers = offers_of(price_per_node_hour=["12"])
    advice = recommend(points, TrainingLength(epochs=10, examples=60_000), offers, Goal())
    assert [setup.seconds.value for setup in advice.setups] == pytest.approx([7 + STEPS * 0.1] * 2)


def strong(steps, **options):
    options = {"global_batch_size": 1024} | options
    return [make_record(step, devices=devices, **options) for devices, step in steps.items()]


@pytest.mark.parametrize(
    "failed",
    [
        {"devices": 2, "global_batch_size": 1024},
        {"devices": 2, "global_batch_size": 1024, "effective": None, "data": None},
        {"devices": 1, "batch_size": 512},
        {"devices": 1, "batch_size": 300, "strategy": "horovod", "epochs": 3},
        {"devices": 1, "batch_size": 1024, "accumulate": 2},
    ],
)
def test_no_size_is_offered_whose_batch_ran_out_of_memory_anywhere(failed):
    records = [*strong({4: 0.1, 8: 0.06}), make_record(**NO_MEMORY, **failed)]
    advice = advise(records, devices=[1, 2, 4, 8], price_per_gpu_hour=["3"])
    assert [setup.point.devices for setup in advice.setups] == [4, 8]
    assert "ran out of memory" in " ".join(advice.left_out)
    assert not predict(summarise(records).points, [1, 2]).predictions


@pytest.mark.parametrize(
    "other",
    [{"model": "vgg16"}, {"environment": {"device_model": "Small GPU"}}, {"image_size": 64}],
)
def test_another_models_or_gpus_lack_of_memory_rules_nothing_out(other):
    records = [*strong({4: 0.1, 8: 0.06}), make_record(**NO_MEMORY, batch_size=512, **other)]
    assert len(predict(summarise(records).points, [1, 2]).predictions) == 2


@pytest.mark.parametrize("kind", ["out_of_memory", "diverged"])
def test_weak_scaling_is_not_predicted_past_a_size_that_failed(kind):
    records = make_matrix(["horovod"], devices=(1, 2, 4), modes=["weak"])
    failed = {"status": "failed", "failure_kind": kind, "batch_size": 256}
    records.append(make_record(devices=8, strategy="horovod", **failed))
    records += make_matrix(["multiworker"], devices=(1, 2, 4), modes=["weak"])
    outlook = predict(summarise(records).points, [3, 8, 16])
    assert [(one.basis.strategy, one.devices) for one in outlook.predictions] == [
        ("horovod", 3),
        *(("multiworker", devices) for devices in (3, 8, 16)),
    ]


def test_a_size_that_ran_out_of_memory_once_is_not_recommended():
    once = make_record(devices=4, global_batch_size=1024, repeat=1, **NO_MEMORY)
    advice = advise([*strong({4: 0.1, 8: 0.06}), once])
    assert [setup.point.devices for setup in advice.setups] == [8]


def test_the_interval_of_a_measured_size_is_students_for_one_more_run(tmp_path):
    speeds = [1900, 1000, 1880, 1020, 1910, 990]
    rows = "".join(f"2,{speed}\n" for speed in speeds)
    points = table_points(tmp_path / "t.csv", f"GPUs,Images/s\n1,1000\n1,1010\n{rows}")
    (one,) = predict(points, [2]).predictions
    times = [1 / speed for speed in speeds]
    mean = sum(times) / 6
    spread = math.sqrt(sum((time - mean) ** 2 for time in times) / 5) / mean
    factor = math.exp(1.4759 * spread * math.sqrt(7 / 6))
    speed = one.images_per_second
    assert (speed.low, speed.high) == pytest.approx((1 / mean / factor, factor / mean), rel=1e-4)
    assert speed.low < min(speeds) < max(speeds) < speed.high
    assert "Noisy" in one.notes[0]


@pytest.mark.parametrize("noise", [0.03, 0.1, 0.3])
def test_intervals_hold_four_runs_in_five_from_mild_to_heavy_noise(noise):
    measured, predicted = prediction_coverage(noise, repeats=3, series=60)
    assert 0.72 < measured < 0.9
    assert 0.7 < predicted < 0.98


@pytest.mark.parametrize(
    ("instance", "nodes", "hourly"),
    [("aws:p5.48xlarge", 1, 1), ("gcp:a3-highgpu-8g", 1, 1), ("aws:p5.4xlarge", 8, 8)],
)
def test_predicted_devices_are_packed_as_the_priced_machine_holds_them(instance, nodes, hourly):
    points = summarise(make_matrix(["horovod"], modes=["weak"], environment=H100)).points
    pricing = Pricing.of(instance=instance)
    (one,) = predict(points, [8], pricing=pricing).predictions
    assert one.nodes == nodes
    setup = next(
        s for s in advise(points, devices=[8], instance=[instance]).setups if s.point.devices == 8
    )
    rate = hourly * pricing.instance.hosts[0].usd_per_hour
    assert setup.cost_usd.value == pytest.approx(setup.seconds.value * rate / 3600)
    (told,) = predict(points, [8], pricing=pricing, devices_per_node=2).predictions
    assert told.nodes == 4


def test_runs_on_two_cores_are_packed_as_the_priced_gpus_are():
    cpus = {"layout": {"device_type": "cpu", "threads": 1}, "environment": {"cpu_count": 2}}
    points = summarise(make_matrix(["horovod"], modes=["weak"], **cpus)).points
    assert predict(points, [8]).predictions[0].nodes == 4
    priced = predict(points, [8], pricing=Pricing.of(instance="aws:p5.48xlarge"))
    assert priced.predictions[0].nodes == 1


def test_the_runner_up_is_not_the_same_run_on_one_device():
    records = make_repeats([0.1] * 3) + make_repeats([0.101] * 3, strategy="horovod")
    records += make_repeats([0.15] * 3, devices=2)
    advice = advise(records, price_per_gpu_hour=["3"])
    assert (len(advice.setups), advice.best.point.devices, advice.runner_up.point.devices) == (
        3,
        1,
        2,
    )


def test_what_a_first_epoch_pays_once_is_not_charged_for_every_epoch():
    def run(step, epochs, **options):
        record = make_record(step, epochs=epochs, curve=[0.9] * epochs, warmup_steps=0, **options)
        ends = [
            epoch.model_copy(update={"wall_seconds": 7 + 20 + epoch.step * step + epoch.epoch})
            for epoch in record.epochs
        ]
        return record.model_copy(update={"epochs": ends})

    size = {"devices": 2, "global_batch_size": 250}
    quick = run(0.09, 1, strategy="horovod", **size)
    for records in ([quick], [quick, run(0.1, 3, **size)]):
        best = advise(records, epochs=90).best
        assert best.point.strategy == "horovod"
        assert best.seconds.value == pytest.approx(90 * (240 * 0.09 + 1) + 27, abs=11)


def test_the_command_of_an_uneven_placement_asks_for_it():
    records = [
        make_record(step, strategy="horovod", devices=12, nodes=2, devices_per_node=most)
        for most, step in ((6, 0.2), (8, 0.1))
    ]
    assert "--devices 12 --nodes 2 --devices-per-node 8" in advise(records).best.command
