"""The tuned kernels against the stock Keras layers: outputs, gradients and moving statistics."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.models.tunings import choose_tuning
from tfdist.models.build import build_model
from tfdist.models.custom_layers import PaddedShortcut
from tfdist.models.tuned_model import TunedModel


@pytest.fixture
def policy(request):
    keras.mixed_precision.set_global_policy(request.param)
    yield
    keras.mixed_precision.set_global_policy("float32")


def random(*shape, seed=0):
    return tf.constant(np.random.default_rng(seed).normal(size=shape), tf.float32)


def pair(shape, network):
    """A stock and a tuned model with equal weights, none of them at a trivial initial value."""
    models = []
    for model_class in (keras.Model, TunedModel):
        images = keras.Input(shape)
        model = model_class(inputs=images, outputs=network(images))
        rng = np.random.default_rng(1)
        for weight in model.weights:
            weight.assign(rng.uniform(0.5 if weight.ndim == 1 else -1, 1, weight.shape))
        models.append(model)
    return models


def differentiate(model, x, training=True):
    """The output, then the gradients for the input and each weight."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.cast(model(x, training=training), tf.float32)
        loss = tf.reduce_sum(y * random(*y.shape[1:], seed=2) + y**2 / 2)
    return [y, *tape.gradient(loss, [x, *(weight.value for weight in model.trainable_weights)])]


def assert_close(actual, expected, tolerance=1e-4):
    """Errors count against at least 1, since a bias before a batch norm has only rounding noise."""
    for got, wanted in zip(actual, expected, strict=True):
        scale = max(1, np.abs(wanted).max())
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)


def assert_same(stock, tuned, x, run=differentiate, tolerance=1e-4):
    assert_close(run(tuned, x), differentiate(stock, x), tolerance)
    assert_close(tuned.get_weights(), stock.get_weights(), tolerance)


def residual(x):
    """Every tuned kernel: both matrix forms, a true convolution, batch norm and the shortcut."""
    y = layers.BatchNormalization(momentum=0.7)(layers.Conv2D(4, 3, 2, "same")(x))
    y = layers.Activation("relu")(y)  # oneDNN merges this into the batch norm
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, 1, "same", use_bias=False)(y))
    return layers.Conv2D(3, 1, 2)(layers.Add()([PaddedShortcut()(x), y]))


CONVOLUTIONS = [
    (size, kernel, strides, padding)
    for size in [(1, 1), (2, 2), (1, 4), (5, 2), (7, 6)]
    for kernel in [(1, 1), (3, 3), (2, 2), (5, 3), (1, 7)]
    for strides in [(1, 1), (2, 2), (3, 2)]
    for padding in ["same", "valid"]
    if padding == "same" or (kernel[0] <= size[0] and kernel[1] <= size[1])
]


@pytest.mark.parametrize(("size", "kernel", "strides", "padding"), CONVOLUTIONS, ids=str)
def test_convolution(size, kernel, strides, padding):
    models = pair(
        (*size, 3), lambda x: layers.Conv2D(4, kernel, strides, padding, activation="relu")(x)
    )
    assert_same(*models, random(2, *size, 3))


