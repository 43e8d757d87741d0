import json
import re
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot
import pytest
from click.testing import CliRunner

from tests.diagnosed import diagnosed
from tests.records import make_matrix, make_record, make_repeats, save_records
from tests.report.drawing import draw
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.cli.report_command import report
from tfdist.report.figures import chart, style
from tfdist.report.figures.figure_files import notes_of, save_chart, write_figures
from tfdist.report.figures.figure_registry import figure_names, get_chart, supported_charts
from tfdist.results.diagnostics import GpuTrace
from tfdist.spec.strategies import STRATEGY_NAMES
from tfdist.util.errors import InputError

WEAK = [make_record(0.1, batch_size=100), make_record(0.125, batch_size=100, devices=4)]


def notes(summary, name):
    return " ".join(notes_of(get_chart(summary, name)))


def legend(figure):
    return [" ".join(text.get_text().split()) for text in figure.legends[0].texts]


def curves(axes):
    """The y values of each series' line, and of each ideal line."""
    lines = [line for line in axes.lines if line.get_marker() == "None"]
    ideal = [list(line.get_ydata()) for line in lines if line.get_label() == "_ideal"]
    return [list(line.get_ydata()) for line in lines if "child" in line.get_label()], ideal


def words(figure):
    return " ".join(" ".join(text.get_text().split()) for text in figure.texts)


def test_throughput_and_its_ideal_on_a_log_2_axis():
    (axes,) = draw(summarise(WEAK), "throughput").axes
    assert curves(axes) == ([pytest.approx([1000, 3200])], [pytest.approx([1000, 4000])])
    assert axes.xaxis.get_transform().base == 2
    assert list(axes.get_xticks()) == [1, 4]


def test_efficiency_is_in_percent():
    (axes,) = draw(summarise(WEAK), "efficiency").axes
    assert curves(axes) == ([pytest.approx([100, 80])], [[100, 100]])


def test_time_and_cost_of_benchmarks_are_projected_to_equal_work():
    summary = summarise(WEAK, pricing=Pricing(per_gpu_hour=3.6), project_epochs=6)
    (time,) = draw(summary, "training-time").axes
    (cost,) = draw(summary, "cost").axes
    assert curves(time)[0] == [pytest.approx([6, 1.875])]  # 3,600 and 900 steps
    assert curves(cost)[0] == [pytest.approx([0.36, 0.45])]
    assert time.get_ylabel() == "Training time (min), projected"
    assert cost.get_title() == "projected to 6 epochs"


def test_gpu_hours_stand_in_for_cost():
    (axes,) = draw(summarise(WEAK, project_epochs=6), "cost").axes
    assert curves(axes)[0] == [pytest.approx([0.1, 0.125])]
    assert axes.get_ylabel().startswith("GPU-hours")


def test_unequal_work_never_shares_a_panel():
    records = [make_record(epochs=1), make_record(epochs=2), make_record()]
    assert {axes.get_title() for axes in draw(summarise(records), "training-time").axes} == {
        "1 epoch, measured",
        "2 epochs, measured",
        "projected to 10 epochs",
    }


def test_all_reduce_bars_show_whole_throughput_and_name_what_ran():
    records = [
        make_record(0.1, batch_size=100, devices=2, strategy="horovod", collective="gloo"),
        make_record(0.2, batch_size=100, devices=2, strategy="mirrored:nccl"),
    ]
    figure = draw(summarise(records), "all-reduce")
    assert [bar.get_height() for bar in figure.axes[0].patches] == pytest.approx([2000, 1000])
    assert legend(figure) == ["horovod, ran gloo", "mirrored:nccl"]


def test_intervals_and_shared_cores_are_drawn_and_notes_kept_apart():
    records = [
        *make_repeats([0.09, 0.10, 0.11], batch_size=100, devices=2),
        make_record(0.2, batch_size=100, devices=4, effective={"shared_cores": True}),
        make_record(batch_size=100, devices=16, status="skipped", reason=r"costs $\nope$"),
    ]
    figure = draw(summarise(records), "throughput")
    lines = figure.axes[0].lines
    (whisker,) = (line for line in lines if line.get_marker() == "_")
    assert whisker.get_ydata() == pytest.approx([1560.1, 2564.0], abs=0.1)
    (hollow,) = (line for line in lines if line.get_markerfacecolor() == "white")
    assert hollow.get_xdata() == pytest.approx([4])
    for note in ("overhead, not speed-up", "relative to 2 devices", "Skipped: costs", "One repeat"):
        assert note in notes(summarise(records), "throughput")
        assert note not in words(figure)


