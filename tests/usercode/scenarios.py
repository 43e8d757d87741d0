"""Run in workers, with two replicas in all."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras.src.utils.naming import reset_uids

from tests.training.scenarios import _attempt, _gaps
from tfdist.models.user_model import separate_draws
from tfdist.worker import timing


def training(job, strategy, events):
    with tempfile.TemporaryDirectory() as scratch:
        _, report = _attempt(job, strategy, Path(scratch))
    return {"epoch": report["Epoch"][-1], "ran": report["Effective"][0], "draws": _draws(strategy)}


def training_and_resuming(job, strategy, events):
    found = training(job, strategy, events)
    timing.LOOK_SECONDS = 1e-9
    noisy = {"model": "reviews.model:noisy", "epochs": None, "steps": 6, "warmup_steps": 1}

    def attempt(folder, **options):
        reset_uids()  # so that layers are named as in a fresh process
        return _attempt(job, strategy, folder, save_weights=None, **noisy, **options)

    with tempfile.TemporaryDirectory() as scratch:
        whole, _ = attempt(Path(scratch) / "whole")
        attempt(Path(scratch), stop_after=4)
        resumed, report = attempt(Path(scratch))
    return found | {"resumed": report.get("Resumed"), "gaps": _gaps(resumed, whole)}


def _draws(strategy):
    with strategy.scope():
        model = keras.Sequential([keras.Input((64,)), keras.layers.Dropout(0.5)])
        separate_draws(model, strategy.rank, 0)

    @tf.function(autograph=False)
    def draw():
        return tf.concat([model(tf.ones((1, 64)), training=True), keras.random.normal((1, 64))], 0)

    @tf.function(autograph=False)
    def on_each():
        return strategy.local(strategy.run(draw.__call__))

    return np.array(on_each()).tolist()
