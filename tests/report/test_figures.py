import json
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot
import pytest
from click.testing import CliRunner

from tests.records import make_matrix, make_record, make_repeats, save_records
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.cli.report_command import report
from tfdist.report.figures import chart, style
from tfdist.report.figures import figure_registry as figures
from tfdist.spec.strategies import STRATEGY_NAMES
from tfdist.util.errors import InputError

WEAK = [make_record(0.1, batch_size=100), make_record(0.125, batch_size=100, devices=4)]


def draw(name, summary):
    return figures.get_figure(summary, name)


def curves(axes):
    """The y values of each series' line, and of each ideal line."""
    lines = [line for line in axes.lines if line.get_marker() == "None"]
    ideal = [list(line.get_ydata()) for line in lines if line.get_label() == "_ideal"]
    return [list(line.get_ydata()) for line in lines if "child" in line.get_label()], ideal


def words(figure):
    return " ".join(" ".join(text.get_text().split()) for text in figure.texts)


def test_throughput_and_its_ideal_on_a_log_2_axis():
    (axes,) = draw("throughput", summarise(WEAK)).axes
    assert curves(axes) == ([pytest.approx([1000, 3200])], [pytest.approx([1000, 4000])])
    assert axes.xaxis.get_transform().base == 2
    assert list(axes.get_xticks()) == [1, 4]


def test_efficiency_is_in_percent():
    (axes,) = draw("efficiency", summarise(WEAK)).axes
    assert curves(axes) == ([pytest.approx([100, 80])], [[100, 100]])


def test_time_and_cost_of_benchmarks_are_projected_to_equal_work():
    summary = summarise(WEAK, pricing=Pricing(per_gpu_hour=3.6), project_epochs=6)
    (time,) = draw("training-time", summary).axes
    (cost,) = draw("cost", summary).axes
    assert curves(time)[0] == [pytest.approx([6, 1.875])]  # 3,600 and 900 steps
    assert curves(cost)[0] == [pytest.approx([0.36, 0.45])]
    assert time.get_ylabel() == "Training time (min), projected"
    assert cost.get_title() == "projected to 6 epochs"


def test_gpu_hours_stand_in_for_cost():
    (axes,) = draw("cost", summarise(WEAK, project_epochs=6)).axes
    assert curves(axes)[0] == [pytest.approx([0.1, 0.125])]
    assert axes.get_ylabel().startswith("GPU-hours")


def test_unequal_work_never_shares_a_panel():
    records = [make_record(epochs=1), make_record(epochs=2), make_record()]
    assert {axes.get_title() for axes in draw("training-time", summarise(records)).axes} == {
        "1 epoch, measured",
        "2 epochs, measured",
        "projected to 10 epochs",
    }


def test_all_reduce_bars_are_per_device_and_name_what_ran():
    records = [
        make_record(0.1, batch_size=100, devices=2, strategy="horovod", collective="gloo"),
        make_record(0.2, batch_size=100, devices=2, strategy="mirrored:nccl"),
    ]
    figure = draw("all-reduce", summarise(records))
    assert [bar.get_height() for bar in figure.axes[0].patches] == pytest.approx([1000, 500])
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend == ["horovod, ran gloo", "mirrored:nccl"]


def test_intervals_shared_cores_and_notes_are_drawn():
    records = [
        *make_repeats([0.09, 0.10, 0.11], batch_size=100, devices=2),
        make_record(0.2, batch_size=100, devices=4, effective={"shared_cores": True}),
        make_record(batch_size=100, devices=16, status="skipped", reason=r"costs $\nope$"),
    ]
    figure = draw("throughput", summarise(records))
    figure.canvas.draw()  # The dollar signs would fail here if read as a formula.
    lines = figure.axes[0].lines
    (whisker,) = (line for line in lines if line.get_marker() == "_")
    assert whisker.get_ydata() == pytest.approx([1560.1, 2564.0], abs=0.1)
    (hollow,) = (line for line in lines if line.get_markerfacecolor() == "white")
    assert hollow.get_xdata() == pytest.approx([4])
    for note in ("overhead, not speed-up", "relative to 2 devices", "Skipped: costs", "One repeat"):
        assert note in words(figure)


def test_colour_follows_the_strategy_and_dashes_the_mode():
    assert len({style.STRATEGY_COLOURS[name] for name in STRATEGY_NAMES}) == len(STRATEGY_NAMES)
    (axes,) = draw("cost", summarise(make_matrix(["horovod"], repeats=1))).axes
    lines = [line for line in axes.lines if line.get_marker() == "None"]
    assert [line.get_linestyle() for line in lines] == ["-", "--"]
    assert {line.get_color() for line in lines} == {style.STRATEGY_COLOURS["horovod"]}


