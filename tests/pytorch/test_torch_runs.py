"""The command line under ddp and horovod-torch, against TensorFlow and against plain PyTorch."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.commands import SMALL, command, records, require_strategy, tfdist
from tests.data.image_files import class_files
from tests.data.original_files import idx_files, write
from tests.training.test_equivalence import distance, load
from tests.training.test_resume import last_worker, preempt, wait_for_step
from tfdist.analysis.summary import summarise
from tfdist.data.example_order import Shard, training_requests
from tfdist.data.synthetic_pool import generate
from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_run
from tfdist.util.frameworks import FOLDER_VARIABLE, environ_for, torch_folder
from tfdist.util.processes import is_alive

pytestmark = pytest.mark.slow

MODULES = Path(__file__).with_name("modules.py")
RECIPE = (
    f"{SMALL} --global-batch-size 48 --epochs 2 --seed 3 --learning-rate 0.05 --nesterov "
    "--weight-decay 0.01 --augment crop-flip --lr-warmup gradual:1"
)
OWN = "--input-shape 8,8,1 --classes 3 --dataset-size 24"


def train(folder, flags, *more, **launch):
    tfdist(f"train {flags} --save-weights", folder / "w.npz", *more, out=folder, **launch)
    (record,) = records(folder)
    return dict(sorted(load(folder / "w.npz").items())), record


def check_alike(found, expected):
    assert distance(found[0], expected[0]) < 1e-5
    for ours, theirs in zip(found[1].epochs, expected[1].epochs, strict=True):
        assert ours.val_examples == theirs.val_examples == 1000
        assert ours.logs == pytest.approx(theirs.logs, rel=1e-4)


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    return train(tmp_path_factory.mktemp("tensorflow"), f"{RECIPE} --strategy mirrored")


@pytest.mark.parametrize(
    ("strategy", "devices", "more", "collective"),
    [
        ("ddp", 2, "--diagnose --profile --tensorboard", "gloo"),
        ("ddp:gloo", 3, "--bucket-mb 0.01 --accumulate 2", "gloo"),
        ("horovod-torch", 3, "--accumulate 2", "gloo"),
        ("horovod-torch:mpi", 2, "--diagnose --timeline", "mpi"),
    ],
)
def test_it_ends_as_one_tensorflow_device_does(
    tmp_path, tensorflow, strategy, devices, more, collective
):
    require_strategy(strategy)
    found = train(tmp_path, f"{RECIPE} --strategy {strategy} --devices {devices} {more}")
    check_alike(found, tensorflow)
    record = found[1]
    effective = record.effective
    assert (effective.replicas, effective.collective.name) == (devices, collective)
    assert effective.trainable_parameters == tensorflow[1].effective.trainable_parameters
    assert (effective.initial_weights, effective.warnings) == ("Keras's", [])
    assert bool(record.controls) == ("--diagnose" in more)
    traces = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/profile/*/trace.json")]
    sums = [sum(e["name"] == "gloo:all_reduce" for e in one["traceEvents"]) for one in traces]
    assert sums == [10, 10] * ("--profile" in more)
    assert any(tmp_path.glob("runs/*/tensorboard/events*")) == ("--tensorboard" in more)
    timelines = [path.read_text() for path in tmp_path.glob("runs/*/timeline.json")]
    assert any("MPI_ALLREDUCE" in text for text in timelines) == ("--timeline" in more)


def test_torchrun_starts_the_ranks_and_keras_loads_the_model(tmp_path, tensorflow):
    import keras

    require_strategy("ddp")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    torchrun += ["--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    env = environ_for("torch", {})
    saving = ("--save-model", tmp_path / "m.keras")
    found = train(tmp_path, f"{RECIPE} --strategy ddp", *saving, under=torchrun, env=env)
    check_alike(found, tensorflow)
    assert found[1].layout.devices == 2
    model = keras.saving.load_model(tmp_path / "m.keras")
    images, labels = generate((12, 12, 1), 10, 1000, "test")
    right = (model(images).numpy().argmax(axis=1) == labels).sum()
    assert right == found[1].epochs[-1].val_correct


@pytest.mark.parametrize("optimizer", ["adam", "lars"])
def test_the_other_optimizers_agree(torch, optimizer):
    import tensorflow as tf

    from tfdist.data.pytorch.choose_torch_feed import torch_feed_for
    from tfdist.distribute.ddp import Ddp
    from tfdist.training.objective import Classification
    from tfdist.training.optimizer import OPTIMIZERS
    from tfdist.training.pytorch.torch_step import TorchStep
    from tfdist.training.trained_weights import SeparateWeights

    options = {"optimizer": optimizer, "weight_decay": 0.1, "weight_decay_on": "kernels"}
    options |= {"model": "convnet", "input_shape": "4,4,1", "label_smoothing": 0.2}
    spec = make_spec(options | {"strategy": "ddp", "device_type": "cpu", "lars_trust": 0.5})
    job = plan_run(spec, LocalLauncher(Machine()), print).job
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDIST_RANK", "0")
        group = Ddp(job, torch.device("cpu"))
    feed = torch_feed_for(spec, job.data, group.device, None)
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 10))
    kernel, bias = weights = [tf.Variable(one.detach().numpy()) for one in module.parameters()]
    theirs, ours = (
        OPTIMIZERS[optimizer](SeparateWeights(weights), spec),
        TorchStep(group, module, feed),
    )
    batches = feed.training(Shard(global_batch_size=8, replicas=1, replica_ids=range(1)), 0)
    for ours.rate in (0.1, 0.05, 0.2):
        ours(iter([parcel := next(batches)]))
        images, labels = (tensor.numpy() for tensor in feed.decode("train", parcel))
        with tf.GradientTape() as tape:
            logits = images.reshape(8, 16) @ tf.transpose(kernel) + bias
            losses = Classification(classes=10, smoothing=0.2).losses(labels, logits, training=True)
            loss = tf.reduce_mean(losses)
        theirs.apply(tape.gradient(loss, weights), ours.rate)
    for found, expected in zip(module.parameters(), weights, strict=True):
        np.testing.assert_allclose(found.detach().numpy(), expected.numpy(), atol=5e-6)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_users_module_trains_as_in_a_plain_loop(torch, tmp_path, compiles):
    from tests.pytorch.modules import small

    flags = f"--model {MODULES}:small {OWN} --global-batch-size 8 --warmup-steps 1 --steps 4"
    flags += " --strategy ddp --devices 2 --learning-rate 0.5" + " --torch-compile" * compiles
    compiled = tmp_path / "compiled"
    weights, record = train(tmp_path, flags, env={"TORCHINDUCTOR_CACHE_DIR": str(compiled)})
    assert record.effective.torch_compile == compiles
    assert any(compiled.rglob("*.so")) == compiles
    torch.manual_seed(0)
    module = small((1, 8, 8), 3)
    optimizer = torch.optim.SGD(module.parameters(), 0.5, momentum=0.9)
    images, labels = map(torch.from_numpy, generate((8, 8, 1), 3, 24, "train"))
    requests = training_requests(
        Shard(global_batch_size=8, replicas=1, replica_ids=range(1)), 24, 0
    )
    for _, (chosen, _) in zip(range(5), requests, strict=False):
        optimizer.zero_grad()
        logits = module(images[chosen.tolist()].reshape(-1, 1, 8, 8))
        torch.nn.functional.cross_entropy(logits, labels[chosen.tolist()]).backward()
        optimizer.step()
    assert distance(weights, {k: v.numpy() for k, v in sorted(module.state_dict().items())}) < 1e-5
    assert record.effective.warnings == []


def test_a_preempted_run_resumes_to_the_same_weights(tmp_path):
    require_strategy("horovod-torch")
    flags = (
        f"--model {MODULES}:with_dropout {OWN} --devices 2 --global-batch-size 16 --epochs 40 "
        "--precision fp16 --optimizer adam --strategy horovod-torch"
    )
    whole = train(tmp_path / "whole", f"{flags} --strategy ddp")  # Two ranks' sums have one order.
    step = preempt(tmp_path / "cut", f"train {flags}")
    weights, record = train(tmp_path / "cut", flags)
    assert [attempt.first_step for attempt in record.attempts] == [0, step]
    assert distance(weights, whole[0]) < 1e-6
    assert record.closing.loss_scale == whole[1].closing.loss_scale is not None
    assert record.effective.precision == "mixed_float16"


def test_a_killed_rank_leaves_no_orphan_of_its_own_or_of_the_loaders(tmp_path):
    require_strategy("ddp")
    data = write(tmp_path / "in", class_files(40))
    flags = f"train --model {MODULES}:small --dataset folder --batch-size 2 --epochs 100000"
    flags += " --strategy ddp --devices 2 --precision bf16 --checkpoint-every 0.01 --data-dir"
    env = os.environ | {"TFDIST_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen(command(flags, data, out=tmp_path), env=env) as run:
        wait_for_step(run, tmp_path, 2)
        family = psutil.Process(run.pid).children(recursive=True)
        last_worker(run).kill()
        assert run.wait(400) == 1
    assert len(family) >= 4
    deadline = time.monotonic() + 60
    while (alive := [one for one in family if is_alive(one)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert alive == []
    (record,) = records(tmp_path)
    assert "worker 1" in record.reason


def test_one_matrix_ranks_the_frameworks_together_and_skips_what_cannot_run(tmp_path):
    require_strategy("ddp")
    flags = f"scale {SMALL} --strategy mirrored,ddp,ddp:nccl --steps 2 --repeats 1 --no-figures"
    done = tfdist(f"{flags} --devices 1 --threads 1 --format json", out=tmp_path)
    statuses = {point["strategy"]: point["status"] for point in json.loads(done.stdout)["points"]}
    assert statuses == {"mirrored": "ok", "ddp": "ok", "ddp:nccl": "skipped"}
    ran = summarise([record for record in records(tmp_path) if record.status == "ok"]).points
    assert len({point.strategy_key for point in ran}) == 1
    # PyTorch's count has a gradient for the image too, which TensorFlow's leaves out.
    flops = {point.strategy: point.flops_per_example for point in ran}
    assert flops["mirrored"] < flops["ddp"] < 1.1 * flops["mirrored"]


def test_the_all_reduce_benchmark_checks_and_times_both(tmp_path):
    require_strategy("horovod-torch")
    flags = "allreduce --strategy ddp,horovod-torch --devices 2 --model convnet --max-size 4096"
    tfdist(f"{flags} --repeats 1", out=tmp_path)
    for record in (found := records(tmp_path)):
        sizes = [one.size_bytes for one in record.reductions]
        assert sizes == [1024, 4096, 4 * record.effective.trainable_parameters]
    assert [record.effective.collective.name for record in found] == ["gloo", "gloo"]


def test_it_runs_and_reports_where_tensorflow_is_not_installed(tmp_path):
    require_strategy("ddp")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("tensorflow", "keras", "horovod")):
            (packages / entry.name).symlink_to(entry)
    flags = [
        "--model",
        "convnet",
        "--no-figures",
        "--dataset",
        "mnist",
        "--strategy",
        "mirrored,ddp",
    ]
    flags += ["--data-dir", write(tmp_path / "in", idx_files()), "--devices", "1", "--epochs", "1"]
    flags += ["--batch-size", "4", "--out", tmp_path / "out", "--format", "json"]
    variables = {FOLDER_VARIABLE: str(torch_folder()), "TFDIST_CACHE": str(tmp_path / "cache")}
    done = subprocess.run(
        [tmp_path / "env/bin/python", "-m", "tfdist", "scale", *flags],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = {point["strategy"]: point for point in json.loads(done.stdout)["points"]}
    assert "TensorFlow is not installed" in found["mirrored"]["reason"]
    assert found["ddp"]["val_accuracy"] is not None
    assert any("other initial weights" in note for note in found["ddp"]["notes"])