def test_colour_follows_the_strategy_and_dashes_the_mode():
    assert len({style.STRATEGY_COLOURS[name] for name in STRATEGY_NAMES}) == len(STRATEGY_NAMES)
    names = ["horovod", "mirrored"]
    for mode, dashes in (("strong", "-"), ("weak", "--")):
        (axes,) = draw(summarise(make_matrix(names, modes=[mode], repeats=1)), "cost").axes
        lines = [line for line in axes.lines if line.get_marker() == "None"]
        assert {line.get_linestyle() for line in lines} == {dashes}
        assert {line.get_color() for line in lines} == {style.STRATEGY_COLOURS[n] for n in names}


def test_strong_and_weak_share_a_panel_in_different_colours():
    summary = summarise(make_matrix(["horovod", "mirrored", "multiworker"], repeats=1))
    panels = get_chart(summary, "cost").panels
    assert sorted(panel.title.partition(",")[0] for panel in panels) == [
        "horovod",
        "mirrored",
        "multiworker",
    ]
    for panel in panels:
        strong, weak = panel.keys
        assert strong.label.startswith("strong scaling")
        assert weak.label.startswith("weak scaling")
        assert strong.colour != weak.colour
        assert strong.dashes != weak.dashes


def test_speed_up_and_step_time_of_strong_and_weak_scaling_with_their_ideals():
    strong = [make_record(s, global_batch_size=100, devices=n) for n, s in ((1, 0.1), (4, 0.04))]
    summary = summarise(strong + WEAK)
    expected = {
        "speedup": ([[1, 2.5], [1, 3.2]], [[1, 4]]),
        "step-time": ([[100, 40], [100, 125]], [[100, 25], [100, 100]]),
        "step-time-increase": ([[0, -60], [0, 25]], [[0, -75], [0, 0]]),
    }
    for name, lines in expected.items():
        (axes,) = draw(summary, name).axes
        assert curves(axes) == tuple([pytest.approx(ys) for ys in kind] for kind in lines)
        low, high = axes.get_ylim()
        assert all(low <= y <= high for kind in lines for ys in kind for y in ys)


def test_input_wait_is_what_a_step_takes_beyond_a_cached_one():
    records = [diagnosed([0.1], pipeline=0.12), diagnosed([0.1, 0.1], transfer=0.05, pipeline=0.2)]
    (axes,) = draw(summarise(records), "input-wait").axes
    assert curves(axes)[0] == [pytest.approx([20, 50])]
    assert "input-wait" not in figure_names(summarise(WEAK))


def test_gpu_use_follows_the_fine_trace_of_a_full_run_or_else_the_coarse_one():
    record = diagnosed([0.1], epochs=1)
    trace = GpuTrace(interval_seconds=1, mean=[90, 40, 90, 90], lowest=[85, 0, 80, 85])
    usage = record.usage.model_copy(update={"gpu_trace": trace})
    (fine,) = draw(summarise([record.model_copy(update={"usage": usage})]), "gpu-use").axes
    assert fine.lines[0].get_xydata().tolist() == [[0.5, 90], [1.5, 40], [2.5, 90], [3.5, 90]]
    assert fine.collections[0].get_paths()[0].vertices[:, 1].min() == 0
    (coarse,) = draw(summarise([record]), "gpu-use").axes
    assert coarse.lines[0].get_xydata().tolist() == [[1, 0], [3, 80], [5, 90]]
    assert "gpu-use" not in figure_names(summarise([diagnosed([0.1])]))


def test_a_legend_names_the_strategies_that_auto_ran():
    records = [
        make_record(strategy=asked, devices=count, nodes=nodes, effective={"strategy": ran})
        for asked, count, nodes, ran in (
            ("auto", 2, 1, "mirrored"),
            ("auto", 16, 2, "multiworker"),
            ("horovod", 2, 1, "horovod"),
            ("horovod", 16, 2, "horovod"),
        )
    ]
    charts = supported_charts(summarise(records))
    assert {"throughput", "speedup", "all-reduce", "cost"} <= charts.keys()
    for drawn in charts.values():
        words = " ".join(f"{p.title} {key.label}" for p in drawn.panels for key in p.keys)
        assert "mirrored / multiworker" in words
        assert "auto" not in words


def test_panels_that_do_not_fit_are_counted(monkeypatch):
    monkeypatch.setattr(chart, "MAX_PANELS", 2)
    figure = draw(summarise([make_record(epochs=count) for count in (1, 2, 3)]), "cost")
    assert len(figure.axes) == 2
    assert "2 of 3" in words(figure)


def test_the_node_boundary_lies_between_one_node_and_two():
    records = make_matrix(["horovod"], devices=(2, 8, 32), modes=["weak"], repeats=1)
    (axes,) = draw(summarise(records), "throughput").axes
    assert [line.get_xdata()[0] for line in axes.lines if line.get_label() == "_nodes"] == [16]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["2", "8", "32\n4 nodes"]


