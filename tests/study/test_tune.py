"""The search, against a made-up machine whose best setting is known."""

import math

import pytest

from tests.machines import machine
from tests.records import make_record
from tfdist.launch.local import LocalLauncher
from tfdist.report.documents.tune_document import findings, tune_document
from tfdist.report.export import export
from tfdist.report.figures.canvas import chart_figure
from tfdist.report.figures.tune_figure import tune_chart
from tfdist.spec.run_spec import make_spec
from tfdist.study.study_files import load_study, save_study
from tfdist.study.tune import Limits, Search
from tfdist.study.tune_layouts import layouts, process_counts
from tfdist.util.cores import Cores
from tfdist.util.errors import TfdistError


def candidates(on, **given):
    return layouts(make_spec(given), given, LocalLauncher(on))


def numa(*sizes):
    cpus = iter(range(sum(sizes)))
    return Cores(tuple(tuple((next(cpus),) for _ in range(size)) for size in sizes))


@pytest.mark.parametrize(
    ("cores", "expected"),
    [
        (numa(28), [1, 2, 4, 7, 14, 28]),
        (numa(14, 14), [1, 2, 4, 14, 28]),  # seven of 4 cores would put one on both nodes
        (numa(4, 4, 4, 4), [1, 2, 4, 8, 16]),
        (numa(7), [1, 2, 3, 7]),
        (numa(1), [1]),
    ],
)
def test_process_counts(cores, expected):
    assert process_counts(cores) == expected


def test_layouts_use_every_core_and_one_batch_for_the_machine():
    specs = candidates(machine(cores=28))
    assert {(s.devices * s.threads, s.devices * s.batch_size) for s in specs} == {(28, 896)}
    assert [s.inter_op_threads for s in specs if s.devices == 2] == [1, 2, 4]


def test_given_options_are_held():
    specs = candidates(machine(), devices=2, threads=3, inter_op_threads=5, batch_size=7)
    assert [(s.devices, s.threads, s.inter_op_threads, s.batch_size) for s in specs] == [
        (2, 3, 5, 7)
    ]


def test_on_gpus_every_layout_uses_them_all():
    specs = candidates(machine(cores=32, gpu_count=4), strategy="multiworker:nccl")
    assert {(s.devices, s.workers_per_node, s.threads) for s in specs} == {
        (4, 1, 32),
        (4, 2, 16),
        (4, 4, 8),
    }


def speed(spec):
    """Best at 4 processes, 2 inter-op threads and 16 MB, and rising with the batch to a plateau."""
    layout = 1000 - 100 * abs(math.log2(spec.devices / 4)) - 50 * abs(spec.inter_op_threads - 2)
    fusion = {0: 0.2, 16: 1.1}.get(spec.fusion_threshold_mb, 1)
    return layout * fusion * spec.batch_size / (spec.batch_size + 4)


def search(memory=700, failure="out_of_memory", strategy="horovod", **limits):
    calls = []

    def measure(specs, repeats):
        calls.extend((spec, repeats) for spec in specs)
        return [[record(spec, repeat) for repeat in range(repeats)] for spec in specs]

    def record(spec, repeat):
        options = spec.model_dump(exclude_defaults=True) | {"repeat": repeat}
        if spec.batch_size > memory:
            return make_record(status="failed", failure_kind=failure, reason="no room", **options)
        seconds = spec.devices * spec.batch_size / speed(spec) * (1 + 0.001 * repeat)
        return make_record(seconds, **options)

    limits = Limits(**{"repeats": 3, "max_batch_size": 4096, "max_step_seconds": 99} | limits)
    return Search(measure, limits, print).run(candidates(machine(), strategy=strategy)), calls


def test_the_search_finds_the_planted_best(tmp_path):
    result, calls = search()
    best = result.best.spec
    assert (best.devices, best.threads, best.inter_op_threads) == (4, 2, 2)
    assert (best.batch_size, best.fusion_threshold_mb) == (640, 16)
    # 64 / 68 is 94.7% of 640 / 644, so it just misses.
    assert result.smallest_batch.spec.batch_size == 128
    sizes = [trial.spec.batch_size for trial in result.stage("batch")]
    assert sizes == [8, 16, 32, 64, 128, 256, 512, 640, 768, 1024]
    assert {repeats for spec, repeats in calls if spec.batch_size > 700} == {1}
    assert "640 fits in memory and 768 does not" in " ".join(findings(result))
    assert export(tune_document(result), "table", details=True).count("out_of_memory") == 2
    assert [axes.get_xlabel() for axes in chart_figure(tune_chart(result)).axes] == [
        "Processes × threads",
        "Batch per device",
        "Fusion threshold (MB)",
    ]

    (tmp_path / "tuned.toml").write_text("# mine")
    save_study(tmp_path / "tuned.toml", best, 'a "quoted" note')
    assert load_study(tmp_path / "tuned.toml").expand() == [best]
    assert (tmp_path / "tuned-replaced-1.toml").read_text() == "# mine"


@pytest.mark.parametrize(
    ("options", "largest", "why"),
    [
        ({"max_batch_size": 100}, 100, "100 is --max-batch-size"),
        ({"max_step_seconds": 0.5}, 128, "longer than --max-step-seconds"),
        ({"failure": "crashed"}, 512, "1,024 failed (crashed)"),
    ],
)
def test_other_ends_to_the_doubling(options, largest, why):
    result, _ = search(strategy="auto", **options)
    assert result.best.spec.batch_size == largest
    assert why in result.batch_limit
    assert not result.stage("fusion")


@pytest.mark.parametrize(
    ("options", "batch"),
    [
        ({}, 256),
        ({"max_batch_size": 100}, 64),
        ({"memory": 40}, 32),
        ({"max_step_seconds": 0.3}, 128),
    ],
)
def test_layouts_are_compared_within_the_limits(options, batch):
    result, _ = search(**options)
    assert {t.spec.devices * t.spec.batch_size for t in result.stage("layout")} == {batch}


def test_one_repeat_is_not_called_a_sure_thing():
    assert "may be noise" in findings(search(repeats=1)[0])[-1]


def test_a_search_in_which_nothing_runs_says_why():
    with pytest.raises(TfdistError, match=r"no layout trial succeeded: .*no room"):
        search(memory=0)
