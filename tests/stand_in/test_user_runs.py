"""The user's own models and scripts on stand-in GPUs."""

import pytest

from tests.commands import require_strategy
from tests.stand_in import runs
from tests.stand_in.runs import STEPS, on_stand_ins
from tfdist.install.horovod.detect import find_horovod

pytestmark = pytest.mark.slow

MODELS = """
import keras
from keras import layers

def of(*middle):
    return keras.Sequential([keras.Input((16, 8)), *middle, layers.Dense(10, "softmax")])

def recurrent():
    both_ways = layers.Bidirectional(layers.LSTM(8, return_sequences=True))
    return of(both_ways, layers.GRU(8, use_cudnn=True))
"""

SCRIPT = """
import keras
import numpy as np

x = np.zeros((1600, 8, 8, 1), "float32")
y = np.arange(1600) % 3
model = keras.Sequential([
    keras.Input((8, 8, 1)),
    keras.layers.Conv2D(32, 3),
    keras.layers.BatchNormalization(),
    keras.layers.Flatten(),
    keras.layers.Dropout(0.1),
    keras.layers.Dense(3, activation="softmax"),
])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, batch_size=4, epochs=2, validation_data=(x[:16], y[:16]))
"""


def test_a_recurrent_model_runs_through_cudnn_and_so_without_xla(tmp_path):
    (tmp_path / "mine.py").write_text(MODELS)
    text = f"train --model mine.py:recurrent --strategy mirrored:nccl --devices 2 --steps {STEPS}"
    run = on_stand_ins(2, text, folder=tmp_path)

    runs.check_marked_and_unmeasured(run)
    runs.check_own_gpus(run, [[0, 1]])
    runs.check_nccl_as_recorded(run, "nccl")
    runs.check_no_step_waits(run)
    assert run.point["xla"] is False
    assert all(gpu.recurrent_calls >= 3 * run.steps for gpu in run.gpus)


@pytest.mark.parametrize(
    ("strategy", "flags", "gpus", "collective"),
    [
        ("mirrored", f"--steps {STEPS} --precision fp16", [[0, 1]], "nccl"),
        ("multiworker:nccl", "--workers-per-node 2", [[0], [1]], "nccl"),
        ("central-storage", f"--steps {STEPS}", [[0, 1]], "central"),
        ("horovod", f"--steps {STEPS}", [[0], [1]], None),
    ],
)
def test_a_script(tmp_path, strategy, flags, gpus, collective):
    require_strategy(strategy)
    collective = collective or ("nccl" if find_horovod().nccl else "gloo")
    (tmp_path / "train.py").write_text(SCRIPT)
    text = f"train --script train.py --strategy {strategy} --devices 2 --batch-size 2 {flags}"
    run = on_stand_ins(3, text, folder=tmp_path)

    runs.check_marked_and_unmeasured(run)
    runs.check_own_gpus(run, gpus)
    runs.check_nccl_as_recorded(run, collective)
    if collective == "nccl":
        runs.check_only_the_logs_are_fetched(run, logs=2)
    else:
        runs.check_sums_go_through_the_host(run)
        warned = any("built without NCCL" in note for note in run.point["notes"])
        assert warned == (strategy == "horovod")
    assert len(run.record.epochs) == 2 * ("--steps" not in flags)
