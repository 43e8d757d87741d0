import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfdist.spec.run_spec import make_spec
from tfdist.study.study import Study, split_values
from tfdist.util.errors import InputError


def batches(study):
    return [(spec.batch_size, spec.global_batch_size) for spec in study.expand()]


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ({"mode": ["strong", "weak"], "batch_size": [256]}, [(None, 256), (256, None)]),
        ({"mode": ["strong", "weak"], "global_batch_size": [256]}, [(None, 256), (256, None)]),
        ({"batch_size": [8], "global_batch_size": [64]}, [(None, 64), (8, None)]),
        ({"global_batch_size": [64, 32]}, [(None, 64), (None, 32)]),
        ({"mode": ["Strong"]}, [(None, 128)]),
        ({}, [(128, None)]),
    ],
)
def test_batch_flags_govern_their_modes(axes, expected):
    assert batches(Study(axes)) == expected


distinct = st.lists(st.integers(1, 64), min_size=1, max_size=3, unique=True)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(["devices", "seed", "steps", "threads"]), distinct))
def test_a_matrix_is_the_product_of_its_axes(axes):
    specs = Study(axes).expand()
    assert len(set(specs)) == len(specs) == math.prod(map(len, axes.values()))
    for name, values in axes.items():
        assert {getattr(spec, name) for spec in specs} == set(values)


def test_an_option_multiplies_only_the_strategies_that_obey_it():
    study = Study({"strategy": ["mirrored:nccl", "horovod"], "num_packs": [2, 4]})
    found = {(spec.strategy, spec.num_packs) for spec in study.expand()}
    assert found == {("mirrored:nccl", 2), ("mirrored:nccl", 4), ("horovod", None)}


def test_an_option_that_nothing_obeys_is_pointed_out():
    warnings = []
    Study({"strategy": ["mirrored"], "compression": ["fp16"], "seed": [1]}).expand(warnings.append)
    assert warnings == ["--compression is ignored: it does not apply to the chosen strategy."]


def test_flags_displace_other_ways_of_saying_the_same():
    study = Study({"epochs": [9], "nodes": [2], "batch_size": [256], "mode": ["strong", "weak"]})
    changed = study.overridden({"steps": [3], "devices": [1], "global_batch_size": [8]})
    assert batches(changed) == [(None, 8), (8, None)]
    assert {(s.steps, s.epochs, s.devices, s.nodes) for s in changed.expand()} == {
        (3, None, 1, None)
    }
    assert batches(Study({"batch_size": [4]}).overridden({"global_batch_size": [8]})) == [(None, 8)]
    both = Study({"batch_size": [4], "global_batch_size": [64]})
    assert batches(both.overridden({"batch_size": [2]})) == [(None, 64), (2, None)]


def test_repeats_default_by_the_kind_of_run():
    assert [make_spec({key: 2}).default_repeats for key in ("steps", "epochs")] == [3, 1]


def test_comma_lists_leave_paths_and_shapes_whole():
    assert split_values("devices", "1, 2,4,") == ["1", "2", "4"]
    assert split_values("data_dir", "a,b") == ["a,b"]
    assert split_values("input_shape", "8,8,3") == ["8,8,3"]
    assert split_values("input_shape", "8x8x3,4x4x1") == ["8x8x3", "4x4x1"]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"devices": ["two"]}, "--devices cannot be 'two': it should be a valid integer"),
        ({"devices": [0]}, "--devices cannot be 0"),
        ({"devices": [True]}, "--devices cannot be true or false"),
        ({"devices": []}, "--devices has no values"),
        ({"learning_rate": ["nan"]}, "--learning-rate cannot be 'nan'"),
        ({"batch_size": [0], "mode": ["strong"]}, "--batch-size cannot be 0"),
        ({"input_shape": ["8,8"]}, "height, width and channels"),
        ({"precision": ["fp8"]}, "'fp32', 'fp16' or 'bf16'"),
        ({"model": ["resnet5"]}, "Did you mean resnet5"),
        ({"mode": ["week"]}, "Did you mean weak"),
        ({"steps": [1], "epochs": [1]}, "--steps and --epochs were both given"),
        ({"seed": range(10**3), "steps": range(10**3)}, "3,000,000 runs, and the limit is 20,000"),
    ],
)
def test_bad_values_name_their_flag(axes, message):
    with pytest.raises(InputError, match=message):
        Study(axes).expand()


def test_a_flag_replaces_only_its_half_of_a_recipe():
    study = Study({"lr_recipe": ["linear+gradual:5", "sqrt+gradual:5"]})

    def recipes(**flags):
        return [(s.lr_scaling, s.lr_warmup) for s in study.overridden(flags).expand()]

    assert recipes(lr_warmup=["stepping:2"]) == [("linear", "stepping:2"), ("sqrt", "stepping:2")]
    assert recipes(lr_scaling=["none"]) == [("none", "gradual:5")]


def test_a_schedule_that_outlasts_the_run_gets_a_warning():
    said = []
    Study({"lr_warmup": ["gradual:5"], "lr_decay": ["step:30"], "epochs": [3, 20, 90]}).expand(
        said.append
    )
    assert [text.split()[0] for text in said] == ["--lr-warmup", "--lr-decay"]


@pytest.mark.parametrize(
    "options", [{}, {"epochs": 2, "nesterov": True}, {"allreduce_bytes": 4096}]
)
def test_a_spec_is_made_again_from_its_own_values(options):
    spec = make_spec(options)
    assert make_spec(spec.model_dump()) == spec
