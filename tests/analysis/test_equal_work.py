"""Every ranker agrees on what equal work is, and asks for no more than its own extras."""

from functools import partial

import pytest

from tests.records import make_repeats
from tfdist.analysis.compare import compare_points
from tfdist.analysis.equal_work import learning_key
from tfdist.analysis.prediction.evidence import gather_evidence
from tfdist.analysis.recommend.accuracy_evidence import FullRuns, full_runs_by_key
from tfdist.analysis.recommend.choice import Goal, recommend
from tfdist.analysis.recommend.price_matching import offers_of
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.analysis.summary import summarise
from tfdist.report.figures.scaling_figures import training_time_chart
from tfdist.report.findings import findings
from tfdist.spec.run_spec import OPTIONS
from tfdist.util.errors import InputError

FINGERPRINT = "dddddddd+cccccccc"


def runs(step=0.1, **changes):
    options = {"epochs": 2, "batch_size": 100, "data": {"fingerprint": FINGERPRINT}}
    options |= {"devices": 2} | changes
    curve = [0.8] * options["epochs"] if options["epochs"] else None
    return make_repeats([step * 0.999, step, step * 1.001], curve=curve, **options)


def rivals(change):
    return summarise(runs() + runs(0.2, **{"strategy": "horovod"} | change))


def accuracy(change):
    return any("too close to call" in text for text in findings(rivals(change))["Accuracy"])


def time_to_target(change):
    records = runs() + runs(0.2, **{"strategy": "horovod"} | change)
    texts = findings(summarise(records, target_accuracy=0.5))["Answer"]
    return any(text.startswith("Wall time to 50%") and "of 2 set-ups" in text for text in texts)


def fastest_setup(change):
    return any("of 2 set-ups" in t for t in findings(rivals(change)).get("Fastest set-up", []))


def time_figure(change):
    return len(training_time_chart(rivals(change)).panels) == 1


def recommendation(change):
    offers = offers_of(price_per_gpu_hour=["1"])
    try:
        recommend(rivals(change).points, TrainingLength(epochs=2), offers, Goal(), devices=())
    except InputError as error:
        if "unequal work" in error.cause or "several models" in error.cause:
            return False
        raise
    return True


def borrowed_accuracy(change):
    points = {point.strategy: point for point in rivals(change).points}
    full_run = points.pop("mirrored")
    (other,) = points.values()
    runs = full_runs_by_key([full_run]).get(learning_key(other), FullRuns())
    return "No full run checks" not in (runs.batch_warning(other, 100) or "")


def strategies(change):
    return all(point.comparison for point in rivals(change).points)


def prediction(change):
    points = summarise(runs() + runs(0.2, devices=4, **change)).points
    return all(len(evidence.observations) == 2 for evidence in gather_evidence(points))


FINDINGS = {accuracy, time_to_target, fastest_setup, time_figure}
ANY_METHOD = {*FINDINGS, recommendation}
RANKERS = {*ANY_METHOD, borrowed_accuracy, strategies, prediction}

# Each row gives a change, and the rankers that still set the two points against each other.
OTHER_WORK = {
    "model": {"model": "vgg16"},
    "loss": {"loss": "hinge"},
    "dataset": {"dataset": "mnist"},
    "script": {"script": "train.py", "code_dir": "/code", "dataset": "synthetic"},
    "trainer": {"trainer": "fit"},
    "image_size": {"image_size": 64},
    "input_shape": {"input_shape": (8, 8, 3)},
    "classes": {"classes": 7},
    "dataset_size": {"dataset_size": 600, "data": {"fingerprint": FINGERPRINT, "train_size": 600}},
    "edited data": {"data": {"fingerprint": "eeeeeeee+cccccccc"}},
    "edited code": {"data": {"fingerprint": "dddddddd+eeeeeeee"}},
    "no user code": {"data": {"fingerprint": "dddddddd"}},
}
LEARNING_AND_SPEED = {
    "augment": "crop-flip",
    "cutout": 8,
    "optimizer": "adam",
    "accumulate": 2,
    "precision": "bf16",
    "deterministic": True,
}
LEARNING = {
    "learning_rate": 0.5,
    "lr_scaling": "linear",
    "base_batch_size": 64,
    "lr_warmup": "gradual:1",
    "lr_recipe": "linear",
    "lr_decay": "cosine",
    "momentum": 0.5,
    "nesterov": True,
    "lars_trust": 0.5,
    "weight_decay": 0.1,
    "weight_decay_on": "kernels",
    "zero_gamma": True,
    "label_smoothing": 0.1,
    "bn_momentum": 0.5,
    "seed": 1,
    "stop_at_target": True,
}
SPEED = {"device_type": "gpu", "threads": 2, "inter_op_threads": 1, "xla": "on", "kernels": "stock"}
METHOD = {
    "strategy": "multiworker",
    "num_packs": 2,
    "bytes_per_pack": 1024,
    "workers_per_node": 2,
    "fusion_threshold_mb": 1,
    "cycle_time_ms": 1,
    "bucket_mb": 1,
    "parameter_servers": 2,
    "separate_servers": True,
    "torch_compile": True,
}


