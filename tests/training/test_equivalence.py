"""One seed and one global batch give the same weights, however the work is spread."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.commands import SMALL, command, records, require_horovod, require_strategy, tfdist
from tfdist.util.cores import Cores
from tfdist.util.network import free_ports

pytestmark = pytest.mark.slow

# Seven steps of 48 cross the end of the 200-example epoch.
TRAIN = (
    f"train {SMALL} --global-batch-size 48 --warmup-steps 2 --steps 5 --seed 3 "
    "--learning-rate 0.05 --nesterov --weight-decay 0.01 --augment crop-flip"
)


def load(path):
    with np.load(path) as file:
        return dict(file)


def train(folder, flags, **launch):
    tfdist(f"{TRAIN} {flags} --save-weights", folder / "w.npz", out=folder, **launch)
    (record,) = records(folder)
    return load(folder / "w.npz"), record


def distance(weights, reference):
    assert list(weights) == list(reference)
    return max(np.abs(weights[name] - reference[name]).max() for name in reference)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    return train(tmp_path_factory.mktemp("one"), "--strategy mirrored --devices 1")


@pytest.fixture(scope="module")
def reference(one_device):
    return one_device[0]


def plain_loop():
    """Stock layers, eager steps, NumPy batches and a hand-written update."""
    import keras
    import tensorflow as tf

    from tfdist.data.synthetic_pool import generate
    from tfdist.models.build import build_model

    keras.utils.set_random_seed(3)
    model = build_model("convnet", (12, 12, 1), 10, kernels="stock")
    start = {weight.path: weight.numpy() for weight in model.weights}
    images, labels = generate((12, 12, 1), 10, 200, "train")
    shuffles = [tf.random.experimental.stateless_shuffle(np.arange(200), [3, e]) for e in (0, 1)]
    order = np.concatenate(shuffles)
    velocities, losses = [0.0] * len(model.weights), []
    for step in range(7):
        chosen = order[48 * step : 48 * (step + 1)]
        draws = tf.random.stateless_uniform([48, 4], np.array([3 + 2**32, step])).numpy()
        batch = []
        for image, (down, across, mirror, _) in zip(images[chosen], draws, strict=True):
            top, left = int(down * 9), int(across * 9)
            crop = np.pad(image, [(4, 4), (4, 4), (0, 0)])[top : top + 12, left : left + 12]
            batch.append(crop if mirror < 0.5 else crop[:, ::-1])
        with tf.GradientTape() as tape:
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(
                labels[chosen], model(np.array(batch))
            )
        losses.append(float(loss))
        for i, gradient in enumerate(tape.gradient(loss, model.weights)):
            value = model.weights[i].numpy()
            decayed = gradient.numpy() + 0.01 * value
            velocities[i] = 0.9 * velocities[i] + decayed
            model.weights[i].assign(value - 0.05 * (decayed + 0.9 * velocities[i]))
    return start, {weight.path: weight.numpy() for weight in model.weights}, losses


def test_one_device_matches_a_plain_loop(one_device):
    weights, record = one_device
    start, end, losses = plain_loop()
    assert distance(weights, end) < 1e-5
    assert distance(weights, start) > 1e-2
    timed = [window for window in record.windows if not window.warmup]
    assert sum(window.steps for window in timed) == 5
    assert sum(w.loss * w.steps for w in timed) == pytest.approx(sum(losses[2:]), rel=1e-5)
    assert record.effective.collective.name == "none"


@pytest.mark.parametrize(
    ("strategy", "devices", "collective"),
    [
        ("mirrored", 2, "ring"),
        ("mirrored", 4, "ring"),
        ("mirrored:hierarchical", 2, "hierarchical-copy"),
        ("mirrored:hierarchical", 4, "hierarchical-copy"),
        ("mirrored:one-device", 2, "one-device"),
        ("mirrored:one-device", 4, "one-device"),
        ("central-storage", 3, "central"),
        ("multiworker:ring", 2, "ring"),
        ("horovod:gloo", 2, "gloo"),
        ("horovod:mpi", 2, "mpi"),
    ],
)
def test_every_strategy_matches_one_device(tmp_path, reference, strategy, devices, collective):
    require_strategy(strategy)
    weights, record = train(tmp_path, f"--strategy {strategy} --devices {devices}")
    assert distance(weights, reference) < 1e-5
    assert (record.effective.replicas, record.effective.collective.name) == (devices, collective)
    virtual = strategy.startswith(("mirrored", "central"))
    assert record.layout.workers == (1 if virtual else devices)
    assert record.effective.shared_cores == (virtual or len(Cores.detect().physical) < devices)


@pytest.mark.parametrize(
    ("xla", "strategy"),
    [
        ("off", "mirrored"),
        ("on", "mirrored"),
        ("on", "multiworker:ring --bytes-per-pack 2000"),
        ("on", "horovod:gloo"),
        ("on", "central-storage --diagnose"),
    ],
)
def test_xla_and_stock_kernels_change_nothing(tmp_path, reference, xla, strategy):
    require_strategy(strategy.split()[0])
    flags = f"--devices 2 --xla {xla} --kernels stock --strategy {strategy}"
    weights, record = train(tmp_path, flags)
    assert distance(weights, reference) < 1e-5
    assert (record.effective.xla, record.effective.kernels) == (xla == "on", "stock")


def test_a_lone_worker_of_parameter_servers_matches_one_device(tmp_path, reference):
    flags = "--strategy parameter-server --parameter-servers 2 --xla on --diagnose"
    # On one core, TensorFlow's own pool would have one thread, which waits for itself.
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    weights, record = train(tmp_path, flags, under=one_core)
    assert distance(weights, reference) < 1e-5
    assert (record.closing.staleness, record.effective.reproducible) == ([7], True)
    assert record.effective.shared_cores
    assert all(one.cached != one.slowest_compute for one in record.controls)
    assert record.controls


@pytest.mark.parametrize(
    ("flags", "policy"),
    [
        ("--precision fp16 --strategy mirrored", "mixed_float16"),
        ("--precision bf16 --strategy horovod", "mixed_bfloat16"),
        ("--compression fp16 --strategy horovod", "float32"),
    ],
)
def test_half_precision_comes_close(tmp_path, reference, flags, policy):
    require_strategy(flags.split()[-1])
    weights, record = train(tmp_path, f"--devices 2 {flags}")
    assert 1e-6 < distance(weights, reference) < 5e-3
    assert record.effective.precision == policy
    assert record.closing.loss_scale == (2**15 if "precision fp16" in flags else None)


def test_joins_the_cluster_in_tf_config(tmp_path, reference):
    chief, worker = (f"localhost:{port}" for port in free_ports(2))
    dead_proxy = f"http://127.0.0.1:{free_ports(1)[0]}"
    children = []
    for kind in ("worker", "master"):
        config = {
            "cluster": {"master": [chief], "worker": [worker]},
            "task": {"type": kind, "index": "0", "trial": "1"},
            "environment": "cloud",
        }
        folder = tmp_path / kind
        children.append(
            subprocess.Popen(
                command(f"{TRAIN} --save-weights", folder / "w.npz", out=folder),
                env=os.environ | {"TF_CONFIG": json.dumps(config), "https_proxy": dead_proxy},
            )
        )
    assert [child.wait(400) for child in children] == [0, 0]
    assert distance(load(tmp_path / "master/w.npz"), reference) < 1e-5
    (record,) = records(tmp_path / "master")
    assert (record.effective.strategy, record.layout.devices) == ("multiworker", 2)
    assert not records(tmp_path / "worker")


def test_sagemakers_hosts_train_together(tmp_path, reference):
    hosts, (port,) = ["localhost", "127.0.0.1"], free_ports(1)
    children = [
        subprocess.Popen(
            command(
                f"{TRAIN} --port {port} --save-weights", tmp_path / "w.npz", out=tmp_path / host
            ),
            env=os.environ | {"SM_HOSTS": json.dumps(hosts), "SM_CURRENT_HOST": host},
        )
        for host in hosts
    ]
    assert [child.wait(400) for child in children] == [0, 0]
    assert distance(load(tmp_path / "w.npz"), reference) < 1e-5
    assert [record.layout.workers for record in records(tmp_path)] == [2]


@pytest.mark.parametrize("controller", ["gloo", "mpi"])
def test_runs_under_horovods_own_launchers(tmp_path, reference, controller):
    require_horovod(controller)
    horovodrun = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", "2"]
    under = (
        horovodrun
        if controller == "gloo"
        else ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    )
    weights, record = train(tmp_path, "--strategy horovod", under=under)
    assert distance(weights, reference) < 1e-5
    assert (record.layout.devices, record.effective.collective.controller) == (2, controller)
