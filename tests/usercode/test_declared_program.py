"""What --model and --dataset hand to Keras's fit, against the fit that a user would write."""

import sys

import numpy as np
import pytest

from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.run_spec import make_spec
from tfdist.study.workloads import Workloads
from tfdist.usercode.locate import locate
from tfdist.util.errors import InfeasibleError, InputError

pytestmark = pytest.mark.slow

SOURCE = """
generator = np.random.default_rng(0)
X = generator.standard_normal((24, 5)).astype("float32")
Y, W = np.arange(24, dtype="int32") % 3, generator.random(24, "float32")
IMAGES = generator.integers(256, size=(24, 8, 8, 1)).astype("uint8")
WORDS = np.array(["a", "b", "c"])[Y]
sliced = tf.data.Dataset.from_tensor_slices

def bare(): return keras.Sequential([keras.Input((5,)), layers.Dense(3)])

def compiled(net):
    rate = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    net.compile(keras.optimizers.AdamW(rate, 0.1, clipnorm=0.5), loss, metrics=["accuracy"])
    return net

def model(): return compiled(bare())

def sized(input_shape, classes):
    return compiled(keras.Sequential([keras.Input(input_shape), layers.Dense(classes)]))

def reader():
    lookup = layers.StringLookup(vocabulary=["a", "b", "c"])
    words = keras.Input((), dtype="string")
    return compiled(keras.Sequential([words, lookup, layers.Embedding(4, 3)]))

class Coder(keras.Sequential):
    def train_step(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(x) - x) ** 2)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}

def coder():
    net = Coder([keras.Input((5,)), layers.Dense(5)])
    net.compile("adagrad")
    return net

def batches():
    for start in (0, 8, 16):
        yield X[start : start + 8], Y[start : start + 8]

def generated():
    signature = (tf.TensorSpec((8, 5)), tf.TensorSpec((8,), tf.int32))
    return tf.data.Dataset.from_generator(batches, output_signature=signature)

class Batches(keras.utils.PyDataset):
    def __len__(self): return 3
    def __getitem__(self, index): return list(batches())[index]
"""
EIGHTS = "sliced((X, Y)).batch(8)"


@pytest.fixture
def train(write, monkeypatch):
    """Run the program for two epochs in order. Return it, its model, and the arguments of fit."""
    import keras

    from tfdist.training.programs.declared_program import DeclaredProgram

    fit = keras.Model.fit

    def train(returned=None, source=SOURCE, **options):
        write(f"{source}\ndef data(): return {returned}")
        usual = {"model": "mine:model", "dataset": "mine:data" if returned else "synthetic"}
        spec = make_spec(usual | {"trainer": "fit", "batch_size": 8, "epochs": 2} | options)
        data = Workloads(LocalLauncher(Machine()), lambda _: None).data(spec)
        code = locate([spec.model, spec.dataset, spec.loss], None)
        program, calls = DeclaredProgram(ModelProbe(spec=spec, code=code, data=data), 0), []

        def intercept(model, **arguments):
            calls.append((model, arguments))
            # In a graph, Keras 3.13 may count the step that finds its input at an end.
            model.run_eagerly = True
            fit(model, **arguments | {"shuffle": False}, epochs=2)

        with monkeypatch.context() as patch:
            patch.setattr(keras.Model, "fit", intercept)
            program.run()
        ((model, arguments),) = calls
        return program, model, arguments

    return train


def plain_fit(function, arguments):
    import keras

    keras.utils.set_random_seed(0)
    names = vars(sys.modules["mine"])
    model = eval(function, names)
    model.fit(**eval(f"dict({arguments})", names), epochs=2, shuffle=False, verbose=0)
    return model


