"""Every expected figure here is worked out by hand from the step times."""

import pytest

from tests.records import make_record, make_repeats
from tests.report.learning import make_run
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.report.findings import findings

TIGHT = (0.999, 1, 1.001)
LOOSE = (0.9, 1, 1.1)


def runs(step, spread=TIGHT, **options):
    return make_repeats([step * factor for factor in spread], **{"batch_size": 100} | options)


def said(topic, records, **options):
    return findings(summarise(records, **options)).get(topic, [])


def test_a_winner_is_named_only_at_the_sizes_where_intervals_part():
    records = []
    for devices, step in {1: 0.2, 2: 0.1, 4: 0.11, 8: 0.125}.items():
        records += runs(0.1, devices=devices) + runs(step, devices=devices, strategy="horovod")
    assert said("Fastest strategy", records) == [
        "Weak scaling: at 2 devices, horovod and mirrored are too close to call. At 4 and 8 "
        "devices, mirrored is the fastest, about 10% to 25% ahead of the next."
    ]


def test_a_ranking_that_leaves_a_strategy_out_names_those_in_it():
    records = [
        r for name in ("mirrored", "auto", "horovod") for r in runs(0.1, strategy=name, devices=2)
    ]
    (everyone,) = said("Fastest strategy", records)
    assert everyone.endswith("the 3 strategies are too close to call.")
    records += runs(0.1, strategy="multiworker", devices=2, effective={"xla": False})
    some, why = said("Fastest strategy", records)
    assert "auto, horovod and mirrored are too close to call" in some
    assert why.endswith("a gap is not the strategy's alone.")


def test_one_repeat_names_no_winner_however_wide_the_gap():
    records = runs(0.1, [1], devices=2) + runs(0.9, [1], strategy="horovod", devices=2)
    for topic in ("Fastest strategy", "Fastest set-up", "Cheapest set-up"):
        (text,) = said(topic, records)
        assert "in these runs" in text
        assert "is the fastest" not in text
    assert said("Answer", records)[-1].startswith("One repeat gives no interval")


def test_efficiency_is_under_80_percent_only_when_its_whole_interval_is():
    base = runs(0.1) + runs(0.11, devices=2)
    assert said("Scaling", base) == [
        "Weak scaling: efficiency stays at 80% or more up to 2 devices for mirrored (91%)."
    ]
    noisy = base + runs(0.13, LOOSE, devices=4)
    assert "may be under 80% at 4 devices for mirrored (77%)" in said("Scaling", noisy)[0]
    (text,) = said("Scaling", noisy + runs(0.2, devices=8))
    assert "falls under 80% at 8 devices (perhaps at 4) for mirrored (50%)" in text


def test_efficiency_near_the_line_and_from_a_larger_baseline():
    def text(step, topic="Scaling"):
        return said(topic, runs(0.1, [1], devices=2) + runs(step, [1], devices=4))[-1]

    assert "80% or more up to 4 devices for mirrored (80% relative to 2 devices)" in text(0.125)
    assert "under 80% at 4 devices for mirrored (79.8% " in text(0.1253)
    assert "may be noise" in text(0.1253, "Answer")


def test_shared_cores_are_not_judged_as_scaling():
    records = runs(0.1) + runs(0.2, devices=2, effective={"shared_cores": True})
    (text,) = said("Before you decide", records)
    assert "overhead, not speed-up" in text
    assert not said("Scaling", records)


def test_the_fastest_and_the_cheapest_are_for_equal_work():
    # Six epochs are 3,600 steps of 0.1 s on one device, and 900 of 0.125 s on four.
    records = runs(0.1) + runs(0.125, devices=4)
    options = {"pricing": Pricing(per_gpu_hour=3.6), "project_epochs": 6}
    (fastest,) = said("Fastest set-up", records, **options)
    (cheapest,) = said("Cheapest set-up", records, **options)
    assert fastest.startswith("Projected to 6 epochs: mirrored on 4 devices takes")
    assert "the least time of 2 set-ups, 112 s" in fastest
    assert fastest.endswith("Next is 1 device, at 360 s.")
    assert "$3.60 per GPU-hour: 1 device costs the least of 2" in cheapest
    assert "$0.360 (95% interval $0.359–$0.361)" in cheapest  # t = 4.30, and 0.1% / √3
    assert cheapest.endswith("at $0.450.")


def test_less_work_never_wins():
    rivals = runs(0.1, epochs=2) + runs(0.1, epochs=2, devices=2)
    for other in ({"epochs": 1}, {"model": "convnet"}, {"image_size": 64}, {"epochs": None}):
        (text,) = said("Fastest set-up", rivals + runs(0.001, **{"epochs": 2} | other))
        assert text.startswith("For 2 epochs")
        assert "the least time of 2 set-ups" in text
    stopped = make_run([0.95], 0.001, epochs=2, target_accuracy=0.9, stop_at_target=True)
    assert "of 2 set-ups" in said("Fastest set-up", [*rivals, stopped])[0]


