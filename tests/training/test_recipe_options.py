"""How recipes are spelled, refused and laid out in a matrix."""

import pytest

from tests.machines import plan
from tfdist.spec.run_spec import RunSpec, make_spec
from tfdist.study.study import Study
from tfdist.study.workload_checks import check_job
from tfdist.util.errors import InfeasibleError, InputError


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("target_accuracy", [0.937, "0.937", 93.7, "93.7%", " 93.7 % "], 0.937),
        ("target_accuracy", [1, "100", "100%"], 1.0),
        ("target_accuracy", ["1%"], 0.01),
        ("lr_warmup", ["gradual", "Gradual: 5.0", 5, "5"], "gradual:5"),
        ("lr_warmup", ["None", 0], "none"),
        ("lr_warmup", ["gradual_epoch:10"], "gradual-epoch:10"),
        ("lr_decay", ["step", "30/60/80", "30 60 80", "STEP: 80 / 30 / 60"], "step:30/60/80"),
        ("lr_decay", ["polynomial", "polynomial:2.0"], "polynomial:2"),
    ],
)
def test_spellings(name, spellings, value):
    specs = {make_spec({name: spelling, "epochs": 1}) for spelling in spellings}
    assert [getattr(spec, name) for spec in specs] == [value]
    assert {RunSpec.model_validate_json(spec.model_dump_json()) for spec in specs} == specs


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"target_accuracy": 94}, "--target-accuracy needs validation.*\nGive --epochs"),
        ({"lr_decay": "plateau"}, "--lr-decay plateau needs validation"),
        *[({"target_accuracy": x}, "such as 0.94") for x in (0, -3, 101, "nan", "inf", "high")],
        ({"lr_decay": 60}, "without commas, as step:30/60/80"),
        ({"lr_decay": "step:1.5"}, "whole epochs"),
        ({"lr_decay": "cosine:3"}, "cosine takes no number"),
        ({"lr_decay": "exponential:1.1"}, "below 1"),
        ({"lr_decay": "linear"}, "one of none, step, exponential"),
        ({"lr_warmup": "gradual:five"}, "look like gradual:5"),
        ({"lr_warmup": "gradual:nan"}, "above 0"),
        ({"lr_warmup": "stepping:2/3"}, "at most 1 number"),
        ({"lr_recipe": "gradual:5"}, "start with naive, linear or sqrt"),
        ({"lr_recipe": "linear+slow"}, "one of none, stepping"),
        ({"lr_recipe": "linear", "lr_warmup": "5"}, "--lr-recipe and --lr-warmup were both"),
        ({"save_model": "model.h5"}, "ends in .keras"),
    ],
)
def test_refusals(values, message):
    with pytest.raises(InputError, match=message):
        make_spec(values)


def test_five_recipes_are_one_axis():
    recipes = ["naive", "linear", "linear+stepping:5", "linear+gradual:5", "linear + gradual:10"]
    specs = Study({"lr_recipe": recipes, "base_batch_size": [128]}).expand(pytest.fail)
    assert [(spec.lr_scaling, spec.lr_warmup, spec.base_batch_size) for spec in specs] == [
        ("none", "none", 256),
        ("linear", "none", 128),
        ("linear", "stepping:5", 128),
        ("linear", "gradual:5", 128),
        ("linear", "gradual:10", 128),
    ]
    assert specs[3] == RunSpec(lr_scaling="linear", lr_warmup="gradual:5", base_batch_size=128)


@pytest.mark.parametrize(
    "axes",
    [
        {"optimizer": ["sgd", "lars"], "lars_trust": [0.001, 0.02]},
        {"optimizer": ["sgd", "adam"], "nesterov": [False, True]},
        {"weight_decay": [0, 1e-4], "weight_decay_on": ["all", "kernels"]},
        {"model": ["convnet", "resnet20"], "zero_gamma": [False, True]},
    ],
)
def test_an_option_that_does_nothing_makes_no_duplicate(axes):
    assert len(Study(axes).expand()) == 3


@pytest.mark.parametrize(("parts", "fix"), [(5, "--accumulate 4 or 6,"), (48, "--accumulate 24,")])
def test_micro_batches_must_divide_the_batch_of_a_device(parts, fix):
    (run,) = plan(global_batch_size=48, devices=2, accumulate=8)
    check_job(run.job)
    job = run.job.model_copy(update={"spec": run.spec.model_copy(update={"accumulate": parts})})
    with pytest.raises(
        InfeasibleError, match=f"24 per device does not split into {parts}.*\n.*{fix}"
    ):
        check_job(job)