def assert_same(model, plain):
    for ours, theirs in zip(model.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert model.history.history.keys() == plain.history.history.keys()
    for name, values in plain.history.history.items():
        assert model.history.history[name] == pytest.approx(values, abs=1e-6)


CASES = {
    "arrays": ("model", "(X, Y), (X[:6], Y[:6])", "x=X, y=Y, validation_data=(X[:6], Y[:6])"),
    "sample weights": ("model", "X, Y, W", "x=X, y=Y, sample_weight=W"),
    "class weights": (
        "model",
        "{'train': (X, Y), 'class_weight': {0: 1, 1: 5, 2: 0.1}}",
        "x=X, y=Y, class_weight={0: 1, 1: 5, 2: 0.1}",
    ),
    "text": ("reader", "WORDS, Y", "x=tf.constant(WORDS), y=Y"),
    "no labels": ("coder", "X", "x=X"),
    "own batches": ("model", "sliced((X, Y, W)).batch(5)", "x=sliced((X, Y, W)).batch(5)"),
    "no batches": ("sized", "sliced((X, Y))", f"x={EIGHTS}"),
    "batches from a generator": ("model", "generated()", f"x={EIGHTS}"),
    "the same, and no model to tell": ("sized", "generated()", f"x={EIGHTS}"),
    "generators": ("model", "batches(), batches()", f"x={EIGHTS}, validation_data={EIGHTS}"),
    "PyDataset": ("sized", "Batches(), Batches()", f"x={EIGHTS}, validation_data={EIGHTS}"),
    "endless": (
        "model",
        f"{{'train': {EIGHTS}.repeat(), 'steps_per_epoch': 2}}",
        f"x={EIGHTS}.repeat(), steps_per_epoch=2",
    ),
}


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize("name", CASES)
def test_it_trains_as_the_user_s_own_fit_would(train, name):
    function, returned, arguments = CASES[name]
    program, model, _ = train(returned, model=f"mine:{function}")
    call = "sized((5,), 3)" if function == "sized" else f"{function}()"
    assert_same(model, plain_fit(call, arguments + ", batch_size=8" * ("sliced" not in arguments)))
    assert program.substituted == []


def test_a_pipeline_is_handed_over_unread(train):
    counting = "\nREAD = []\ndef note(x): READ.append(1); return x\n"
    noted = "tf.reshape(tf.numpy_function(note, [x], x.dtype), (8, 5))"
    pipeline = f"PIPE = {EIGHTS}.map(lambda x, y: ({noted}, y))"
    _, _, arguments = train("PIPE", SOURCE + counting + pipeline)
    assert arguments["x"] is sys.modules["mine"].PIPE
    assert 6 <= len(sys.modules["mine"].READ) < 9, "there were more passes than the two epochs"


def test_arrays_keep_their_types_and_say_what_was_held_out(train):
    program, _, arguments = train("X, Y")
    assert (arguments["y"].dtype, len(arguments["y"])) == (np.int32, 22)
    assert program.substituted == ["A tenth of mine:data was held out for validation."]


def test_an_uncompiled_model_gets_sgd_cross_entropy_and_an_accuracy(train):
    program, model, _ = train(EIGHTS, model="mine:bare")
    loss = "keras.losses.SparseCategoricalCrossentropy(from_logits=True)"
    compiling = f"net.compile(keras.optimizers.SGD(0.01, 0.9), {loss}, metrics=['accuracy'])"
    assert_same(model, plain_fit(f"(net := bare(), {compiling})[0]", f"x={EIGHTS}"))
    assert [text.split(",")[0] for text in program.substituted] == [
        "The model has no compiled optimizer",
        "The model has no compiled loss",
    ]


def test_a_loss_flag_replaces_only_the_loss(train):
    program, model, _ = train("sliced((X, X[:, :3])).batch(8)", loss="huber")
    compiling = "net.compile(net.optimizer, 'huber', metrics=['accuracy'])"
    assert_same(
        model, plain_fit(f"(net := model(), {compiling})[0]", "x=X, y=X[:, :3], batch_size=8")
    )
    assert program.substituted == ["--loss huber replaced the compiled loss."]


def test_a_file_brings_its_optimizer_and_metrics(train, folder):
    train(EIGHTS)[1].save(folder / "net.keras")
    _, model, _ = train(EIGHTS, model="net.keras")
    assert_same(model, plain_fit("keras.saving.load_model('net.keras')", f"x={EIGHTS}"))
    assert int(model.optimizer.iterations) == 12
    with pytest.raises(InfeasibleError, match="was saved with float32"):
        train(EIGHTS, model="net.keras", precision="bf16")


@pytest.mark.parametrize("function", ["model", "coder"])
def test_synthetic_data_fits_the_model(train, function):
    _, model, arguments = train(model=f"mine:{function}", dataset_size=20, epochs=None)
    assert (arguments["steps_per_epoch"], int(model.optimizer.iterations)) == (3, 6)
    assert np.isfinite(model.history.history["loss"]).all()


def test_a_built_in_model_is_validated_on_each_example_once(train):
    returned = "(IMAGES, Y), (IMAGES[:11], Y[:11])"
    program, model, _ = train(returned, model="convnet", augment="crop-flip")
    images, labels = sys.modules["mine"].IMAGES, sys.modules["mine"].Y
    normalised = (images[:11] - images.mean()) / images.std()
    expected = model.compute_loss(y=labels[:11], y_pred=model(normalised))
    assert model.history.history["val_loss"][-1] == pytest.approx(float(expected), rel=1e-5)
    assert program.substituted == []


def test_a_built_in_model_normalises_a_pipeline_s_images(train):
    _, model, _ = train("sliced((IMAGES, Y)).batch(24)", model="convnet")
    images = sys.modules["mine"].IMAGES
    inner = model.layers[-1]((images - images.mean()) / images.std())
    assert inner.shape == (24, 3)
    np.testing.assert_allclose(model(images), inner, atol=1e-5)


@pytest.mark.parametrize(
    ("returned", "options", "words"),
    [
        (f"{EIGHTS}.repeat()", {}, "an epoch would never end(?s:.*)steps_per_epoch"),
        ("batches()", {"model": "mine:sized"}, "Give --classes"),
        ("iter(())", {}, "empty dataset"),
        ("None", {}, "gives a NoneType"),
        (EIGHTS, {"model": "convnet"}, "classifier of images"),
        (EIGHTS, {"lr_decay": "plateau"}, "needs validation"),
        ("sliced((X, X)).batch(8)", {"model": "mine:bare"}, "has no loss"),
    ],
)
def test_mistakes(train, returned, options, words):
    with pytest.raises(InputError, match=words):
        train(returned, **options)
