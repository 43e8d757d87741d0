import csv
import functools
import json
import sys
from functools import partial
from pkgutil import resolve_name
from unittest import mock

import keras
import pytest
from keras import layers

from tests.commands import tfdist
from tfdist.models.dissect import dissect, layer_facts
from tfdist.report.documents.inspect_document import anatomy_document
from tfdist.report.export import export
from tfdist.spec.models import MODELS
from tfdist.study.inspection import anatomy_of, choose_subject, with_data
from tfdist.util.errors import InputError


@functools.cache
def anatomy(name, **flags):
    subject = choose_subject(name, **flags)
    if name not in MODELS or name == "convnet":
        return dissect(subject)
    # Tracing a deep model takes seconds, and these tests read only its layers.
    with mock.patch(
        "tfdist.models.dissect.model_footprint", return_value=anatomy("convnet").footprint
    ):
        return dissect(subject)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "key", "expected"),
    [
        ("convnet", "trainable_parameters", 809_146),
        ("resnet20", "trainable_parameters", 269_722),
        ("resnet20", "parameters", 269_722 + 2 * (7 * 16 + 6 * 32 + 6 * 64)),
        ("resnet32", "trainable_parameters", 464_154),
        ("resnet44", "trainable_parameters", 658_586),
        ("resnet56", "trainable_parameters", 853_018),
        slow("resnet110", "trainable_parameters", 1_727_962),
        ("vgg16", "parameters", 138_357_544),
        ("vgg16", "macs", 15_470_264_320),
        ("vgg19", "parameters_without_biases", 143_652_544),
        ("alexnet", "parameters", 60_965_224),
        ("alexnet", "macs", 724_406_816),
        ("googlenet", "parameters", 6_998_552),
        slow("inception_v3", "parameters", 23_851_784),
        ("conv_stack", "receptive_field", 13),
        ("inception_naive", "output_shape", (32, 32, 672)),
        ("inception_naive", "macs", 1_115_684_864),
        ("inception_reduced", "output_shape", (32, 32, 480)),
        ("inception_reduced", "macs", 397_410_304),
    ],
)
def test_known_totals(name, key, expected):
    assert anatomy(name).totals()[key] == expected


@pytest.mark.parametrize(
    ("name", "layer", "field"), [("vgg16", "block5_pool", 212), ("alexnet", "pool5", 195)]
)
def test_known_receptive_fields(name, layer, field):
    assert {one.name: one.receptive_field for one in anatomy(name).layers}[layer] == field


def test_dilation_groups_and_branches_by_hand():
    images = keras.Input((20, 20, 4))
    x = layers.Conv2D(6, (1, 3), 2, "same", groups=2)(images)
    x = layers.Add()([x, layers.Conv2D(6, 3, padding="same", dilation_rate=2, use_bias=False)(x)])
    facts = layer_facts(keras.Model(images, layers.GlobalAveragePooling2D()(x)))
    assert [one.receptive_field for one in facts] == [3, 11, 11, 29]
    assert [one.macs for one in facts] == [100 * 6 * 3 * 2, 100 * 6 * 9 * 6, 0, 0]
    assert [(one.parameters, one.parameters_without_biases) for one in facts[:2]] == [
        (42, 36),
        (324, 324),
    ]


@pytest.mark.parametrize("name", ["vgg16", "alexnet"])
def test_the_minimum_size_is_the_real_one(name):
    smallest = MODELS[name].min_size
    subject = choose_subject(name, f"{smallest},{smallest},1")
    assert dissect(subject).totals()["output_shape"] == (1000,)
    with pytest.raises(InputError, match=f"at least {smallest} pixels"):
        choose_subject(name, f"224,{smallest - 1},3")
    try:
        sides = [
            min(one.output_shape)
            for one in dissect(
                subject.model_copy(update={"input_shape": (smallest - 1,) * 3})
            ).layers
        ]
    except ValueError:
        sides = [0]
    assert min(sides) == 0


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("vgg-16", {}, "Did you mean vgg16"),
        ("inception-naive", {"filters": "1,2"}, "takes 3 whole numbers"),
        ("conv_stack", {"kernel_sizes": "3,0"}, "from 1 to"),
        ("resnet20", {"filters": "1,2,3"}, "does not apply"),
        ("resnet20", {"input_shape": "32,32"}, "height, width and channels"),
        ("mine:build", {"input_shape": "8,0"}, "shape of one example"),
        ("mine:build", {"filters": "1"}, "does not apply"),
        ("absent.py:build", {}, "no file .*absent.py"),
        ("saved.h5", {}, "end in .keras"),
    ],
)
def test_bad_input(name, flags, message):
    with pytest.raises(InputError, match=message):
        choose_subject(name, **flags)


def test_memory_and_formats():
    stack = anatomy("conv_stack", input_shape="10,10,2", kernel_sizes="3,1")
    parameters = 9 * 4 + 2 + 4 + 2
    document = partial(anatomy_document, stack, 8, "cpu", xla=False)
    whole = json.loads(export(document(), "json"))
    assert whole["gradient_bytes"] == 4 * parameters
    assert whole["training_flops"] == 2 * (2 * 3600 + 3 * 400)  # The image needs no gradient.
    assert whole["training_memory_bytes"] == sum(whole["training_memory_parts"].values())
    rows = list(csv.DictReader(export(document(), "csv").splitlines()))
    assert [(row["name"], row["macs"]) for row in rows] == [
        ("conv1", "3600"),
        ("conv2", "400"),
        ("Total", "4000"),
    ]
    assert "sends 176 B of gradients" in export(document(), "table")


