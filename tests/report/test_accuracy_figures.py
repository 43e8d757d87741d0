import pytest

from tests.records import make_record
from tests.report.drawing import draw
from tests.report.learning import make_run
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.report.figures.figure_registry import figure_names

OPTIONS = {"epochs": 3, "target_accuracy": 0.8}
RUNS = [
    make_run([0.5, 0.7, 0.9], **OPTIONS),
    make_run([0.4, 0.8, 0.6], 0.05, global_batch_size=400, **OPTIONS),
    make_run([0.3], 0.02, global_batch_size=1600, diverged=True, **OPTIONS),
    make_run([], global_batch_size=6400, diverged=True, **OPTIONS),
]


def places(axes, marker="None", label="_child"):
    lines = [line for line in axes.lines if line.get_label().startswith(label)]
    return [line.get_xydata().round(6).tolist() for line in lines if line.get_marker() == marker]


def legend(figure):
    return [" ".join(text.get_text().split()) for text in figure.legends[0].texts]


def test_error_by_epoch_marks_the_target_and_divergence():
    figure = draw(summarise(RUNS), "error-by-epoch")
    (axes,) = figure.axes
    assert places(axes) == [[[1, 50], [2, 30], [3, 10]], [[1, 60], [2, 20], [3, 40]], [[1, 70]]]
    assert places(axes, label="_target") == [[[0, 20], [1, 20]]]
    last_epoch, none_finished = places(axes, "x")
    assert last_epoch == [[1, 70]]
    assert none_finished[0][1] == 1  # The upper edge
    assert legend(figure) == [
        "global batch 100",
        "global batch 400",
        "global batch 1,600 (diverged)",
        "global batch 6,400 (diverged)",
        "target: 80% accuracy",
        "diverged",
    ]


def test_error_by_wall_time_and_training_error():
    summary = summarise(RUNS[:2])
    (axes,) = draw(summary, "error-by-time").axes
    assert places(axes) == [[[20, 50], [30, 30], [40, 10]], [[15, 60], [20, 20], [25, 40]]]
    assert axes.get_xlabel() == "Wall time (s)"
    (axes,) = draw(summary, "training-error").axes
    assert places(axes)[0] == [[1, 48], [2, 28], [3, 8]]


def test_best_accuracy_joins_the_batches_of_a_recipe_and_leaves_out_what_diverged():
    (axes,) = draw(summarise(RUNS), "best-accuracy").axes
    assert places(axes) == [[[100, 90], [400, 80]]]
    assert places(axes, "x") == [[[1600, 0], [6400, 0]]]


def test_many_runs_get_a_panel_for_each_recipe():
    records = [
        make_run([0.5], learning_rate=rate, global_batch_size=batch)
        for rate in (0.1, 0.2)
        for batch in (100, 200, 400, 800)
    ]
    figure = draw(summarise(records), "error-by-epoch")
    assert [a.get_title() for a in figure.axes] == ["learning-rate 0.1", "learning-rate 0.2"]
    assert len(legend(figure)) == 4


def test_a_run_that_stopped_at_its_target_is_timed_only_to_the_target():
    summary = summarise([make_run([0.5, 0.9], **OPTIONS)], pricing=Pricing(per_gpu_hour=3))
    assert not {"training-time", "cost"} & set(figure_names(summary))
    (axes,) = draw(summary, "time-to-target").axes
    assert places(axes)[0][0] == pytest.approx([1, 30])
    assert figure_names(summarise([make_record()])) == ["throughput", "training-time", "cost"]


def test_training_and_validation_error_share_a_panel_for_each_size():
    records = [make_run([0.5, 0.7]), make_run([0.4, 0.8], devices=4)]
    figure = draw(summarise(records), "error-by-size")
    assert {axes.get_title(): places(axes) for axes in figure.axes} == {
        "1 device": [[[1, 50], [2, 30]], [[1, 48], [2, 28]]],
        "4 devices": [[[1, 60], [2, 20]], [[1, 58], [2, 18]]],
    }
    one, four = figure.axes
    assert [line.get_linestyle() for line in one.lines] == ["-", "--"]
    assert one.get_ylim() == four.get_ylim()
    assert legend(figure) == ["validation", "training"]