def test_hours_of_different_devices_are_not_compared():
    records = runs(0.1) + runs(0.05, environment={"device_model": "Big GPU"})
    texts = said("Cheapest set-up", records)
    assert len(texts) == 2
    assert not any("fewest" in text for text in texts)


def test_accuracy_targets_and_divergence():
    options = {"epochs": 3, "target_accuracy": 0.9}
    records = [
        make_run([0.5, 0.92, 0.91], learning_rate=0.1, **options),
        make_run([0.5, 0.6, 0.7], learning_rate=0.01, **options),
        make_run([0.95], learning_rate=9, diverged=True, **options),
    ]
    (best,), (lost,) = said("Accuracy", records), said("Diverged", records)
    assert "0.1 reaches the most in these runs, 92.00%. Next is" in best
    assert "95" not in best
    assert lost == "Training diverged for learning-rate 9."
    time, missed, _ = said("Answer", records[:2])
    assert time.endswith("(learning-rate 0.1) takes 30.0 s.")  # 10 s, and two epochs of 10 s
    assert missed == "1 of 2 set-ups did not reach 90% in any epoch. The nearest reached 70.00%."
    assert "learning-rate 9" not in said("Answer", records)[0]


def test_a_lone_point_and_those_with_no_numbers():
    records = [
        make_record(0.1, batch_size=100),
        make_record(batch_size=100, devices=2, status="failed", failure_kind="out_of_memory"),
        make_record(batch_size=100, devices=4, status="skipped"),
    ]
    speed, _, missing = said("Answer", records)
    assert speed == "mirrored trains 1,000 images/s on 1 device."
    assert missing == "2 of 3 points have no speed, time or cost: 1 out of memory and 1 skipped."
    assert "One repeat" in export(report_document(summarise(records)), "table", details=True)
    assert findings(summarise([])) == {}


def test_a_set_up_is_named_by_what_tells_it_from_its_rivals():
    rivals = [make_run([0.9], momentum=0.5, learning_rate=rate) for rate in (0.1, 0.2)]
    (text,) = said("Fastest set-up", [*rivals, make_run([0.9], model="convnet")])
    assert text.startswith("For 1 epoch, resnet50: learning-rate 0.1 takes")


@pytest.mark.parametrize(("instance", "said"), [("aws:p3.16xlarge", True), ("gcp:V100", False)])
def test_the_findings_say_when_set_ups_paid_for_idle_gpus(instance, said):
    records = [make_record(), make_record(devices=8)]
    texts = findings(summarise(records, pricing=Pricing.of(instance=instance)))["Before you decide"]
    assert any("Idle GPUs are billed" in text for text in texts) == said


def test_the_findings_say_how_many_points_were_noisy():
    steady = make_repeats([0.1, 0.101, 0.1])
    uneven = make_repeats([0.1, 0.2, 0.15], devices=2)
    assert "Before you decide" not in findings(summarise(steady))
    (said,) = findings(summarise(steady + uneven))["Before you decide"]
    assert said.startswith("1 of 2 points had uneven repeats")


def test_strategies_that_send_nothing_are_one_set_up_on_one_device():
    records = runs(0.1) + runs(0.2, strategy="horovod") + runs(0.3, strategy="multiworker")
    assert [point.fastest for point in summarise(records).points] == [None] * 3
    assert not said("Fastest strategy", records)
    for topic in ("Fastest set-up", "Cheapest set-up"):
        (text,) = said(topic, records)
        assert "horovod" not in text
    # Servers send gradients even for one device.
    served = {"strategy": "parameter-server", "layout": {"servers": 1}, "collective": "servers"}
    (text,) = said("Fastest strategy", records + runs(0.9, **served))
    assert "is the fastest" in text


def test_two_versions_of_a_model_are_never_ranked_and_the_findings_say_why():
    def version(step, code, strategy):
        data = {"fingerprint": f"dddddddd+{code}"}
        return runs(step, model="net:build", devices=4, data=data, strategy=strategy)

    found = findings(
        summarise(version(0.3, "a" * 8, "mirrored") + version(0.1, "b" * 8, "horovod"))
    )
    assert not found.keys() & {"Fastest strategy", "Fastest set-up", "Cheapest set-up"}
    assert "(code aaaaaaaa and code bbbbbbbb), so they are not ranked" in " ".join(found["Answer"])


def test_strategies_that_cannot_be_ranked_are_said_to_have_no_verdict():
    records = runs(0.1, devices=2) + runs(
        0.2, devices=2, strategy="horovod", effective={"xla": False}
    )
    text, why = said("Fastest strategy", records)
    assert text == "Weak scaling: at 2 devices, the strategies did not run on equal terms."
    assert why.startswith("Where cores, hardware or compilation differed")
