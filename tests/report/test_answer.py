"""Every command opens with its answer. Each figure is worked out by hand from the step times."""

import html
import json
import re
import shlex

import pytest

from tests.cli.tree import COMMANDS
from tests.diagnosed import benchmark, command, diagnosed
from tests.records import make_record, make_repeats, make_script_record, save_records
from tests.report.learning import make_run
from tfdist.analysis.prices.catalog import shipped_prices
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import summarise
from tfdist.report import numbers
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.report.figures.figure_files import notes_of
from tfdist.report.figures.figure_registry import get_chart
from tfdist.report.findings.opening import answer
from tfdist.report.html.sections import findings_section

TIGHT = (0.999, 1, 1.001)
LOOSE = (0.9, 1, 1.1)
PRICED = {"pricing": Pricing(per_gpu_hour=3.6), "project_epochs": 6}
ONE_REPEAT = "One repeat gives no interval, so any lead may be noise. Use --repeats 3."


def runs(step, spread=TIGHT, **options):
    return make_repeats([step * factor for factor in spread], **{"batch_size": 100} | options)


def printed(summary, width=None, details=False):
    return export(report_document(summary), "table", width, details=details)


def words(text):
    return " ".join(text.split())


def opening(*arguments):
    return words(command(*arguments).stdout.partition("\n\n")[0])


def test_a_sure_winner_comes_with_its_lead_time_and_cost():
    # Six epochs are 3,600 steps of 0.1 s on one device, and 900 of 0.12 s on four.
    summary = summarise(runs(0.1) + runs(0.12, devices=4), **PRICED)
    expected = [
        "mirrored on 4 devices is fastest: 3,333 images/s, 3.33 times as fast as 1 device.",
        "6 epochs would take 108 s and cost $0.432. The cheapest is 1 device, at $0.360.",
    ]
    assert answer(summary) == expected
    assert printed(summary).splitlines()[:2] == expected


def test_overlapping_intervals_are_too_close_to_call():
    records = runs(0.1, LOOSE, devices=2) + runs(0.104, LOOSE, devices=2, strategy="horovod")
    summary = summarise(records, **PRICED)
    assert answer(summary) == [
        "mirrored leads on 2 devices with 2,000 images/s, but horovod is too close to call, "
        "at 1,923.",
        "6 epochs would take 3.00 min and cost $0.360.",
    ]
    assert "--repeats auto" in printed(summary)


def test_one_repeat_leads_only_in_these_runs():
    records = runs(0.1, [1], devices=2) + runs(0.4, [1], devices=2, strategy="horovod")
    lead, _, caveat = answer(summarise(records))
    assert lead == (
        "mirrored leads on 2 devices in these runs: 2,000 images/s, 4.00 times as fast as horovod."
    )
    assert caveat == ONE_REPEAT


def test_a_lone_run_says_its_speed_time_cost_and_accuracy():
    assert answer(summarise(runs(0.1, [1]), **PRICED)) == [
        "mirrored trains 1,000 images/s on 1 device.",
        "6 epochs would take 6.00 min and cost $0.360.",
    ]
    # Five warm-up steps of 2 s, and 1,195 steps of 0.1 s
    _, trained = answer(summarise([make_run([0.9, 0.8])]))
    assert trained == "2 epochs took 2.16 min. It ended at 80.00% validation accuracy."


def test_with_a_target_the_answer_is_the_time_to_reach_it():
    records = [
        make_run([0.5, 0.6, 0.9], 0.1, learning_rate=0.1),  # 10 s, and three epochs of 10 s
        make_run([0.9, 0.9, 0.9], 0.2, learning_rate=0.2),  # 10 s, and one epoch of 20 s
        make_run([0.5, 0.6, 0.7], 0.01, learning_rate=0.3),
    ]
    assert answer(summarise(records, target_accuracy=0.9)) == [
        "Wall time to 90%: learning-rate 0.2 takes the least time in these runs, 30.0 s. "
        "Next is learning-rate 0.1, at 40.0 s.",
        "1 of 3 set-ups did not reach 90% in any epoch. The nearest reached 70.00%.",
        ONE_REPEAT,
    ]


def test_with_nothing_measured_the_answer_says_why():
    records = [
        make_record(status="failed", failure_kind="out_of_memory"),
        make_record(devices=2, status="skipped"),
    ]
    assert answer(summarise(records, **PRICED)) == [
        "There is no speed, time or cost to report: 1 out of memory and 1 skipped."
    ]
    assert printed(summarise([])) == "There are no runs to report."


