"""Real workers and servers. A lone worker's weights are held in test_equivalence.py."""

import json
import os
import subprocess

import psutil
import pytest

from tests.commands import command, records, tfdist
from tests.components import require
from tests.data.original_files import DEBIAN_FASHION_MNIST
from tests.training.test_equivalence import distance, load
from tests.training.test_resume import preempt
from tfdist.util.network import free_ports

pytestmark = pytest.mark.slow


def test_a_tf_config_cluster_learns_fashion_mnist(tmp_path):
    require(DEBIAN_FASHION_MNIST.is_dir(), "Debian's dataset-fashion-mnist")
    cluster = {
        kind: [f"localhost:{port}"]
        for kind, port in zip(("ps", "worker", "chief"), free_ports(3), strict=True)
    }
    train = "train --strategy parameter-server --model convnet --dataset fashion_mnist"
    dead_proxy = f"http://127.0.0.1:{free_ports(1)[0]}"
    tasks = [
        psutil.Popen(
            command(
                f"{train} --batch-size 64 --epochs 2 --data-dir",
                "/absent" if kind == "ps" else DEBIAN_FASHION_MNIST,
                out=tmp_path,
            ),
            env=os.environ
            | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind}})}
            | {"https_proxy": dead_proxy},
            stdout=subprocess.DEVNULL,
        )
        for kind in cluster
    ]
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
