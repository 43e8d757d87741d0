"""Causes of a slow step, planted from outside in real processes, and found by `tfdist diagnose`."""

import json
import os
import sys

import pytest

from tests import diagnosed
from tests.cluster.user import gap
from tests.commands import SMALL, records, tfdist
from tests.data.image_files import class_files
from tfdist.util.errors import InputError

pytestmark = pytest.mark.slow

SLOW_DISK = """
import os, time
quick = os.pread
os.pread = lambda *arguments: time.sleep(0.12) or quick(*arguments)
"""

# A sleep, which outweighs the rest of the step however busy the machine is.
SLOW_ON_ONE_WORKER = """
import os, time
import keras, tensorflow as tf

class Dawdle(keras.layers.Layer):
    def call(self, x):
        seconds = 0.55 if os.environ.get("TFDIST_RANK") == "1" else 0
        waited = tf.numpy_function(lambda: time.sleep(seconds) or True, [], tf.bool)
        with tf.control_dependencies([waited]):
            return tf.identity(x)

    def compute_output_shape(self, shape):
        return shape

def build(input_shape, classes):
    layers = [Dawdle(), keras.layers.Flatten(), keras.layers.Dense(classes)]
    return keras.Sequential([keras.Input(input_shape), *layers])
"""


def diagnosis(out):
    (point,) = json.loads(diagnosed.command("diagnose", out, "--format", "json").stdout)["points"]
    assert list(point["shares"]) == ["compute", "communication", "input", "straggler"]
    return point


def test_an_undisturbed_run_is_compute_and_diagnosing_changes_nothing(tmp_path):
    out, weights = tmp_path / "out", tmp_path / "w.npz"
    train = f"train {SMALL} --strategy mirrored --devices 2 --threads 1 --batch-size 999 --steps 3"
    tfdist(train, "--warmup-steps", 1, "--save-weights", weights, out=out)
    (plain,) = records(out)
    with pytest.raises(InputError, match="again with --diagnose"):
        diagnosis(out)
    before = weights.rename(tmp_path / "before.npz")
    tfdist(train, "--warmup-steps", 1, "--save-weights", weights, "--diagnose", out=out)

    (again,) = records(out)
    assert again.id == plain.id
    assert gap(before, weights) == 0
    assert sum(window.steps for window in again.windows) == 4
    assert diagnosis(out)["bottleneck"] == "compute"
    (used,) = plain.usage.workers
    assert 100 < max(used.memory_mib) <= plain.closing.peak_memory_bytes / 2**20 + 10
    assert max(used.cpu_cores) > 0


def test_a_slow_disk_is_input(tmp_path):
    for name, content in class_files(16).items():
        (path := tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (tmp_path / "sitecustomize.py").write_text(SLOW_DISK)
    variables = {
        "TFDIST_CACHE": str(tmp_path / "cache"),
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
    }
    flags = "--model convnet --dataset folder --image-size 8 --batch-size 4 --steps 12 --diagnose"
    tfdist(f"train {flags} --data-dir", tmp_path / "images", out=tmp_path / "out", env=variables)

    point = diagnosis(tmp_path / "out")
    assert point["bottleneck"] == "input"
    assert point["seconds"]["communication"] == point["seconds"]["straggler"] == 0


def test_one_slowed_worker_is_a_straggler(tmp_path):
    (tmp_path / "uneven.py").write_text(SLOW_ON_ONE_WORKER)
    flags = "--strategy multiworker:ring --devices 2 --batch-size 4 --warmup-steps 1 --steps 2"
    train = f"train {SMALL} --model uneven:build {flags} --diagnose --code-dir"
    tfdist(train, tmp_path, out=tmp_path / "out")

    point = diagnosis(tmp_path / "out")
    assert point["bottleneck"] == "straggler"
    assert "worker 1, which takes" in point["finding"]