@pytest.mark.parametrize("width", [80, 100])
def test_the_priced_quickstart_fits_in_30_lines_with_one_table(width):
    options = {"model": "convnet", "dataset": "synthetic", "batch_size": 768, "seconds": 3}
    options |= {"warmup_steps": 2, "warmup_seconds": 0.5, "layout": {"device_type": "cpu"}}
    cpu = {"device_model": "Intel(R) Xeon(R) Platinum 8481C CPU @ 2.70GHz", "gpu_count": 0}
    records = []
    for strategy, steps in {"mirrored": (0.1, 0.11), "multiworker:ring": (0.1, 0.13)}.items():
        for devices, step in enumerate(steps, 1):
            size = {"strategy": strategy, "devices": devices, "environment": cpu}
            records += runs(step, (0.99, 1, 1, 1.01), **size, **options)
    lines = printed(summarise(records, pricing=Pricing(per_gpu_hour=3.06)), width).splitlines()
    assert sum(line.startswith("─") for line in lines) == 1
    assert len(lines) <= 30
    assert max(map(len, lines)) <= width


def test_each_caveat_stands_once_in_the_terminal_and_once_in_the_findings():
    records = [
        make_record(step, strategy=name, devices=count, effective={"shared_cores": count > 2})
        for name, step in (("mirrored", 0.1), ("horovod", 0.2), ("multiworker", 0.3))
        for count in (1, 2, 4)
    ]
    summary = summarise(records, pricing=Pricing.of(instance="aws:p3.16xlarge"))
    page = html.unescape(" ".join(findings_section(summary)))
    everywhere = ("gives no interval", "overhead, not speed-up", "values are not measured")
    for text, own in (
        (printed(summary), ["does not match the hardware"]),
        (printed(summary, details=True), ["does not match the hardware"]),
        (page, ["not for the hardware", "Idle GPUs are billed"]),
    ):
        counts = {caveat: words(text).count(caveat) for caveat in (*everywhere, *own)}
        assert counts == dict.fromkeys(counts, 1)
        assert "the set-up with" not in words(text)


def test_the_printed_command_trains_a_compared_script_on_the_winner():
    arguments = ["--name", "a b; $(c) 'd'"]
    records = [
        make_script_record(step * factor, strategy=name, devices=2, repeat=n, script_args=arguments)
        for name, step in (("mirrored", 0.2), ("horovod", 0.1))
        for n, factor in enumerate(TIGHT)
    ]
    lines = printed(summarise(records), 60).splitlines()
    (said,) = (shlex.split(line) for line in lines if line.startswith("tfdist train "))
    given = COMMANDS["tfdist train"].make_context("train", said[2:]).params
    assert shlex.split(given["script_args"]) == arguments
    expected = {"script": "/code/train.py", "strategy": "horovod", "devices": "2"}
    expected |= {"global_batch_size": "64", "epochs": "None", "steps": "None", "seconds": "None"}
    assert {name: str(given[name]) for name in expected} == expected


def test_an_interval_and_a_column_of_times_each_have_one_unit():
    assert numbers.with_interval(Estimate(110, 90, 150), numbers.duration) == "110 s (90.0–150 s)"
    assert numbers.interval(90, 300, numbers.duration) == "1.50–5.00 min"
    # Alone, these would read 6.00 min, 3.00 min and 45.0 s.
    records = [make_record(0.1, batch_size=100, devices=count) for count in (1, 2, 8)]
    lines = printed(summarise(records, project_epochs=6)).splitlines()
    times = [line.split()[-2:] for line in lines if re.match(r" +[128] ", line)]
    assert times == [["6.00", "min"], ["3.00", "min"], ["0.750", "min"]]


@pytest.mark.parametrize("spot", [False, True])
def test_no_commit_hash_or_six_digit_price_reaches_the_reader(spot):
    def is_long(price):
        rate = price.spot_usd_per_hour if spot else price.usd_per_hour
        return rate and rate != round(rate, 4)

    price = next(price for price in shipped_prices() if price.gpus and is_long(price))
    summary = summarise(runs(0.1), pricing=Pricing.of(instance=price.name, spot=spot))
    notes = " ".join(notes_of(get_chart(summary, "cost")))
    for text in (printed(summary, details=True), " ".join(findings_section(summary)), notes):
        assert re.search(r"is \$[\d.]+ (spot )?per \S+-hour", words(text))
        assert not re.search(r"\$\d+\.0*[1-9]\d{4}|\b(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{7,}\b", text)


@pytest.fixture(scope="module")
def scaled(tmp_path_factory):
    """Each device adds 1,000 images a second."""
    records = [record for count in (1, 2, 4) for record in runs(0.1, devices=count)]
    return save_records(records, tmp_path_factory.mktemp("scaled"))


