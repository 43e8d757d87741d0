import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers

from tfdist.models.build import build_model, last_gammas
from tfdist.models.custom_layers import LocalResponseNorm, PaddedShortcut, ReplicaDropout
from tfdist.models.plain_model import plain_model
from tfdist.models.resnet50 import _bottleneck
from tfdist.models.tuned_model import TunedModel

X = np.random.default_rng(0).normal(size=(3, 7, 6, 3)).astype("float32")


def with_every_own_layer():
    images = keras.Input(X.shape[1:])
    x = layers.BatchNormalization()(layers.Conv2D(6, 3, padding="same")(images))
    x = LocalResponseNorm(k=2.0, alpha=0.3)(x)
    x = ReplicaDropout(0.5)(layers.Flatten()(PaddedShortcut()(x)))
    return TunedModel(inputs=images, outputs=layers.Dense(4)(x))


@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-5), ("mixed_bfloat16", 0.05)])
def test_the_saved_model_is_float32_keras_alone_and_predicts_the_same(tmp_path, policy, tolerance):
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = with_every_own_layer()
        model(X, training=True)  # moves the batch norm's statistics
        plain_model(model).save(tmp_path / "model.keras")
        assert keras.mixed_precision.global_policy().name == policy
    finally:
        keras.mixed_precision.set_global_policy("float32")
    config = zipfile.ZipFile(tmp_path / "model.keras").read("config.json").decode()
    assert json.loads(config)["class_name"] == "Functional"
    assert "tfdist" not in config
    assert "float16" not in config
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())
    np.testing.assert_allclose(loaded(X), np.asarray(model(X), "float32"), atol=tolerance)


def test_the_last_gamma_is_the_branchs_and_never_the_projections():
    images = keras.Input((4, 4, 3))
    model = keras.Model(images, _bottleneck(_bottleneck(images, 2, 2, "a"), 2, 1, "b"))
    assert [gamma.path for gamma in last_gammas(model)] == ["a_3_bn/gamma", "b_3_bn/gamma"]
    assert last_gammas(build_model("convnet", (4, 4, 1), 2)) == []
    gammas = last_gammas(build_model("resnet20", (4, 4, 1), 2, kernels="tuned"))
    blocks = [f"stage{stage}_block{block}" for stage in "123" for block in "123"]
    assert [gamma.path for gamma in gammas] == [f"{block}_2_bn/gamma" for block in blocks]
