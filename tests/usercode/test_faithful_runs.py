"""A compiled model and its pipeline, from the command line to the trained weights."""

import numpy as np
import pytest

from tests.commands import records, tfdist

pytestmark = pytest.mark.slow

SOURCE = """

import keras, numpy as np, tensorflow as tf

generator = np.random.default_rng(0)
X, Y = generator.normal(size=(44, 4)).astype("float32"), np.arange(44) % 4 == 0
WEIGHTS = {0: 1.0, 1: 3.0}

def build():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.AdamW(0.05, clipnorm=0.5), "bce", metrics=["recall"])
    return model

def load():
    batches = tf.data.Dataset.from_tensor_slices((X, Y * 1)).batch(8)
    return {"train": batches, "validation": batches.take(2), "class_weight": WEIGHTS}

build().fit(X, Y, verbose=0)  # A tutorial trains as it is imported.
"""
RUN = "train --device-type cpu --model net.py:build --dataset net.py:load --out out"


def test_two_workers_train_as_plain_fit_does_but_for_the_options_given(folder):
    import keras

    (folder / "net.py").write_text(SOURCE)
    flags = "--epochs 2 --optimizer adam --lr-decay step:1 --save-model net.keras"
    tfdist(f"{RUN} --strategy multiworker:ring --devices 2 {flags}")

    exec(SOURCE, names := {})
    keras.utils.set_random_seed(0)
    plain, data = names["build"](), names["load"]()
    plain.compile(keras.optimizers.Adam(0.05, clipnorm=0.5), "bce", metrics=["recall"])
    history = plain.fit(
        data["train"],
        validation_data=data["validation"],
        class_weight=data["class_weight"],
        callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch: [0.05, 0.005][epoch])],
        epochs=2,
        shuffle=False,
        verbose=0,
    ).history

    saved = keras.saving.load_model("net.keras")
    for ours, theirs in zip(saved.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    (record,) = records("out")
    assert (record.layout.global_batch_size, record.data.train_size) == (8, 44)
    assert (record.fit.optimizer, record.fit.input) == ("Adam", "tf.data")
    assert [text.split()[0] for text in record.fit.substituted] == ["--optimizer", "--lr-decay"]
    for name in history.keys() - {"learning_rate"}:
        ours = [epoch.metrics[name] for epoch in record.epochs]
        assert ours == pytest.approx(history[name], abs=1e-5)
