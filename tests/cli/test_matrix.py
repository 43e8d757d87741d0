"""Matrices with real workers: storing, resuming, failing and being stopped."""

import json
import os
import pty
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.cluster.user import saved_step, wait_for_checkpoint
from tests.commands import SMALL, command, points, records, require_strategy, tfdist
from tests.components import require
from tfdist.util.network import free_ports

pytestmark = pytest.mark.slow

QUICK = f"{SMALL} --batch-size 8 --steps 3 --warmup-steps 1 --repeats 1"
ENDLESS = f"train {SMALL} --devices 2 --batch-size 8 --steps 100000000"


def starts(out):
    return {record.id: [attempt.started for attempt in record.attempts] for record in records(out)}


def test_a_matrix_reports_resumes_and_redoes_only_what_is_lost(tmp_path):
    matrix = f"scale {QUICK} --strategy multiworker:ring --devices 1,2 --format json"
    done = tfdist(f"{matrix} --price-per-gpu-hour 3.6", out=tmp_path)
    one, two = json.loads(done.stdout)["points"]
    assert two["efficiency"] == pytest.approx(one["step_seconds"] / two["step_seconds"])
    assert two["images_per_second"] == pytest.approx(16 / two["step_seconds"])
    assert two["cost_usd"] == pytest.approx(2 * two["train_seconds"] / 1000)
    assert list((tmp_path / "figures").glob("*.png"))
    assert "tensorflow" not in done.stderr.lower().replace(str(tmp_path).lower(), "")
    assert len({len(cpus) for r in records(tmp_path) for cpus in r.effective.worker_cpus}) == 1

    before = starts(tmp_path)
    damaged = sorted(tmp_path.rglob("record.json"))[0]
    damaged.write_text("{")
    assert "will run again" in tfdist(matrix, "--no-figures", out=tmp_path).stderr
    after = starts(tmp_path)
    assert [name for name in before if after[name] != before[name]] == [damaged.parent.name]
    assert (damaged.parent / "record-replaced-1.json").read_text() == "{"


def test_divergence_is_a_result_that_does_not_stop_the_rest(tmp_path):
    matrix = f"scale {QUICK} --learning-rate 1e30,0.01 --no-figures"
    tfdist(matrix, out=tmp_path, status=1)
    assert {(p["status"], p["failure_kind"]) for p in points(tmp_path)} == {
        ("failed", "diverged"),
        ("ok", None),
    }
    assert not (tmp_path / "figures").exists()
    (diverged,) = (record for record in records(tmp_path) if record.status == "failed")
    assert diverged.windows  # the curve up to there is kept
    before = starts(tmp_path)
    tfdist(matrix, out=tmp_path, status=1)
    assert starts(tmp_path) == before
    tfdist(f"{matrix} --rerun failed", out=tmp_path, status=1)
    assert [name for name, now in starts(tmp_path).items() if now != before[name]] == [diverged.id]


def test_out_of_memory_is_recorded_with_advice(tmp_path):
    limited = ["prlimit", f"--data={6 * 2**30}"]
    flags = "--model convnet --input-shape 64,64,3 --batch-size 1000000 --device-type cpu"
    tfdist(f"train {flags}", out=tmp_path, under=limited, status=1)
    (record,) = records(tmp_path)
    assert record.failure_kind == "out_of_memory"
    assert "smaller batch" in record.reason


def workers_of(parent, count):
    """The worker processes, once they are under way."""
    deadline = time.monotonic() + 200
    while time.monotonic() < deadline and parent.poll() is None:
        found = [
            child
            for child in psutil.Process(parent.pid).children(recursive=True)
            if child.status() != psutil.STATUS_ZOMBIE
            and child.cmdline()[3:4] == ["tfdist.worker.process"]
        ]
        if len(found) == count:
            events = Path(found[0].cmdline()[-1]).parent.glob("events-*")
            if sum("Joined" in path.read_text() for path in events) == count:
                return found
        time.sleep(0.2)
    parent.kill()
    return pytest.fail("the workers did not start")


