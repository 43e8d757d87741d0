"""SIGTERM to one worker, then the same command: the weights of a run that was never stopped."""

import subprocess
import time

import psutil
import pytest

from tests.commands import command, records, require_strategy, tfdist
from tests.training.test_equivalence import distance, load
from tfdist.results.checkpoint import checkpoint_step

pytestmark = pytest.mark.slow

# Every kind of state, and every kind of recipe option. Two replicas' sums have no order to differ
# in, so one uninterrupted run serves every strategy. 24 examples are soon overfitted: a plateau.
TRAIN = (
    "train --model convnet --input-shape 8,8,1 --dataset-size 24 --devices 2 --threads 1 "
    "--global-batch-size 16 --accumulate 2 --epochs 14 --precision fp16 --deterministic "
    "--optimizer adam --learning-rate 0.03 --lr-recipe sqrt+gradual:2 --lr-decay plateau:3 "
    "--label-smoothing 0.1 --weight-decay 0.001 --weight-decay-on kernels"
)
STOP_AFTER = 10


def last_worker(parent):
    """The worker of the highest rank, which its log's name gives."""
    workers = [
        child
        for child in psutil.Process(parent.pid).children(recursive=True)
        if "tfdist.worker.process" in child.cmdline()
    ]
    return max(workers, key=lambda w: [f.path for f in w.open_files() if "/worker-" in f.path])


def saved_step(folder):
    return max([checkpoint_step(path) for path in folder.glob("runs/*/checkpoint.npz")], default=0)


def wait_for_step(run, folder, step):
    while saved_step(folder) < step:
        assert run.poll() is None
        time.sleep(0.02)


def preempt(folder, flags):
    """Signal a worker half way through. Returns the step that was saved last."""
    text = f"{flags} --checkpoint-every 0.01 --save-weights"
    with subprocess.Popen(command(text, folder / "w.npz", out=folder)) as run:
        wait_for_step(run, folder, 1)
        worker = last_worker(run)
        wait_for_step(run, folder, STOP_AFTER)
        worker.terminate()
        assert run.wait(400) == 1
    return saved_step(folder)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    tfdist(f"{TRAIN} --save-weights", folder / "w.npz", out=folder)
    return load(folder / "w.npz"), records(folder)[0]


@pytest.mark.parametrize("strategy", ["mirrored", "multiworker:ring", "horovod", "central-storage"])
def test_a_preempted_run_resumes_to_the_same_weights(tmp_path, uninterrupted, strategy):
    require_strategy(strategy)
    flags = f"{TRAIN} --strategy {strategy}"
    step = preempt(tmp_path, flags)
    (record,) = records(tmp_path)
    assert record.failure_kind == "preempted"
    assert f"worker {record.layout.workers - 1} was told to stop" in record.reason
    assert f"resumes from step {step}." in record.reason

    tfdist(f"{flags} --save-weights", tmp_path / "w.npz", out=tmp_path)
    (record,) = records(tmp_path)
    weights, whole = uninterrupted
    assert [attempt.first_step for attempt in record.attempts] == [0, step]
    assert distance(load(tmp_path / "w.npz"), weights) < 1e-7
    assert sum(window.steps for window in record.windows) == 21
    rates = {epoch.step: epoch.learning_rate for epoch in record.epochs}
    assert rates == {epoch.step: epoch.learning_rate for epoch in whole.epochs}
    assert rates[STOP_AFTER] < max(rates.values()) / 5  # a plateau came before the stop