def test_panels_that_do_not_fit_are_counted(monkeypatch):
    monkeypatch.setattr(chart, "MAX_PANELS", 2)
    figure = draw("cost", summarise([make_record(epochs=count) for count in (1, 2, 3)]))
    assert len(figure.axes) == 2
    assert "2 of 3" in words(figure)


def test_the_node_boundary_lies_between_one_node_and_two():
    records = make_matrix(["horovod"], devices=(2, 8, 32), modes=["weak"], repeats=1)
    (axes,) = draw("throughput", summarise(records)).axes
    assert [line.get_xdata()[0] for line in axes.lines if line.get_label() == "_nodes"] == [16]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["2", "8", "32\n4 nodes"]


def test_every_format_is_written_and_labels_stay_text(tmp_path, recwarn):
    label = "$1 <a> $2 & 学習"
    records = [make_record(environment={"device_model": name}) for name in (label, "x" * 3000)]
    figure = draw("throughput", summarise(records))
    for format, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        figures.save_figure(figure, tmp_path / f"figure.{format}")
        assert (tmp_path / f"figure.{format}").read_bytes().startswith(start)
    assert f"mirrored, {label}" in ElementTree.parse(tmp_path / "figure.svg").getroot().itertext()
    assert figure.get_figwidth() < 12
    assert figure.get_figheight() < 7
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_unknown_names_and_formats_are_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="Did you mean efficiency"):
        figures.get_figure(summarise(WEAK), "eficiency")
    with pytest.raises(InputError, match="png, svg, pdf"):
        figures.write_figures(summarise(WEAK), tmp_path, ["png", "tiff"])
    assert not list(tmp_path.iterdir())


def test_the_callers_matplotlib_settings_are_left_alone():
    with matplotlib.rc_context({"axes.grid": False}):
        draw("throughput", summarise(WEAK))
        assert not matplotlib.rcParams["axes.grid"]
    assert matplotlib.pyplot.get_fignums() == []


def test_stale_figures_go_and_other_files_stay(tmp_path):
    results = save_records([make_record()], tmp_path / "results")
    for name in ("throughput.png", "efficiency.png", "all-reduce.png", "mine.png"):
        (tmp_path / name).write_text("old")
    result = CliRunner().invoke(report, [str(results), "--format=json", f"--figures={tmp_path}"])
    assert len(json.loads(result.stdout)["points"]) == 1
    assert f"Figures: {tmp_path}" in result.stderr
    assert {path.name: path.read_bytes()[:4] for path in tmp_path.glob("*.png")} == {
        "throughput.png": b"\x89PNG",
        "training-time.png": b"\x89PNG",
        "cost.png": b"\x89PNG",
        "mine.png": b"old",
    }


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="figures cannot be written"):
        figures.write_figures(summarise(WEAK), tmp_path / "file" / "figures")


def test_one_size_is_drawn_as_named_bars_without_unset_options():
    recipes = ({}, {"lr_scaling": "linear"}, {"lr_scaling": "linear", "lr_warmup": "gradual:2"})
    records = [
        make_record(step, batch_size=100, epochs=4, **recipe)
        for step, recipe in zip((0.1, 0.2, 0.4), recipes, strict=True)
    ]
    (axes,) = draw("throughput", summarise(records)).axes
    names = [text.get_text() for text in axes.texts[::2]]
    assert dict(zip(names, (bar.get_width() for bar in axes.patches), strict=True)) == {
        "mirrored, lr-scaling none, lr-warmup none": pytest.approx(1000),
        "mirrored, lr-scaling linear": pytest.approx(500),
        "mirrored, lr-scaling linear, lr-warmup gradual:2": pytest.approx(250),
    }


def test_lone_points_of_several_sizes_share_one_panel_of_bars():
    records = [make_record(0.1, batch_size=100), make_record(0.1, batch_size=200, devices=2)]
    (axes,) = draw("throughput", summarise(records)).axes
    names = [text.get_text() for text in axes.texts[::2]]
    assert dict(zip(names, (bar.get_width() for bar in axes.patches), strict=True)) == {
        "mirrored, batch 100 per device, 1 device": pytest.approx(1000),
        "mirrored, batch 200 per device, 2 devices": pytest.approx(4000),
    }


def test_a_caption_says_each_thing_once_and_only_where_it_applies():
    summary = summarise(WEAK, pricing=Pricing.of(instance="aws:p3.8xlarge"))
    cost, throughput = (words(draw(name, summary)) for name in ("cost", "throughput"))
    assert cost.count("Projected values are not measured") == 1
    assert "does not match the hardware" in cost
    assert "does not match the hardware" not in throughput
