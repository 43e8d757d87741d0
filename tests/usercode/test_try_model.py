"""What planning makes of the user's models, losses and data."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax

from tests.machines import gpus
from tests.usercode.conftest import HEADER
from tfdist.util.errors import InputError

pytestmark = pytest.mark.slow

OWN = {"model": "mine:model", "dataset": "mine:data"}
X = "X = np.random.default_rng(0).standard_normal((20, 5))\n"


def source(layer="layers.Dense(3)", loss=None, labels="np.arange(20) % 3", more=""):
    return (
        f"{X}Y = {labels}\n"
        "def data(): return (X, Y), (X[:6], Y[:6])\n"
        "def model(input_shape):\n"
        f"    net = keras.Sequential([keras.Input(input_shape), {layer}])\n"
        f"    if {loss is not None}: net.compile(loss={loss})\n"
        f"    return net\n{more}\n"
    )


def first_batch(job):
    """The model, its outputs, the labels, the mean loss and the scores, as a worker finds them."""
    from tfdist.data.choose_feed import make_feed
    from tfdist.data.example_order import Shard
    from tfdist.models.build import model_for
    from tfdist.training.objective import make_objective

    feed, model = make_feed(job), model_for(job, 0)
    objective = make_objective(job, model)
    shard = Shard(global_batch_size=16, replicas=1, replica_ids=range(1))
    inputs, labels = feed.decode("train", next(iter(feed.training(shard, 0))))
    outputs = model(inputs)
    loss = float(np.mean(objective.losses(labels, outputs, training=True)))
    return inputs, outputs, labels, loss, objective.scores(labels, outputs)


@pytest.mark.parametrize(
    ("code", "loss"),
    [
        (source(), None),
        (source("layers.Dense(3, 'softmax')"), None),
        (source(), "sparse_categorical_crossentropy"),
        (source("layers.Dense(3, 'softmax')", "'sparse_categorical_crossentropy'"), None),
        (source("layers.Dense(3), layers.Softmax()", labels="np.eye(3)[np.arange(20) % 3]"), None),
    ],
)
def test_cross_entropy_minds_a_final_softmax(plan, code, loss):
    _, outputs, labels, found, (top1,) = first_batch(plan(code, loss=loss, **OWN).job)
    logs = np.log(outputs) if "oftmax" in code else log_softmax(outputs, axis=1)
    ids = np.argmax(labels, axis=1) if "eye" in code else np.array(labels)
    assert found == pytest.approx(-logs[range(16), ids].mean(), rel=1e-5)
    assert list(top1.numpy()) == list(logs.argmax(axis=1) == ids)


@pytest.mark.parametrize(
    ("layer", "loss"),
    [("", None), ("'sigmoid'", None), ("'sigmoid'", "'binary_crossentropy'")],
)
def test_one_unit_is_a_binary_classifier(plan, layer, loss):
    job = plan(source(f"layers.Dense(1, {layer})", loss, "np.arange(20) % 2"), **OWN).job
    _, outputs, labels, found, (right,) = first_batch(job)
    chance = np.ravel(outputs if layer else expit(outputs))
    of_label = np.where(labels, chance, 1 - chance)
    assert found == pytest.approx(-np.log(of_label).mean(), rel=1e-5)
    assert list(right.numpy()) == list(of_label > 0.5)


def test_a_sigmoid_is_applied_once_whatever_the_loss_was_told(plan):
    told = source(
        "layers.Dense(1, 'sigmoid')",
        "keras.losses.BinaryCrossentropy(from_logits=True)",
        "np.arange(20) % 2",
    )
    with pytest.warns(UserWarning, match="from_logits"):
        _, outputs, labels, _, (top1,) = first_batch(plan(told, **OWN).job)
    assert list(top1.numpy()) == list((np.ravel(outputs) > 0.5) == np.ravel(labels))

    wide = source(
        "layers.Dense(4, 'sigmoid'), layers.Reshape((2, 2))", labels="np.full((20, 2, 2), 0.25)"
    )
    _, outputs, _, found, _ = first_batch(plan(wide, loss="binary_crossentropy", **OWN).job)
    expected = -np.mean(0.25 * np.log(outputs) + 0.75 * np.log(1 - outputs))
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_loss_function_replaces_the_compiled_one(plan):
    more = "def quartic(y, out): return tf.reduce_mean((y - out) ** 4)"
    job = plan(source("layers.Dense(1)", "'mse'", more=more), loss="mine:quartic", **OWN).job
    _, outputs, labels, found, scores = first_batch(job)
    assert found == pytest.approx(np.mean((np.array(labels) - np.ravel(outputs)) ** 4), rel=1e-5)
    assert (scores, job.data.classes) == ([], 0)


def test_a_file_brings_its_losses_and_its_precision_and_gets_fitting_noise(plan, folder):
    import keras

    words, facts = keras.Input((4,)), keras.Input((2,))
    x = keras.layers.Flatten()(keras.layers.Embedding(9, 3)(words))
    x = keras.layers.Concatenate()([x, facts])
    heads = [keras.layers.Dense(2, name=name, dtype="mixed_bfloat16")(x) for name in "ab"]
    model = keras.Model([words, facts], heads)
    model.compile(loss={"a": "mse", "b": keras.losses.MeanAbsoluteError()}, loss_weights={"b": 3})
    model.save(folder / "two heads.keras")

    job = plan(model="two heads.keras").job
    inputs, outputs, labels, found, _ = first_batch(job)
    errors = [y.numpy() - out.numpy().astype(float) for y, out in zip(labels, outputs, strict=True)]
    assert found == pytest.approx(np.mean(errors[0] ** 2) + 3 * np.abs(errors[1]).mean(), rel=1e-5)
    assert set(np.ravel(inputs[0])) == set(range(9))
    assert keras.mixed_precision.global_policy().name == "mixed_bfloat16"
    with pytest.raises(InputError, match="was saved with mixed_bfloat16"):
        plan(model="two heads.keras", precision="fp16")


def test_datasets_and_arrays_of_the_same_examples_are_the_same_data(plan):
    more = """
