"""A pipeline of the user's whose files only the compute nodes see."""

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
    assert (record.status, record.spec.trainer, record.spec.batch_size) == ("ok", "fit", 6)
    assert sum(window.examples or 12 * window.steps for window in record.windows) == 30
    wait_for(lambda: not bed.jobs(), "the queue to empty", 60)