def rows(values, rankers):
    return {name: ({name: value}, rankers) for name, value in values.items()}


EXPECTED = {
    **{name: (change, set()) for name, change in OTHER_WORK.items()},
    **rows(LEARNING_AND_SPEED, ANY_METHOD),
    **rows(LEARNING | SPEED, {*ANY_METHOD, borrowed_accuracy}),
    **rows(METHOD, RANKERS - {prediction}),
    **rows({"compression": "fp16"}, {*ANY_METHOD, strategies}),
    **rows({"augment_copies": 2}, FINDINGS - {fastest_setup}),
    **rows({"batch_size": 50, "warmup_steps": 1}, RANKERS - {strategies}),
    "global_batch_size": ({"batch_size": None, "global_batch_size": 50}, RANKERS - {strategies}),
    "epochs": ({"epochs": 3}, {time_to_target, recommendation, borrowed_accuracy, prediction}),
    "steps": ({"epochs": None, "steps": 30}, {recommendation, borrowed_accuracy, prediction}),
    **{
        name: ({"epochs": None, name: 3}, {recommendation, borrowed_accuracy, prediction})
        for name in ("seconds", "warmup_seconds")
    },
    "target_accuracy": ({"target_accuracy": 0.5}, RANKERS),
    "nothing": ({}, RANKERS),
}


# These are changes to a script, whose hash is left alone so that the option itself must tell.
OF_A_SCRIPT = {
    "script": ({"script": "other.py"}, set()),
    "script_args": ({"script_args": "--width 2"}, set()),
    "overrides": ({"overrides": "optimizer"}, ANY_METHOD),
    "nothing": ({}, RANKERS),
}


def test_every_setting_has_an_expectation():
    settings = {name for name, one in OPTIONS.items() if one.role == "setting"}
    assert settings <= EXPECTED.keys() | OF_A_SCRIPT.keys()


@pytest.mark.parametrize("name", OF_A_SCRIPT)
def test_the_rankers_that_compare_across_a_change_to_a_script(name, monkeypatch):
    monkeypatch.setattr(f"{__name__}.runs", partial(runs, **OTHER_WORK["script"]))
    change, expected = OF_A_SCRIPT[name]
    assert {ranker for ranker in RANKERS if ranker(change)} == expected


@pytest.mark.parametrize("name", EXPECTED)
def test_the_rankers_that_compare_across_a_change(name):
    change, expected = EXPECTED[name]
    assert {ranker for ranker in RANKERS if ranker(change)} == expected


@pytest.mark.parametrize(
    ("fingerprint", "word"), [("eeeeeeee+cccccccc", "data"), ("dddddddd+eeeeeeee", "code")]
)
def test_an_edited_model_is_ranked_apart_and_named(fingerprint, word):
    edited = {"data": {"fingerprint": fingerprint}}
    records = runs(1) + runs(1.5, devices=4) + runs(**edited) + runs(0.15, devices=4, **edited)
    found = findings(summarise(records))
    for topic in ("Fastest set-up", "Cheapest set-up"):
        before, after = found[topic]
        assert before.startswith(f"For 2 epochs, {word} {word[0] * 8}")
        assert after.startswith(f"For 2 epochs, {word} eeeeeeee")
        assert all("of 2 set-ups" in text for text in (before, after))


@pytest.mark.parametrize("name", OTHER_WORK)
def test_compare_refuses_or_names_other_work(name):
    sides = (summarise(records).points for records in (runs(), runs(**OTHER_WORK[name])))
    named = [[one.name for one in pair.differences] for pair in compare_points(*sides).pairs]
    assert named == ([] if name in OPTIONS else [["data" if "data" in name else "code"]])