def sliced(): return [tf.data.Dataset.from_tensor_slices(split) for split in data()]
def batched(): return [split.batch(2, drop_remainder=True).prefetch(1) for split in sliced()]
def named(data_dir): return dict(zip(("train", "test"), data()))
"""
    jobs = [
        plan(source(more=more), model="mine:model", dataset=f"mine:{name}", data_dir=where).job
        for name, where in (("data", None), ("sliced", None), ("batched", None), ("named", "."))
    ]
    assert len({job.data for job in jobs}) == 1
    assert (jobs[0].data.train_size, jobs[0].data.test_size, jobs[0].data.classes) == (20, 6, 3)


def test_a_built_in_model_gets_own_images_normalised(plan):
    code = "def data(): return np.arange(1280).astype('uint8').reshape(20, 8, 8), np.arange(20) % 3"
    job = plan(code, model="convnet", dataset="mine:data", augment="crop-flip").job
    images, outputs, *_ = first_batch(
        job.model_copy(update={"spec": plan(code, model="convnet", dataset="mine:data").spec})
    )
    assert (job.data.train_size, job.data.test_size, outputs.shape) == (18, 2, (16, 3))
    assert images.shape == first_batch(job)[0].shape == (16, 8, 8, 1)
    assert (np.mean(images), np.std(images)) == pytest.approx((0, 1), abs=0.15)


def test_other_code_is_another_run(plan):
    first, again, other = (plan(source(more=more), **OWN) for more in ("", "", "# edited"))
    assert first.id == again.id != other.id
    assert first.point_id != other.point_id
    assert first.job.training_id != other.job.training_id
    assert first.job.data.data_digest == other.job.data.data_digest


STEP = "class Own(keras.Sequential):\n    def train_step(self, data): pass\ndef own(): return Own()"
ENDLESS = "def data(): return tf.data.Dataset.from_tensor_slices((X, Y)).repeat()"


@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        (source(), {"model": "nine:model"}, "no module nine in"),
        (source(), {"model": "mine:modle"}, "Did you mean model"),
        (source(), {"model": "gone.keras"}, "no file .*gone.keras"),
        (source(), {"loss": "hubre"}, "Did you mean huber"),
        (source(), {"model": "convnet"}, "which are not images"),
        (source(), {"data_dir": "."}, "takes no data_dir"),
        ("import absent", {}, "No module named 'absent'(?s:.*)import absent"),
        ("def data(:", {}, f"SyntaxError(?s:.*)line {HEADER.count(chr(10)) + 1}"),
        (source("1 / 0"), {}, r"ZeroDivisionError(?s:.*)mine.py, line 9, in model:\n.*1 / 0"),
        (source(more="def model(): pass"), {}, "returned NoneType"),
        (source(more="def model(width): pass"), {}, "needs the argument width"),
        (source("layers.Dense(2)"), {}, "has 2 outputs, and the data has 3 classes"),
        (source(labels="X[:, 0]"), {}, "has no loss"),
        (source(loss="'mse'", labels="X[:, :2]"), {}, r"labels of float32 \(2,\)"),
        (source(loss="keras.losses.Huber(reduction='sum')"), {}, "reduction='sum'"),
        (source(loss="lambda y, out: y"), {}, "has no gradient"),
        (source("layers.Dense(1)", "'mse'"), {"epochs": 1, "target_accuracy": 0.9}, "no accur"),
        (source("layers.Dense(3, kernel_constraint='non_neg')"), {}, "has a constraint"),
        (
            source(more=STEP.replace("Own()", "Own([layers.Dense(3)])")),
            {"model": "mine:own"},
            "own train_step",
        ),
        (
            source(more="build = model; model = lambda: build((4,))"),
            {},
            r"fit inputs of float32 \(5,\)",
        ),
        (
            source(
                "layers.Embedding(99, 3), layers.Flatten()",
                more="X = np.arange(100).reshape(20, 5)",
            ),
            {},
            "99",
        ),
        (source(labels="np.arange(19)"), {}, "20 and 19 examples"),
        (source(labels="['a'] * 20"), {}, "tokenise"),
        (source(more="X[3, 1] = np.nan"), {}, "example 3 of"),
        (source(more=ENDLESS), {}, "endless"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_mistakes(plan, code, options, words):
    with pytest.raises(InputError, match=words):
        plan(code, **OWN | options)


@pytest.mark.parametrize("loss", ["'sparse_categorical_crossentropy'", None])
def test_it_says_that_a_compiled_optimizer_is_not_used(plan, loss):
    said = []
    plan(source(loss=loss), said.append, **OWN, optimizer="adam")
    assert any("with adam, whatever it was compiled" in line for line in said) == bool(loss)


SEQUENCE = "layers.Reshape((5, 1)), {}, layers.Dense(3)"
IN_NUMPY = """
class InNumpy(layers.Layer):
    def call(self, x):
        signs = tf.numpy_function(np.sign, [tf.stop_gradient(x)], x.dtype)
        return x + tf.reshape(signs, tf.shape(x))
    def compute_output_shape(self, shape):
        return shape
"""


@pytest.mark.parametrize(
    ("layer", "on_gpus"),
    [
        (SEQUENCE.format("layers.LSTM(2)"), False),
        (SEQUENCE.format("layers.Bidirectional(layers.GRU(2, use_cudnn=True))"), False),
        # Keras's documentation rules cuDNN out for these two.
        (SEQUENCE.format("layers.LSTM(2, activation='relu', unroll=True)"), True),
        (SEQUENCE.format("layers.GRU(2, reset_after=False)"), True),
        ("InNumpy(), layers.Dense(3)", False),
    ],
)
def test_xla_is_judged_as_a_worker_on_a_gpu_will_find_it(plan, monkeypatch, layer, on_gpus):
    monkeypatch.setattr("tfdist.training.try_model.find_gpus", lambda: gpus(1))
    found = plan(source(layer, more=IN_NUMPY), **OWN).job.user_model
    assert (found.allows_xla("cpu"), found.allows_xla("gpu")) == (True, on_gpus)