def test_predict_opens_with_the_speed_at_the_size_asked_for(scaled):
    text = opening("predict", scaled, "--devices", 8)
    speed = re.match(r"mirrored on 8 devices is predicted to train ([\d,]+) images/s \(80% ", text)
    assert int(speed[1].replace(",", "")) == pytest.approx(8000, rel=0.1)


def test_recommend_opens_with_its_choice(scaled):
    # Six epochs take 360, 180 and 90 s, after 7 s of start-up.
    flags = ("--price-per-gpu-hour", 3.6, "--epochs", 6, "--measured-only", "--deadline", "2m")
    text = opening("recommend", scaled, *flags)
    assert text.startswith("Cheapest within 2.00 min: mirrored on 4 devices, at $3.60 per GPU-hour")
    assert re.search(r"Projected: 97\.0 s \(.+ s\) and \$0\.360 ", text)


def test_shortlist_opens_with_the_machines_to_try(tmp_path):
    (table := tmp_path / "speeds.csv").write_text(
        "series,gpu,model,precision,batch_size,images_per_second,forward_gmacs,activations_millions\n"
        "mine,T4,resnet50,fp32,64,120,4.11,11.11\n"
    )
    options = json.loads(command("shortlist", table, "--format", "json").stdout)["options"]
    first, second, *_ = (option["instance"] for option in options)
    assert opening("shortlist", table).startswith(f"Worth trying: {first}, {second}")


def test_diagnose_opens_with_the_bottleneck(tmp_path):
    save_records([diagnosed([0.03, 0.03], transfer=0.07)], tmp_path)
    assert "Communication takes 70% of the step at 2 devices; try" in opening("diagnose", tmp_path)


def test_allreduce_opens_with_the_highest_bandwidth(tmp_path):
    save_records([benchmark(1e-4, 1e9), benchmark(3e-4, 2e9, strategy="horovod")], tmp_path)
    assert opening("allreduce", tmp_path) == (
        "horovod reached the highest bus bandwidth in these runs, 2,000 MB/s on 2 devices, with a "
        "latency of 0.300 ms."
    )


def test_compare_opens_with_the_ratio(scaled, tmp_path):
    save_records([record for count in (1, 2) for record in runs(0.2, devices=count)], tmp_path)
    text = opening("compare", scaled, tmp_path)
    assert text.startswith("B runs at 0.50 times A's speed. It is slower at 2 points.")


def test_full_runs_on_two_gpus_are_compared_by_speed_and_not_by_accuracy():
    records = [
        make_run([accuracy], step, environment={"device_model": gpu})
        for gpu, step, accuracy in (("A100", 0.02, 0.70), ("T4", 0.1, 0.71))
    ]
    assert answer(summarise(records))[0] == (
        "A100 leads on 1 device in these runs: 5,000 images/s, 5.00 times as fast as T4."
    )


def test_a_lone_run_with_a_target_hides_no_comparison_and_says_that_it_missed():
    lone = make_run([0.5, 0.6], model="convnet", target_accuracy=0.9)
    compared, missed, _ = answer(summarise([lone, *runs(0.1), *runs(0.125, devices=2)]))
    assert compared.startswith("resnet50: mirrored on 2 devices is fastest: 1,600 images/s")
    assert missed.startswith("convnet: ")
    assert missed.endswith("It did not reach 90% accuracy.")


def test_strong_and_weak_scaling_are_set_side_by_side():
    strong = runs(0.08, devices=2, batch_size=None, global_batch_size=100)
    assert answer(summarise(runs(0.1) + runs(0.125, devices=2) + strong))[1] == (
        "At 2 devices, the speed-up is 1.60 under weak scaling (global batch 200) and 1.25 under "
        "strong scaling (global batch 100)."
    )


def test_a_recommendation_says_without_details_that_the_loser_fell_back(tmp_path):
    fell_back = runs(0.2, devices=2, strategy="mirrored:nccl", collective="one-device")
    save_records(fell_back + runs(0.1, devices=2, strategy="horovod"), tmp_path)
    flags = ("--epochs", 1, "--price-per-gpu-hour", 1, "--measured-only")
    assert "but one-device ran" in words(command("recommend", tmp_path, *flags).stdout)


def test_auto_is_named_for_what_ran_or_would_run(tmp_path):
    auto = {"strategy": "auto", "effective": {"strategy": "mirrored"}}
    save_records(runs(0.1, **auto) + runs(0.11, devices=8, **auto), tmp_path)
    predicted = opening("predict", tmp_path, "--devices", 16)
    assert predicted.startswith("multiworker on 16 devices across 2 nodes")
    (panel,) = get_chart(summarise([make_run([0.5, 0.6], **auto)]), "error-by-epoch").panels
    assert [key.label for key in panel.keys] == ["mirrored, strong, 1 device"]
