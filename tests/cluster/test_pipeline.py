"""A pipeline of the user's, under `fit` on other machines."""

import shutil

import pytest

from tests.cluster.testbed import wait_for
from tests.cluster.user import run
from tests.commands import records

pytestmark = pytest.mark.slow

SOURCE = """
import keras, tensorflow as tf

def build():
    return keras.Sequential([keras.Input((1,)), keras.layers.Dense(2)])

def load(data_dir):
    numbers = tf.data.TextLineDataset(str(data_dir / "numbers.txt")).map(tf.strings.to_number)
    return numbers.map(lambda number: ([number], number % 2)).batch(6)
"""
COMPILED = """
def compiled():
    (model := build()).compile("adagrad", "sparse_categorical_crossentropy")
    return model
"""


def test_a_job_settles_the_trainer_and_the_batch_from_staged_data(bed):
    bed.start_slurm()
    (files := bed.folder / "pipeline" / "files").mkdir(parents=True)
    (files / "numbers.txt").write_text("".join(f"{number}\n" for number in range(30)))
    archive = shutil.make_archive(files.parent / "data", "tar", files)
    (code := files.parent / "net.py").write_text(SOURCE)
    flags = ["--model", f"{code}:build", "--dataset", f"{code}:load", "--stage-data", archive]
    text = "train --launcher slurm --device-type cpu --nodes 2 --epochs 1"
    run(bed, text, *flags, "--stage-dir", bed.private, out=(out := files.parent / "out"))
    (record,) = records(out)
    assert (record.status, record.spec.trainer, record.layout.global_batch_size) == ("ok", "fit", 6)
    assert sum(window.examples or 6 * window.steps for window in record.windows) == 30
    wait_for(lambda: not bed.jobs(), "the queue to empty", 60)


def test_a_compiled_model_and_its_pipeline_travel_over_ssh(bed):
    (files := bed.folder / "numbers").mkdir()
    (files / "numbers.txt").write_text("".join(f"{number}\n" for number in range(30)))
    (code := bed.private / "travelling.py").write_text(SOURCE + COMPILED)
    flags = ["--model", f"{code}:compiled", "--dataset", f"{code}:load", "--data-dir", files]
    text = "train --hosts a,b --nodes 2 --strategy multiworker:ring --epochs 1"
    run(bed, text, *flags, out=(out := files / "out"))
    (record,) = records(out)
    assert (record.status, record.effective.fit.optimizer) == ("ok", "Adagrad")
    assert record.attempts[0].hosts == ["a", "b"]
    assert sum(window.examples or 6 * window.steps for window in record.windows) == 30