def test_every_format_is_written_and_labels_stay_text(tmp_path, recwarn):
    label = r"$\nope <a> $2 & 学習"  # This would fail if it were read as a formula.
    records = [make_record(environment={"device_model": name}) for name in (label, "x" * 3000)]
    figure = draw(summarise(records), "throughput")
    starts = {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}
    paths = (tmp_path / f"figure.{format}" for format in starts)
    save_chart(get_chart(summarise(records), "throughput"), *paths)
    for format, start in starts.items():
        assert (tmp_path / f"figure.{format}").read_bytes().startswith(start)
    texts = ElementTree.parse(tmp_path / "figure.svg").getroot().itertext()
    assert f"mirrored, {label}" in (text.rpartition(": ")[0] for text in texts)
    assert figure.get_figwidth() < 12
    assert figure.get_figheight() < 7
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_unknown_names_and_formats_are_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="Did you mean efficiency"):
        get_chart(summarise(WEAK), "eficiency")
    with pytest.raises(InputError, match="png, svg, pdf"):
        write_figures(summarise(WEAK), tmp_path, ["png", "tiff"])
    assert not list(tmp_path.iterdir())


def test_the_callers_matplotlib_settings_are_left_alone():
    with matplotlib.rc_context({"axes.grid": False}):
        draw(summarise(WEAK), "throughput")
        assert not matplotlib.rcParams["axes.grid"]
    assert matplotlib.pyplot.get_fignums() == []


def test_stale_figures_go_and_other_files_stay(tmp_path):
    results = save_records([make_record()], tmp_path / "results")
    stale = ("efficiency.png", "efficiency.notes.txt", "all-reduce.png")
    for name in ("throughput.png", *stale, "mine.png"):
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
    assert {path.name for path in tmp_path.glob("*.txt")} == {
        f"{name}.notes.txt" for name in ("throughput", "training-time", "cost")
    }


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="figures cannot be written"):
        write_figures(summarise(WEAK), tmp_path / "file" / "figures")


def test_one_size_is_drawn_as_named_bars_without_unset_options():
    recipes = ({}, {"lr_scaling": "linear"}, {"lr_scaling": "linear", "lr_warmup": "gradual:2"})
    records = [
        make_record(step, batch_size=100, epochs=4, **recipe)
        for step, recipe in zip((0.1, 0.2, 0.4), recipes, strict=True)
    ]
    (axes,) = draw(summarise(records), "throughput").axes
    names = [text.get_text() for text in axes.texts]
    assert dict(zip(names, (bar.get_width() for bar in axes.patches), strict=True)) == {
        "mirrored, lr-scaling none, lr-warmup none: 1,000": pytest.approx(1000),
        "mirrored, lr-scaling linear: 500": pytest.approx(500),
        "mirrored, lr-scaling linear, lr-warmup gradual:2: 250": pytest.approx(250),
    }


def test_lone_points_of_several_sizes_share_one_panel_of_bars():
    records = [make_record(0.1, batch_size=100), make_record(0.1, batch_size=200, devices=2)]
    (axes,) = draw(summarise(records), "throughput").axes
    names = [text.get_text() for text in axes.texts]
    assert dict(zip(names, (bar.get_width() for bar in axes.patches), strict=True)) == {
        "mirrored, batch 100 per device, 1 device: 1,000": pytest.approx(1000),
        "mirrored, batch 200 per device, 2 devices: 4,000": pytest.approx(4000),
    }


def test_the_notes_say_each_thing_once_and_only_where_it_applies():
    summary = summarise(WEAK, pricing=Pricing.of(instance="aws:p3.8xlarge"))
    cost, throughput = (notes(summary, name) for name in ("cost", "throughput"))
    assert cost.count("Projected values are not measured") == 1
    assert "does not match the hardware" in cost
    assert "does not match the hardware" not in throughput


def test_a_saved_figure_has_no_caption_and_its_notes_lie_beside_it(tmp_path):
    summary = summarise(WEAK, pricing=Pricing.of(instance="aws:p3.8xlarge"))
    save_chart(get_chart(summary, "cost"), tmp_path / "cost.svg")
    drawn = " ".join(ElementTree.parse(tmp_path / "cost.svg").getroot().itertext())
    beside = (tmp_path / "cost.notes.txt").read_text()
    assert beside.startswith("Cost on aws:p3.8xlarge")
    assert re.search(r"p3\.8xlarge is \$12\.24 per VM-hour \(.+\)", beside)
    assert "Cost on aws:p3.8xlarge" in drawn
    for note in ("per VM-hour", "not measured", "does not match", "--repeats"):
        assert note in beside
        assert note not in drawn


def test_a_name_keeps_its_colour_from_panel_to_panel():
    records = make_matrix(["mirrored", "horovod"], repeats=1)
    records += make_matrix(["mirrored"], modes=["weak"], repeats=1, batch_size=64)
    colours = {}
    for panel in get_chart(summarise(records), "throughput").panels:
        lines = [key for key in panel.keys if "scaling" in key.label]
        assert len({key.colour for key in lines}) == len(lines) > 1
        assert all(colours.setdefault(key.label, key.colour) == key.colour for key in lines)
