import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.diagnosed import command, diagnosed
from tests.records import make_record, save_records
from tests.report.drawing import draw
from tfdist.analysis.diagnosis import diagnose
from tfdist.analysis.summary import summarise
from tfdist.cli.train_command import scale
from tfdist.report.documents.diagnosis_document import diagnosis_row
from tfdist.report.figures.figure_registry import figure_names
from tfdist.report.html import render_html
from tfdist.results.reading import read_results
from tfdist.study.plan import PlannedRun
from tfdist.study.reuse import is_done
from tfdist.util.errors import InputError

FIXTURES = Path(__file__).parents[1] / "fixtures"
FLAGS = {flag for parameter in scale.params for flag in parameter.opts}


def diagnoses(*records):
    return diagnose(summarise(records).points)


def run(*words):
    return command("diagnose", *words)


def test_each_part_is_found_and_the_rest_is_left_unexplained():
    (found,) = diagnoses(diagnosed([0.1, 0.15], transfer=0.03, pipeline=0.2, extra=0.05))
    row = diagnosis_row(found)
    assert row["shares"] == pytest.approx(
        {"compute": 0.4, "communication": 0.12, "input": 0.08, "straggler": 0.2}
    )
    assert row["unexplained_share"] == pytest.approx(0.2)
    assert "slower than the controls explain" in row["notes"][0]


@pytest.mark.parametrize(
    ("launch", "backlog", "transfer", "bottleneck"),
    [
        (0.095, 0.001, 0.02, "host"),
        (0.02, 0.004, 0.02, "compute"),
        (0.095, 0.008, 0.02, "compute"),  # the host was held up by a full queue
        (0.095, 0.001, 0.3, "communication"),
        (None, None, 0.02, "compute"),
    ],
)
def test_the_host_is_the_bottleneck_when_launching_takes_as_long(
    launch, backlog, transfer, bottleneck
):
    record = diagnosed([0.1, 0.1], transfer=transfer)
    one = record.controls[0].model_copy(update={"launch": launch, "backlog": backlog})
    (found,) = diagnoses(record.model_copy(update={"controls": [one]}))
    row, step = diagnosis_row(found), 0.1 + transfer
    assert row["bottleneck"] == bottleneck
    assert row["shares"] == pytest.approx(
        {"compute": 0.1 / step, "communication": transfer / step, "input": 0, "straggler": 0}
    )
    assert row["launch_share"] == (launch and pytest.approx(launch / step))
    blamed = row["finding"].startswith("Launching kernels on the host takes 83% of the step")
    assert blamed == (bottleneck == "host") == ("twice the work" in row["finding"])
    assert any("host's time" in note for note in row["notes"]) == (bottleneck == "communication")


def test_noise_is_not_blamed_on_a_pipeline_that_is_too_quick_to_cause_it():
    record = diagnosed([0.1], pipeline=0.002)
    noisy = record.controls[0].model_copy(update={"whole": 0.3})
    (found,) = diagnoses(record.model_copy(update={"controls": [noisy]}))
    assert found.breakdown.seconds["input"] == 0.002


@pytest.mark.parametrize(
    ("record", "bottleneck", "words"),
    [
        (diagnosed([0.1, 0.1]), "compute", "nearly all of the step at 2 devices; try --precision"),
        (diagnosed([0.1, 0.1], transfer=0.05), "compute", "largest loss is communication, at 33%"),
        (
            diagnosed([0.039, 0.039], transfer=0.061, nodes=2, strategy="horovod"),
            "communication",
            "Communication takes 61% of the step at 2 nodes; try --compression fp16",
        ),
        (
            diagnosed([0.1, 0.1], transfer=0.2, strategy="multiworker:ring"),
            "communication",
            "try --strategy multiworker:nccl",
        ),
        (diagnosed([0.1, 0.1], transfer=0.3, extra=-0.2), "communication", "75% of the controls"),
        (diagnosed([0.1], pipeline=0.4), "input", "75% of the step at 1 device; try --threads 8"),
        (diagnosed([0.1, 0.1, 0.3, 0.1]), "straggler", "worker 2, which takes 3.0 times as long"),
    ],
)
def test_the_finding_names_the_cause_and_a_real_flag(record, bottleneck, words):
    (found,) = diagnoses(record)
    assert found.breakdown.bottleneck == bottleneck
    assert words in found.finding
    assert set() < set(re.findall(r"--[a-z-]+", found.finding)) <= FLAGS