@pytest.mark.parametrize("use_bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (4, 1, 1, 3), (1, 2, 2, 3), (3, 5, 7, 3)], ids=str)
def test_batch_norm(shape, use_bias):
    def network(x):
        x = layers.Conv2D(4, 1, use_bias=use_bias)(x)
        return layers.BatchNormalization(momentum=0.6, epsilon=1e-2)(x)

    assert_same(*pair(shape[1:], network), random(*shape))


@pytest.mark.parametrize("size", [(4, 4), (7, 5), (1, 1)], ids=str)
def test_padded_shortcut(size):
    assert_same(*pair((*size, 4), lambda x: PaddedShortcut()(x)), random(2, *size, 4))


def read_twice(x):
    x = layers.Conv2D(4, 1)(x)
    return layers.Add()([x, layers.BatchNormalization()(x)])


@pytest.mark.parametrize(
    "network",
    [
        read_twice,
        lambda x: layers.Conv2D(4, 3, padding="same", dilation_rate=2)(x),
        lambda x: layers.BatchNormalization()(layers.Conv2D(4, 1, activation="tanh")(x)),
        lambda x: layers.BatchNormalization(scale=False)(layers.Conv2D(4, 1)(x)),
        lambda x: layers.BatchNormalization(trainable=False)(layers.Conv2D(4, 1)(x)),
    ],
    ids=["read twice", "dilated", "activation before norm", "no scale", "frozen"],
)
def test_layers_with_no_tuned_form_keep_their_meaning(network):
    assert_same(*pair((2, 2, 3), network), random(3, 2, 2, 3))


def test_inference_uses_the_moving_statistics():
    stock, tuned = pair((4, 3, 2), residual)
    x = random(3, 4, 3, 2)
    assert_close(differentiate(tuned, x, training=False), differentiate(stock, x, training=False))
    assert_close(tuned.get_weights(), stock.get_weights())


@pytest.mark.parametrize(("batch", "xla"), [(3, False), (1, False), (None, False), (3, True)])
def test_traced(batch, xla):
    def run(model, x):
        signature = [tf.TensorSpec((batch, *x.shape[1:]))]
        return tf.function(
            lambda x: differentiate(model, x), signature, autograph=False, jit_compile=xla
        )(x)

    assert_same(*pair((4, 3, 2), residual), random(batch or 3, 4, 3, 2), run)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"], indirect=True)
@pytest.mark.usefixtures("policy")
def test_mixed_precision(xla):
    stock, tuned = pair((4, 3, 2), residual)
    x = random(3, 4, 3, 2)
    actual = tf.function(differentiate, autograph=False, jit_compile=xla)(tuned, x)
    expected = differentiate(stock, x)
    assert_close(actual[:3], expected[:3], tolerance=0.1)
    assert all(gradient.dtype == tf.float32 for gradient in actual[1:])
    assert_close(tuned.get_weights(), stock.get_weights(), tolerance=0.02)


def test_the_tuned_graph_holds_the_fast_ops():
    _, tuned = pair((4, 3, 2), residual)
    traced = tf.function(lambda x: tuned(x, training=True), autograph=False)
    graph = traced.get_concrete_function(random(3, 4, 3, 2)).graph
    types = [op.type for op in graph.get_operations()]
    assert (types.count("Conv2D"), types.count("FusedBatchNormV3")) == (1, 2)


@pytest.mark.parametrize("policy", ["mixed_bfloat16"], indirect=True)
@pytest.mark.usefixtures("policy")
def test_no_bf16_map_is_widened():
    _, tuned = pair((4, 3, 2), residual)
    traced = tf.function(lambda x: tuned(x, training=True), autograph=False)
    ops = traced.get_concrete_function(random(3, 4, 3, 2)).graph.get_operations()
    assert [op.get_attr("T") for op in ops if op.type == "FusedBatchNormV3"] == [tf.bfloat16] * 2


def test_tuned_weights_load_into_the_stock_model(tmp_path):
    stock, tuned = (build_model("resnet20", (9, 9, 3), 10, kernels=k) for k in ("stock", "tuned"))
    x = random(4, 9, 9, 3)
    tuned(x, training=True)
    tuned.save_weights(tmp_path / "tuned.weights.h5")
    stock.load_weights(tmp_path / "tuned.weights.h5")
    assert_close([tuned(x)], [stock(x)])
    assert_close([tuned(x, training=True)], [stock(x, training=True)])
    assert_close(tuned.get_weights(), stock.get_weights())


@pytest.mark.slow
def test_the_same_holds_in_a_tuned_workers_environment():
    """oneDNN replaces most of these kernels, and can be turned on only before TensorFlow loads."""
    tuning = choose_tuning("cpu", "tuned", "auto")
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-m",
            "not slow",
            "-p",
            "no:cacheprovider",
            __file__,
        ],
        env=os.environ | tuning.environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
