import math
import shlex

import pytest

from tests.analysis.simulated import table_points
from tests.records import make_record, make_repeats
from tfdist.analysis.recommend.choice import Goal, recommend
from tfdist.analysis.recommend.price_matching import offers_of
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.analysis.summary import summarise
from tfdist.cli.spec_flags import single_values
from tfdist.cli.train_command import train
from tfdist.spec.run_spec import OPTIONS
from tfdist.study.study import Study
from tfdist.util.errors import InputError

# With 60,000 examples at 100 a device, ten epochs take 600, 330, 195 and 150 s, and 7 s to start.
STEPS = {1: 0.1, 2: 0.11, 4: 0.13, 8: 0.2}
TEN = TrainingLength(epochs=10)
A_CENT_A_SECOND = {"price_per_gpu_hour": ["36"]}


def runs(steps=STEPS, gpu="Tesla V100", **options):
    options = {"strategy": "horovod", "batch_size": 100} | options
    return [
        make_record(step, devices=n, environment={"device_model": gpu}, **options)
        for n, step in steps.items()
    ]


def advise(records, length=TEN, prices=A_CENT_A_SECOND, devices=(), **limits):
    points = summarise(records, target_accuracy=length.target_accuracy).points
    return recommend(points, length, offers_of(**prices), Goal(**limits), devices=devices)


def parsed(command):
    program, name, *words = shlex.split(command)
    assert (program, name) == ("tfdist", "train")
    given = train.make_context(name, words).params
    return Study.single(single_values({key: given[key] for key in OPTIONS}), pytest.fail)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, [1, 2, 4, 8]),
        ({"deadline_seconds": 400}, [2, 4, 8]),
        ({"deadline_seconds": 335}, [4, 8]),  # Start-up counts.
        ({"budget_usd": 8}, [4, 2, 1]),
        ({"deadline_seconds": 400, "budget_usd": 8}, [2, 4]),
        ({"deadline_seconds": 100}, []),
    ],
)
def test_the_cheapest_in_time_or_the_fastest_in_budget(limits, expected):
    advice = advise(runs(), **limits)
    assert [setup.point.devices for setup in advice.fitting] == expected
    assert advice.setups[0].point.devices == (expected or [8])[0]
    assert {s.point.devices: (s.seconds.value, s.cost_usd.value) for s in advice.setups} == {
        1: pytest.approx((607, 6.0)),
        2: pytest.approx((337, 6.6)),
        4: pytest.approx((202, 7.8)),
        8: pytest.approx((157, 12.0)),
    }
    assert not advice.clear  # One repeat each.


def test_whole_machines_change_the_choice_and_the_frontier():
    advice = advise(runs(), prices={"instance": ["aws:p3dn.24xlarge"]})
    assert [setup.point.devices for setup in advice.frontier] == [8]
    assert advice.best.cost_usd.value == pytest.approx(157 / 3600 * 31.212)


def test_a_speed_is_priced_only_on_its_own_gpu():
    records = runs({1: 0.1}) + runs({1: 0.4}, gpu="Tesla T4") + runs({1: 0.01}, gpu="H100")
    for prices in (
        {"instance": ["aws:p3dn.24xlarge", "aws:g4dn.xlarge"]},
        {"price_per_gpu_hour": ["V100=31.212", "t4=0.526"]},
    ):
        advice = advise(records, prices=prices)
        hourly = {s.point.device_model: s.pricing.usd_per_hour(1, 1) for s in advice.setups}
        assert hourly == {"Tesla V100": 31.212, "Tesla T4": 0.526}
        assert len(advice.setups) == 2
        assert "H100" in advice.left_out[0]
    with pytest.raises(InputError, match="one price cannot stand for"):
        advise(records)
    with pytest.raises(InputError, match="it has A100 GPUs"):
        advise(runs(), prices={"instance": ["aws:p4d.24xlarge"]})