@pytest.mark.parametrize(
    ("own", "transfer", "bottleneck", "noted"),
    [
        ([0.1, 0.1, 0.2], 0.3, "communication", True),
        ([0.1, 0.1, 0.14], 0.3, "communication", False),
        ([0.1, 0.1, 0.4], 0.01, "straggler", False),
    ],
)
def test_a_slow_worker_behind_slow_communication_is_named(own, transfer, bottleneck, noted):
    (found,) = diagnoses(diagnosed(own, transfer=transfer))
    assert found.breakdown.bottleneck == bottleneck
    about_it = [note.partition(" as long")[0] for note in found.notes if "all-reduce" in note]
    assert about_it == (["Worker 2 computes for 2.0 times"] if noted else [])


STRONG = [
    diagnosed([0.4], global_batch_size=256),
    diagnosed([0.16] * 4, transfer=0.04, global_batch_size=256),
]


def test_strong_scaling_shows_what_the_smaller_batch_costs():
    one, four = diagnoses(*STRONG)
    assert one.small_batch_share is None
    assert four.small_batch_share == pytest.approx((0.16 - 0.4 / 4) / 0.2)
    assert "smaller batch per device, at 30%; try --global-batch-size 512" in four.finding
    (alone,) = diagnoses(STRONG[1])
    assert alone.small_batch_share is None
    assert "diagnose fewer --devices" in alone.notes[0]
    assert diagnoses(diagnosed([0.4]), diagnosed([0.4] * 4))[1].small_batch_share is None


def test_the_figures_stack_to_the_step_and_reach_the_page():
    summary = summarise(STRONG)
    bars = draw(summary, "step-breakdown").axes[0].patches
    heights = [bar.get_height() for bar in bars if bar.get_x() > 0]
    assert heights == pytest.approx([100, 0, 60, 40, 0, 0, 0], abs=1e-6)
    cpu, memory, gpu = draw(summary, "resources").axes
    assert memory.lines[0].get_xydata().tolist() == [[1, 0.5], [3, 2], [5, 2]]
    assert (cpu.get_title(), gpu.get_title()) == ("CPU", "GPU utilisation")
    assert "try --global-batch-size 512" in render_html(summary)
    assert not {"step-breakdown", "resources"} & set(figure_names(summarise([make_record()])))


def test_the_command_in_each_format(tmp_path):
    save_records([*STRONG, make_record(devices=2, global_batch_size=256)], tmp_path)
    done = run(tmp_path, "--format", "json")
    assert [point["devices"] for point in json.loads(done.stdout)["points"]] == [1, 4]
    assert "without --diagnose: 1" in done.stderr
    rows = list(csv.DictReader(io.StringIO(run(tmp_path, "--format", "csv").stdout)))
    assert float(rows[1]["shares_communication"]) == pytest.approx(0.2)
    answer = run(tmp_path).stdout.partition("\n\n")[0]
    assert " ".join(answer.split()).endswith("512, or --mode weak.")
    assert "| 80% | 30% | 20% |" in run(tmp_path, "--format", "markdown").stdout


def test_a_file_is_a_timeline(tmp_path):
    source = sorted((FIXTURES / "timeline").glob("*.json*"))[0]
    own = shutil.copy(source, tmp_path)
    assert json.loads(run(own, "--format", "json").stdout)["timeline"]["operations"] > 0
    with pytest.raises(InputError, match="summarised on its own"):
        run(own, tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        run(tmp_path / "absent.json")


@pytest.mark.parametrize("option", ["diagnose", "timeline", "profile"])
def test_a_stored_run_without_the_measurements_runs_again(option):
    plain, asked = make_record(), make_record(**{option: True})

    def done(wanted, stored):
        run = PlannedRun(spec=wanted.spec, layout=wanted.layout, environment=wanted.environment)
        return is_done(run, stored, "missing")

    assert plain.spec.settings() == asked.spec.settings()
    assert [done(asked, plain), done(plain, asked), done(asked, asked)] == [False, True, True]


def test_stored_samples_still_read():
    summary = summarise(read_results([FIXTURES / "diagnosis-1"], pytest.fail))
    (found,), (benchmark,) = diagnose(summary.points), summary.benchmarks
    assert found.breakdown.bottleneck == "compute"
    assert len(found.point.usage.workers) == benchmark.link.devices == 2
