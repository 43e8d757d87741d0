"""Real workers and servers. A lone worker's weights are held in test_equivalence.py."""

import json
import os
import subprocess

import psutil
import pytest

from tests.commands import SMALL, command, records, tfdist
from tests.components import require
from tests.data.original_files import DEBIAN_FASHION_MNIST
from tests.training.test_equivalence import distance, load
from tests.training.test_resume import preempt, saved_step, wait_for_step
from tfdist.util.network import free_ports

pytestmark = pytest.mark.slow


def start_tasks(kinds, flags, out, *data):
    """Start one task of each kind. A server is given no data."""
    ports = free_ports(len(kinds))
    cluster = {kind: [f"localhost:{port}"] for kind, port in zip(kinds, ports, strict=True)}
    dead_proxy = f"http://127.0.0.1:{free_ports(1)[0]}"
    return [
        psutil.Popen(
            command(
                f"train --strategy parameter-server {flags}",
                *(["/absent"] * len(data) if kind == "ps" else data),
                out=out,
            ),
            env=os.environ
            | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind}})}
            | {"https_proxy": dead_proxy},
            stdout=subprocess.DEVNULL,
        )
        for kind in kinds
    ]


def test_an_evicted_ps_task_stays_for_the_checkpoint(tmp_path):
    flags = f"{SMALL} --batch-size 8 --steps 100000000 --checkpoint-every 0.01"
    server, worker = start_tasks(("ps", "worker"), flags, tmp_path)
    wait_for_step(worker, tmp_path, 1)
    server.terminate()
    assert (worker.wait(100), server.wait(100)) == (1, 130)
    (record,) = records(tmp_path)
    assert "a server was told to stop" in record.reason
    assert saved_step(tmp_path) == sum(window.steps for window in record.windows)


def test_a_ps_task_does_not_wait_for_a_run_that_will_not_be_tried_again(tmp_path):
    flags = f"{SMALL} --batch-size 8 --steps 30 --learning-rate 1e12 --retries 1"
    server, worker = start_tasks(("ps", "worker"), flags, tmp_path)
    assert (worker.wait(200), server.wait(100)) == (1, 0)
    assert records(tmp_path)[0].failure_kind == "diverged"


def test_a_tf_config_cluster_learns_fashion_mnist(tmp_path):
    require(DEBIAN_FASHION_MNIST.is_dir(), "Debian's dataset-fashion-mnist")
    flags = "--model convnet --dataset fashion_mnist --batch-size 64 --epochs 2 --data-dir"
    tasks = start_tasks(("ps", "worker", "chief"), flags, tmp_path, DEBIAN_FASHION_MNIST)
    assert [task.wait(900) for task in tasks] == [0, 0, 0]
    (record,) = records(tmp_path)
    assert record.val_accuracy > 0.85
    assert (record.layout.devices, record.layout.servers) == (2, 1)
    # Each of the two workers' updates mostly has one of the other's before it.
    fresh, *stale = record.closing.staleness
    assert fresh + sum(stale) == 2 * (2 * 60_000 // 128)
    assert fresh < sum(stale)
    assert not record.effective.reproducible


def test_a_preempted_server_is_checkpointed_and_resumes_to_one_devices_weights(tmp_path):
    train = (
        "train --model convnet --input-shape 8,8,1 --dataset-size 24 --batch-size 16 --epochs 20 "
        "--threads 1 --precision fp16 --optimizer adam --learning-rate 0.003 --lr-decay cosine "
        "--weight-decay 0.001 --weight-decay-on kernels"
    )
    served = f"{train} --strategy parameter-server --parameter-servers 2"
    step = preempt(tmp_path / "served", served)
    assert "a server was told to stop" in records(tmp_path / "served")[0].reason
    for name, text in (("served", served), ("plain", train)):
        tfdist(f"{text} --save-weights", tmp_path / name / "w.npz", out=tmp_path / name)
    (record,), (plain,) = records(tmp_path / "served"), records(tmp_path / "plain")
    assert [attempt.first_step for attempt in record.attempts] == [0, step]
    assert distance(load(tmp_path / "served/w.npz"), load(tmp_path / "plain/w.npz")) < 1e-5
    assert record.closing.staleness == [30]
    assert record.epochs[-1].val_loss == pytest.approx(plain.epochs[-1].val_loss, rel=1e-3)