def test_each_set_up_says_what_was_measured():
    records = runs({1: 0.1, 2: 0.11}) + runs({1: 0.1}, epochs=10, wall_seconds=700)
    records += runs({8: 0.2}, status="failed", failure_kind="out_of_memory")
    found = {setup.point.devices: setup for setup in advise(records, devices=None).setups}
    assert {n: setup.basis for n, setup in found.items()} == {
        1: "measured",
        2: "projected",
        4: "predicted",
    }
    assert found[1].seconds.value == 700
    assert "beyond what the accuracy results support" in found[2].warnings[0]
    assert not any("beyond" in warning for warning in found[1].warnings)


def test_a_batch_that_lost_accuracy_is_not_supported():
    records = runs()
    for devices, accuracy in ((1, 0.93), (2, 0.925), (4, 0.85)):
        records += runs({devices: 0.1}, epochs=3, accuracy=accuracy)
    warned = {s.point.devices for s in advise(records).setups if "beyond" in " ".join(s.warnings)}
    assert warned == {4, 8}


def test_a_target_borrows_the_epochs_and_recipe_of_a_full_run():
    recipe = {"epochs": 4, "lr_decay": "step:2/3", "strategy": "mirrored"}
    records = runs() + runs({2: 0.5}, curve=[0.5, 0.8, 0.91, 0.92], **recipe)
    records += runs({8: 0.5}, curve=[0.1, 0.2, 0.3, 0.4], **recipe)
    advice = advise(records, TrainingLength(target_accuracy=0.9), deadline_seconds=80)
    # Five slow steps warm up, and twice the devices take half of the full run's 1 s to validate.
    assert advice.best.seconds.value == pytest.approx(7 + 5 * (2 - 0.13) + 195 * 0.3 + 3 * 0.5)
    assert "never get there" in advice.best.warnings[0]
    assert all(setup.point.devices < 8 for setup in advice.setups)
    spec = parsed(advice.best.command)
    assert (spec.strategy, spec.devices, spec.epochs) == ("horovod", 4, 4)
    assert (spec.lr_decay, spec.target_accuracy, spec.stop_at_target) == ("step:2/3", 0.9, True)
    with pytest.raises(InputError, match="reached the target"):
        advise(runs(), TrainingLength(target_accuracy=0.9))


def full_and_short(devices, curve=None, **options):
    """A benchmark at a global batch of 16, and with `curve` a full run of that size."""
    options |= {"batch_size": None, "global_batch_size": 16}
    full = runs({devices: 0.1 / devices}, epochs=2, curve=curve, **options) if curve else []
    return runs({devices: 0.1 / devices}, **options) + full


def test_a_size_that_missed_the_target_borrows_nothing():
    records = full_and_short(1, [0.8, 0.95]) + full_and_short(8, [0.5, 0.7]) + full_and_short(2)
    advice = advise(records, TrainingLength(target_accuracy=0.94))
    assert {setup.point.devices for setup in advice.setups} == {1, 2}
    assert "at 8: a full run of this size already missed" in " ".join(advice.left_out)
    warned = {s.point.devices: " ".join(s.warnings) for s in advise(records).setups}
    assert "over a point below 95.0%" in warned[8]
    assert "95.0%" not in warned[1] + warned[2]


def test_a_run_that_stopped_or_diverged_did_not_end_low():
    def warnings(records):
        setups = advise(full_and_short(1, [0.8, 0.95]) + records).setups
        return " ".join(w for s in setups if s.point.devices == 2 for w in s.warnings)

    stop = {"target_accuracy": 0.7, "stop_at_target": True, "epochs": 2, "curve": [0.8]}
    stopped = runs({2: 0.05}, batch_size=None, global_batch_size=16, **stop)
    assert "A full run" not in warnings(full_and_short(2) + stopped)
    diverged = full_and_short(2, [0.8], status="failed", failure_kind="diverged", repeat=1)[1:]
    assert "this size diverged" in warnings(full_and_short(2, [0.8, 0.95]) + diverged)


