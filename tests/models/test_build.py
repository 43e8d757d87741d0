import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdist.models.build import build_model
from tfdist.spec.models import MODELS


def images(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def weight_names(model):
    return [(layer.name, weight.name) for layer in model.layers for weight in layer.weights]


@pytest.mark.parametrize("name", ["convnet", "resnet20"])
def test_stock_and_tuned_start_alike(name):
    side = MODELS[name].min_size
    models = []
    for kernels in ("stock", "tuned"):
        keras.utils.set_random_seed(3)
        models.append(build_model(name, (side, side, 1), 7, kernels=kernels))
    stock, tuned = models
    assert weight_names(tuned) == weight_names(stock)
    np.testing.assert_equal(tuned.get_weights(), stock.get_weights())
    x = images(2, side, side, 1)
    assert stock(x).shape == (2, 7)
    np.testing.assert_allclose(tuned(x), stock(x), rtol=1e-4, atol=1e-5)


def test_batch_norm_momentum():
    model = build_model("resnet20", (8, 8, 3), 10, bn_momentum=0.8)
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    assert {norm.momentum for norm in norms} == {0.8}


@pytest.mark.parametrize("kernels", ["stock", "tuned"])
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_logits_are_float32_under_mixed_precision(policy, kernels):
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = build_model("convnet", (8, 8, 1), 10, kernels=kernels)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert model(images(2, 8, 8, 1), training=True).dtype == "float32"


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["stock", "tuned"])
def test_resnet50_is_that_of_keras_applications(kernels):
    keras.utils.set_random_seed(0)
    reference = keras.applications.ResNet50(
        weights=None, input_shape=(33, 40, 3), classes=10, classifier_activation=None
    )
    model = build_model("resnet50", (33, 40, 3), 10, kernels=kernels, bn_momentum=0.99)
    assert weight_names(model) == weight_names(reference)
    model.set_weights(reference.get_weights())
    x = images(8, 33, 40, 3)
    for training in (True, False):
        expected = reference(x, training=training)
        np.testing.assert_allclose(model(x, training=training), expected, atol=2e-3)


@pytest.mark.slow
def test_resnet50_takes_small_grey_images():
    model = build_model("resnet50", (28, 28, 1), 10, kernels="tuned")
    logits = model(images(2, 28, 28, 1), training=True)
    assert logits.shape == (2, 10)
    assert np.isfinite(logits).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alexnet", "googlenet", "inception_v3", "vgg16"])
def test_every_weight_of_a_large_model_gets_a_gradient_on_its_smallest_image(name):
    side = MODELS[name].min_size
    keras.utils.set_random_seed(0)
    model = build_model(name, (side, side, 1), 3, kernels="tuned")
    with tf.GradientTape() as tape:
        logits = model(images(4, side, side, 1), training=True)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits([0, 1, 2, 0], logits)
    for gradient in tape.gradient(loss, [weight.value for weight in model.trainable_weights]):
        assert 0 < np.abs(gradient).max() < np.inf
