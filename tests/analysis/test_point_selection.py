"""Choosing among results by strategy, mode, model, any other option, or the series' name."""

import json

import pytest

import tfdist
from tests.diagnosed import command
from tests.records import make_matrix, make_record, make_script_record, save_records
from tfdist.analysis.point_selection import Selection
from tfdist.analysis.summary import summarise
from tfdist.util.errors import InputError

PRICE = ("--price-per-gpu-hour", 1)


def chosen(records, **choices):
    return summarise(records, selection=Selection.of(**choices)).points


def speeds(records, **choices):
    return sorted(round(point.images_per_second.value) for point in chosen(records, **choices))


def numbered(*changes):
    """The nth of these runs trains 1,000 n images a second."""
    return [
        make_record(0.2 / number, devices=2, batch_size=100, **change)
        for number, change in enumerate(changes, start=1)
    ]


def as_json(*words):
    return json.loads(command(*words, "--format", "json").stdout)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    records = make_matrix(["mirrored", "horovod"], devices=(1, 2, 4), repeats=1)
    return save_records(records, tmp_path_factory.mktemp("results"))


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("mirrored:nccl", [1000]),
        ("mirrored", [1000, 2000]),
        ("MirroredStrategy", [1000, 2000]),
        ("horovod", [3000]),  # A run had just this name, so it does not stand for its family.
        ("auto", [5000]),
        ("multiworker", [5000]),  # This is what auto ran.
        ("MultiWorkerMirroredStrategy", [5000]),
        ("horovod:gloo, mirrored:nccl", [1000, 4000]),
        (["horovod:gloo", "auto"], [4000, 5000]),
    ],
)
def test_a_strategy_by_its_name_family_or_class_or_by_what_auto_ran(strategy, expected):
    names = ("mirrored:nccl", "mirrored:hierarchical", "horovod", "horovod:gloo")
    auto = {"strategy": "auto", "effective": {"strategy": "multiworker"}}
    records = numbered(*({"strategy": name} for name in names), auto)
    assert speeds(records, strategy=strategy) == expected


@pytest.mark.parametrize(("mode", "speedup"), [("strong", 1.25), ("weak", 1.6)])
def test_a_mode_keeps_the_one_device_run_that_both_modes_share(mode, speedup):
    records = [
        make_record(0.1, batch_size=100),
        make_record(0.125, batch_size=100, devices=2),
        make_record(0.08, global_batch_size=100, devices=2),
    ]
    points = chosen(records, mode=mode)
    assert [(point.mode, point.devices) for point in points] == [(mode, 1), (mode, 2)]
    assert points[1].speedup.value == pytest.approx(speedup)


def test_leaving_out_one_device_does_not_move_the_baseline():
    records = [make_record(step, devices=n) for n, step in {1: 0.1, 2: 0.125, 4: 0.2}.items()]
    points = chosen(records, where="devices=2,4")
    assert [(point.devices, point.baseline_devices) for point in points] == [(2, 1), (4, 1)]
    assert [point.speedup.value for point in points] == pytest.approx([1.6, 2])


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("precision=fp16", [2000]),
        ("precision=fp32", [1000, 3000, 4000]),  # None of these runs was given it.
        ("precision=FP16,bf16", [2000]),
        ("nesterov=true", [3000]),
        ("nesterov=on", [3000]),
        ("nesterov=no", [1000, 2000, 4000]),
        ({"nesterov": True}, [3000]),
        ("learning-rate=5e-1", [2000, 3000]),
        ("--learning-rate=0.50", [2000, 3000]),
        ({"learning_rate": [0.5, 7]}, [2000, 3000]),
        (["learning_rate=0.5", "precision=fp32"], [3000]),
        ("input-shape=8x8x3", [4000]),
        ("input-shape=8,8,3", [4000]),
        ({"input_shape": (8, 8, 3)}, [4000]),
        ("global-batch-size=200", [1000, 2000, 3000, 4000]),  # This follows from the batch.
    ],
)
def test_any_option_in_any_spelling_of_its_value(where, expected):
    records = numbered(
        {},
        {"precision": "fp16", "learning_rate": 0.5},
        {"nesterov": True, "learning_rate": 0.5},
        {"dataset": "synthetic", "input_shape": (8, 8, 3)},
    )
    assert speeds(records, where=where) == expected