def test_batch_norm_sees_only_a_micro_batch():
    parted = {"batch_size": None, "global_batch_size": 256, "accumulate": 8}
    records = runs(**parted) + runs({1: 0.1}, epochs=2, **parted)
    warned = {s.point.devices: " ".join(s.warnings) for s in advise(records).setups}
    assert {n for n, text in warned.items() if "batch norm" in text} == {4, 8}
    assert "takes 8 examples at a time, and accuracy was checked only down to 32" in warned[4]


@pytest.mark.parametrize("length", [TEN, TrainingLength(target_accuracy=0.9)])
def test_a_thinner_batch_than_was_trained_is_a_risk_to_batch_norm(length):
    records = full_and_short(1) + full_and_short(2, [0.8, 0.95]) + full_and_short(8)
    setups = advise(records, length).setups
    assert {s.point.devices for s in setups if "batch norm" in " ".join(s.warnings)} == {8}


@pytest.mark.parametrize(
    ("option", "lent"), [({"compression": "fp16"}, False), ({"cycle_time_ms": 2}, True)]
)
def test_accuracy_carries_over_only_where_the_sums_are_the_same(option, lent):
    records = full_and_short(1, [0.8, 0.95]) + full_and_short(2, **option)
    advice = advise(records, TrainingLength(target_accuracy=0.9))
    assert any(setup.point.devices == 2 for setup in advice.setups) == lent


def test_a_projected_interval_is_95_percent_over_the_repeats_own_totals():
    repeats = zip(make_repeats([0.01] * 3, batch_size=100), (50, 60, 70), strict=True)
    records = [r.model_copy(update={"startup_seconds": {"launch": s}}) for r, s in repeats]
    seconds = advise(records).best.seconds  # 6,000 steps take 60 s.
    factor = math.exp(4.30265 * 10 / math.sqrt(3) / 120)  # t for 2 degrees of freedom
    assert (seconds.low, seconds.high) == pytest.approx((120 / factor, 120 * factor), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"dataset": "synthetic", "input_shape": "64,64,3", "compression": "fp16", "nesterov": True},
        {"batch_size": None, "global_batch_size": 256, "lr_recipe": "linear+gradual:5"},
        {"dataset": "folder", "data_dir": "/data/it's $here, now", "weight_decay": 1e-5},
    ],
)
def test_the_command_parses_into_the_run_that_was_recommended(options):
    records = runs(**options)
    advice = advise(records, prices={"instance": ["gcp:V100"], "spot": True}, devices=[16])
    assert len(advice.setups) == 5
    for setup in advice.setups:
        size = {"devices": setup.point.devices, "steps": None, "epochs": 10}
        size |= {"nodes": 2, "devices_per_node": 8} if setup.basis == "predicted" else {}
        assert parsed(setup.command) == records[0].spec.model_copy(update=size)


def test_a_table_without_nodes_is_not_billed_as_one_node(tmp_path):
    points = table_points(tmp_path / "t.csv", "devices,images_per_second\n1,100\n32,3000\n")
    offers = offers_of(price_per_node_hour=["36"])
    best = recommend(
        points, TrainingLength(epochs=1, examples=300_000), offers, Goal(), devices=()
    ).best
    assert (best.cost_usd.value, best.command) == (pytest.approx(4 * 100 * 0.01), None)


def test_unlike_workloads_are_not_compared():
    with pytest.raises(InputError, match="several models"):
        advise(runs(model="vgg16") + runs(model="resnet20"))
    with pytest.raises(InputError, match="unequal work"):
        advise(runs() + runs(image_size=64))


def test_it_says_what_to_do_with_no_fitting_price_or_with_generated_data():
    with pytest.raises(InputError, match="such as --instance gcp:V100,azure:Standard_ND40rs_v2,"):
        advise(runs(), prices={"instance": ["aws:p4d.24xlarge"]})
    with pytest.raises(InputError, match="Measure on the hardware that you would rent"):
        advise(runs(gpu="TITAN V"), prices={"instance": ["aws:p4d.24xlarge"]})
    for dataset in ("synthetic", "mnist"):
        warnings = " ".join(advise(runs(dataset=dataset)).best.warnings)
        assert ("Put your own --dataset" in warnings) == (dataset == "synthetic")