def assert_gone(workers):
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize("strategy", ["multiworker:ring", "horovod:gloo"])
def test_one_killed_worker_ends_the_group(tmp_path, strategy):
    require_strategy(strategy)
    parent = subprocess.Popen(command(f"{ENDLESS} --strategy {strategy}", out=tmp_path))
    workers = workers_of(parent, 2)
    victim = workers[-1]
    variables = victim.environ()
    rank = variables.get("HOROVOD_RANK") or json.loads(variables["TF_CONFIG"])["task"]["index"]
    victim.kill()
    assert parent.wait(60) == 1
    assert_gone(workers)
    (record,) = records(tmp_path)
    assert record.failure_kind == "crashed"
    assert record.reason.startswith(f"worker {rank} ")
    assert f"worker-{rank}.log" in record.reason


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_stopping_the_command_leaves_no_worker(tmp_path, number, status):
    parent = subprocess.Popen(command(f"{ENDLESS} --strategy multiworker:ring", out=tmp_path))
    workers = workers_of(parent, 2)
    parent.send_signal(number)
    assert parent.wait(60) == status
    assert_gone(workers)


def test_an_interrupted_run_is_resumed_and_both_attempts_count(tmp_path):
    train = f"train {SMALL} --batch-size 8 --steps 300"
    parent = subprocess.Popen(
        command(train, out=tmp_path),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    workers_of(parent, 1)
    parent.send_signal(signal.SIGINT)
    assert parent.wait(60) == 130
    assert records(tmp_path)[0].failure_kind == "interrupted"
    tfdist(train, out=tmp_path)
    (record,) = records(tmp_path)
    assert [attempt.failure_kind for attempt in record.attempts] == ["interrupted", None]
    assert points(tmp_path)[0]["wall_seconds"] == pytest.approx(
        sum(attempt.wall_seconds for attempt in record.attempts)
    )


def as_task(addresses, index):
    cluster = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    return os.environ | {"TF_CONFIG": json.dumps(cluster)}


def start_by_hand(*each_tasks_flags, out):
    addresses = [f"127.0.0.1:{port}" for port in free_ports(len(each_tasks_flags))]
    return [
        subprocess.Popen(command(f"train {SMALL} {flags}", out=out), env=as_task(addresses, index))
        for index, flags in enumerate(each_tasks_flags)
    ]


def test_workers_given_different_commands_refuse_to_train(tmp_path):
    other = "--batch-size 8 --seed 5 --hang-timeout 70"
    children = start_by_hand("--batch-size 16", other, out=tmp_path)
    assert [child.wait(200) for child in children] == [1, 1]
    (record,) = records(tmp_path)
    assert (record.failure_kind, record.windows) == ("workers_differ", [])
    assert "workers 0 and 1 differ in --batch-size, --seed, --hang-timeout" in record.reason


def test_a_peer_may_pause_for_longer_than_tensorflow_allows(tmp_path):
    flags = "--batch-size 8 --steps 100000000 --checkpoint-every 0.1"
    chief, peer = tasks = start_by_hand(flags, flags, out=tmp_path)
    try:
        wait_for_checkpoint(chief, tmp_path)
        (worker,) = workers_of(peer, 1)
        worker.suspend()
        time.sleep(13)
        step = saved_step(tmp_path)
        worker.resume()
        wait_for_checkpoint(chief, tmp_path, after=step)
        assert [task.poll() for task in tasks] == [None, None]
        workers = [worker, *workers_of(chief, 1)]
    finally:
        for task in tasks:
            task.kill()
            task.wait()
    assert_gone(workers)


def test_a_peer_that_never_starts_is_named(tmp_path):
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    env = as_task(addresses, 0)
    done = tfdist(f"train {SMALL} --startup-timeout 5", out=tmp_path, env=env, status=1)
    assert addresses[1] in done.stderr
    assert records(tmp_path)[0].failure_kind == "startup_timeout"


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        train = f"train {SMALL} --strategy multiworker --port {port}"
        assert f"port {port} is in use" in tfdist(train, out=tmp_path, status=1).stderr
    assert records(tmp_path)[0].failure_kind == "port_in_use"


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a disk of 1 MiB."""
    allowed = subprocess.run(["unshare", "--mount", "true"], capture_output=True)
    require(allowed.returncode == 0, "the right to mount")
    (disk := tmp_path / "disk").mkdir()
    mount = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size=1m none {disk}; "$@"', "-"]
    # The shell holds the disk until its input closes.
    holder = subprocess.Popen(
        [*mount, "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    yield Path(f"/proc/{holder.pid}/root{disk}")
    holder.communicate()


def test_weights_that_find_a_full_disk_are_kept_and_delivered_later(tmp_path, small_disk):
    (small_disk / "filler").write_bytes(bytes(2**20))
    train = f"train {SMALL} --batch-size 8 --steps 3 --save-weights {small_disk}/w.npz"
    done = tfdist(train, out=tmp_path / "out")
    (record,) = records(tmp_path / "out")
    kept = record.kept_outputs["save_weights"]
    assert record.status == "ok"
    assert f"w.npz could not be written, so it is kept as {kept}" in done.stderr
    weights = dict(np.load(kept))
    (small_disk / "filler").unlink()
    tfdist(train, out=tmp_path / "out")
    (again,) = records(tmp_path / "out")
    assert (again.attempts, again.kept_outputs) == (record.attempts, {})
    np.testing.assert_equal(dict(np.load(small_disk / "w.npz")), weights)


def test_a_closed_terminal_stops_a_run_as_an_interrupt_does(tmp_path):
    terminal, line = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), line)
    endless = command(f"train {SMALL} --batch-size 8 --steps 100000000", out=tmp_path)
    # The tests may run under nohup, whose children ignore the hang-up.
    parent = subprocess.Popen(
        ["env", "--default-signal=HUP", "setsid", "--ctty", *endless], **streams
    )
    try:
        os.close(line)
        workers_of(parent, 1)
        os.close(terminal)
        assert parent.wait(timeout=120) == 130
    finally:
        parent.kill()
    assert [record.failure_kind for record in records(tmp_path)] == ["interrupted"]


def test_a_full_disk_loses_no_result(tmp_path, small_disk):
    out = small_disk
    train = f"train {SMALL} --batch-size 8 --steps 300"
    environment = os.environ | {"TFDIST_CACHE": str(tmp_path / "cache")}
    parent = subprocess.Popen(
        command(train, out=out), env=environment, stderr=subprocess.PIPE, text=True
    )
    workers_of(parent, 1)
    with pytest.raises(OSError, match="No space"):
        (out / "filler").write_bytes(bytes(2**21))
    said = parent.communicate(timeout=200)[1]
    assert parent.returncode == 1
    assert "No space left on device" in said
    assert "Traceback" not in said
    assert [record.status for record in records(tmp_path / "cache")] == ["ok"]
    assert [record.failure_kind for record in records(out)] == ["interrupted"]
    assert "No space left" in tfdist(train, out=out, status=1).stderr  # before any worker starts


def test_a_cap_stops_a_study_and_leaves_the_rest_to_do(tmp_path):
    matrix = f"scale {QUICK} --seed 1,2 --price-per-gpu-hour 3600 --format json"
    done = tfdist(f"{matrix} --max-cost 0.5", out=tmp_path)
    assert "Stopped: the study reached its --max-cost of $0.50" in done.stderr
    (record,) = records(tmp_path)
    assert record.failure_kind == "interrupted"
    assert record.wall_seconds >= 0.5  # at a dollar a second
    assert "would make 2 runs" in tfdist(f"{matrix} --dry-run --format table", out=tmp_path).stdout