def test_models_scripts_and_series_by_name_and_what_is_left_is_renamed():
    records = [*numbered({}, {"model": "vgg16"}), make_script_record(0.1, script="a.py")]
    assert speeds(records, model="ResNet-50") == [1000]
    assert speeds(records, model="resnet50,vgg16") == [1000, 2000]
    assert speeds(records, script="src/a.py") == [640]
    (point,) = chosen(records, series="VGG")
    assert (point.model, point.series) == ("vgg16", "mirrored, weak")


def test_outside_tables_are_chosen_by_their_columns(results, tmp_path):
    (table := tmp_path / "paper.csv").write_text(
        "series,model,strategy,devices,images_per_second\n"
        "theirs,ResNet-50,horovod,1,100\ntheirs,ResNet-50,horovod,2,150\n"
        "others,VGG-16,mirrored,1,50\n"
    )

    def outside(**choices):
        points = tfdist.Report(results, table, **choices).points
        return points[points.outside].images_per_second.tolist()

    assert outside(model="resnet50") == outside(strategy="horovod") == [100, 150]
    assert outside(series="others") == [50]
    assert outside(where="devices=2") == [150]
    assert outside(where="nesterov=off") == []  # A table does not say, so it does not match.


@pytest.mark.parametrize(
    ("choices", "cause", "fix"),
    [
        ({"strategy": "multiworker"}, "nothing matches --strategy 'multiworker'", "horovod"),
        ({"mode": "strng"}, "nothing matches --mode 'strng'", "The results hold weak."),
        ({"series": "absent"}, "nothing matches --series 'absent'", "mirrored, weak"),
        (
            {"strategy": "mirrored", "where": "precision=fp16"},
            "nothing matches --where precision='fp16'",
            "the other choices leave hold fp32.",
        ),
        ({"where": "precison=fp16"}, "precison", "precision"),
        ({"where": "precision"}, "--where cannot be 'precision'", "precision=fp16"),
        ({"where": "precision="}, "--where cannot be", "precision=fp16"),
        ({"model": "vgg16", "script": "a.py"}, "both given", "Leave one out"),
    ],
)
def test_a_bad_choice_is_refused_with_what_would_do(choices, cause, fix):
    with pytest.raises(InputError, match=cause) as raised:
        chosen(numbered({}, {"strategy": "horovod", "precision": "fp16"}), **choices)
    assert fix in raised.value.fix


def test_report_predict_and_recommend_take_the_same_flags(results):
    flags = (results, "--strategy", "horovod", "--mode", "weak", "--where", "precision=fp32")
    for rows in (
        as_json("report", *flags)["points"],
        as_json("predict", *flags, "--devices", 8)["predictions"],
        as_json("recommend", *flags, *PRICE, "--epochs", 2, "--measured-only")["options"],
    ):
        assert {(row["strategy"], row["mode"]) for row in rows} == {("horovod", "weak")}


def test_a_report_takes_the_flags_as_keywords(results):
    report = tfdist.Report(
        results, strategy=["horovod"], mode="strong", model="resnet50", where={"devices": [2, 4]}
    )
    rows = report.points[["strategy", "mode", "devices"]].to_numpy().tolist()
    assert rows == [["horovod", "strong", 2], ["horovod", "strong", 4]]
    assert report.answer.startswith("horovod on 4 devices leads")
    with pytest.raises(InputError, match="nothing matches --script"):
        tfdist.Report(results, script="train.py")


def test_a_prediction_refuses_to_forget_a_measured_size(results):
    with pytest.raises(InputError, match="leaves out some sizes"):
        as_json("predict", results, "--where", "devices=1,2", "--devices", 4)