MINE = """
import keras
import numpy as np
from keras import layers


class OnArrays(layers.Layer):
    def call(self, x):
        return keras.ops.convert_to_tensor(np.sort(x.numpy()))

    def compute_output_shape(self, shape):
        return shape


def untraceable():
    return keras.Sequential([keras.Input((6,)), OnArrays(), layers.Dense(4)])


def nested(input_shape, classes):
    inner = keras.Sequential([layers.SeparableConv2D(4, 3), layers.Conv2DTranspose(2, 2, 2)])
    pooled = layers.GlobalAveragePooling2D()
    return keras.Sequential([keras.Input(input_shape), inner, pooled, layers.Dense(classes)])


def two_inputs():
    words, age = keras.Input((6,), dtype="int32", name="words"), keras.Input((4,), name="age")
    x = layers.Embedding(50, 4)(words)
    x = layers.MultiHeadAttention(2, 3)(x, x)
    x = layers.LSTM(4)(layers.TimeDistributed(layers.Dense(5))(x))
    shared = layers.Dense(2, trainable=False)
    return keras.Model({"words": words, "age": age}, shared(x) + shared(age))


class Scaled(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.scale = layers.Dense(3), self.add_weight((7,))

    def call(self, x):
        return self.dense(x * self.scale)


def load():
    split = np.ones((4, 7), "float32"), np.arange(4) % 3
    return split, split


def any_length():
    return keras.Sequential([keras.Input((None, 2)), layers.Conv1D(3, 4)])
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Counts a model of mine.py, in this process."""
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "cache"))
    for name in ("path", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for module in ("tfdist.study.inspection", "tfdist.data.prepare"):
        monkeypatch.setattr(
            f"{module}.call_in_subprocess", lambda name, text, **_: resolve_name(name)(text)
        )

    def count(name, dataset=None, **flags):
        return anatomy_of(
            with_data(choose_subject(name, **flags), {"dataset": dataset}, lambda _: None)
        )

    yield count
    sys.modules.pop("mine", None)


def test_a_nested_model_of_the_users_by_hand(own):
    found = own("mine.py:nested", classes="5")
    assert found.title == "mine:nested on one example of 32×32×3"
    assert [one.parameters for one in found.layers] == [27 + 12 + 4, 32 + 2, 0, 15]
    assert [one.macs for one in found.layers] == [900 * (27 + 12), 900 * 32, 0, 10]
    assert found.layers[1].output_shape == (60, 60, 2)


def test_sequences_and_a_shared_layer_by_hand(own):
    found = own("mine:two_inputs")
    totals, model = found.totals(), sys.modules["mine"].two_inputs()
    assert totals["parameters"] == model.count_params()
    assert totals["trainable_parameters"] == model.count_params() - 10
    projections, per_step, recurrent, shared = 4 * 6 * 24, 6 * 20, 6 * (5 + 4) * 16, 2 * 8
    assert totals["macs"] == projections + per_step + recurrent + shared
    whole = json.loads(export(anatomy_document(found, 8, "cpu", xla=False), "json"))
    assert whole["training_memory_parts"]["images"] == 4 * 8 * (6 + 4)


def test_a_subclass_keeps_the_weights_that_no_layer_holds(own):
    found = own("mine:Scaled", input_shape="7")
    assert [(one.parameters, one.macs) for one in found.layers] == [(7, 0), (24, 21)]
    assert "other weights" in export(anatomy_document(found, 8, "cpu", xla=False), "table")
    assert own("mine:Scaled", dataset="mine:load").totals() == found.totals()
    with pytest.raises(InputError, match="Give --input-shape"):
        own("mine:Scaled")


def test_a_saved_model_of_any_length_needs_one(own, tmp_path):
    assert own("mine:any_length", input_shape="10,2").totals()["macs"] == 7 * 24
    sys.modules["mine"].any_length().save(tmp_path / "saved.keras")
    assert own("saved.keras", input_shape="5,2").totals()["macs"] == 2 * 24
    with pytest.raises(InputError, match="depend on their size"):
        own("saved.keras")
    with pytest.raises(InputError, match="Leave out --classes"):
        own("saved.keras", classes="3")


@pytest.mark.slow
def test_the_command_prints_only_its_result():
    done = tfdist("inspect resnet20 --input-shape 16,16,1 --classes 100 --format json")
    whole = json.loads(done.stdout)
    assert whole["trainable_parameters"] == 269_722 - 2 * 9 * 16 + 90 * 65
    assert whole["macs"] == sum(layer["macs"] for layer in whole["layers"])
    assert whole["parameters"] > whole["trainable_parameters"]
    assert done.stderr == ""


def test_a_model_that_cannot_be_traced_is_counted_by_its_layers(own):
    step = own("mine:untraceable").footprint
    assert (step.traced, step.flops) == (False, 6 * 24)
    assert step.memory(10, xla=False)["activations"] == 10 * 4 * (6 + 4 + 2 * 6)
