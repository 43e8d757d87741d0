"""What goes wrong on real hosts. The `bed` fixture checks that no process is left behind."""

import signal

import pytest

from tests.cluster.testbed import address, wait_for
from tests.cluster.user import (
    ENDLESS,
    LONG,
    WORKER,
    gap,
    run,
    saved_step,
    start,
    wait_for_checkpoint,
)
from tests.commands import points, records, require_horovod

pytestmark = pytest.mark.slow

HOSTS = "--hosts a,b --interface back"


@pytest.fixture
def out(bed, request):
    return bed.private / request.node.name


def test_a_run_outlives_a_killed_worker_and_a_killed_command(bed, out):
    train = f"train {LONG} --steps 1000 --learning-rate 0.001 --save-weights"
    on_hosts = [out / "faulty.npz", *HOSTS.split(), "--nodes", "2", "--retries", "1"]
    process = start(bed, train, *on_hosts, out=out)
    wait_for_checkpoint(process, out)
    bed.running("b", WORKER)[0].kill()
    wait_for(lambda: len(records(out)[0].attempts) == 2, "the second try")
    wait_for_checkpoint(process, out, after=saved_step(out))
    process.kill()
    process.wait()
    wait_for(lambda: not bed.leftovers(), "the workers to leave", 30)
    assert not any(list(bed.disk(host).glob("tmp/tfdist-*")) for host in "ab")
    step = saved_step(out)

    assert f"resuming from step {step:,}" in run(bed, train, *on_hosts, out=out).stderr
    (record,) = records(out)
    assert [a.failure_kind for a in record.attempts] == ["crashed", "interrupted", None]
    assert 0 < record.attempts[1].first_step < record.attempts[2].first_step == step
    assert sum(window.steps for window in record.windows) == 1005
    assert points(out)[0]["wall_seconds"] == pytest.approx(
        sum(a.wall_seconds for a in record.attempts)
    )
    assert not saved_step(out)
    run(bed, train, out / "plain.npz", out=out / "plain")
    assert gap(out / "faulty.npz", out / "plain.npz") < 1e-5


def test_a_killed_server_is_named_and_ends_the_workers(bed, out):
    servers = "--strategy parameter-server --separate-servers --devices 2 --interface back"
    process = start(bed, f"train {LONG} --steps 100000000 --hosts a:2,b {servers}", out=out)
    wait_for_checkpoint(process, out)
    assert len(bed.running("a", WORKER)) == 2
    (server,) = bed.running("b", WORKER)
    server.kill()
    assert process.wait(100) == 1
    (record,) = records(out)
    assert record.reason.startswith("server 0 on b was killed by signal 9")
    assert (record.layout.nodes, record.layout.server_nodes) == (1, 1)
    assert (record.attempts[0].hosts, record.effective.reproducible) == (["a", "b"], False)


def test_a_frozen_worker_is_named_and_the_study_goes_on(bed, out):
    require_horovod()
    matrix = f"scale {LONG} {HOSTS} --strategy horovod --nodes 2 --repeats 1 --hang-timeout 4"
    process = start(bed, f"{matrix} --steps 100000000,2 --no-figures", out=out)
    wait_for_checkpoint(process, out)
    bed.running("b", WORKER)[0].suspend()
    assert process.wait(200) == 1
    by_steps = {record.spec.steps: record for record in records(out)}
    assert by_steps[2].status == "ok"
    frozen = by_steps[100000000]
    assert frozen.failure_kind == "hung"
    assert frozen.reason.startswith("worker 1 on b was frozen")
    assert "worker-1.log, and ends:" in frozen.reason


def test_a_worker_that_is_cut_off_from_its_peers_is_named(bed, out):
    process = start(bed, f"{ENDLESS} {HOSTS} --hang-timeout 3", out=out)
    wait_for_checkpoint(process, out)
    bed.link("b", "back", "down")
    assert process.wait(100) == 1
    (record,) = records(out)
    assert record.failure_kind == "hung"
    assert record.reason.startswith(f"worker 1 on b was cut off: a cannot reach {address('b')}")


def test_a_host_ends_its_workers_when_ssh_falls_silent(bed, out):
    process = start(bed, f"{ENDLESS} {HOSTS}", out=out)
    wait_for_checkpoint(process, out)
    bed.link("b", "front", "down")
    wait_for(lambda: not bed.running("b", WORKER), "b to give up", 30)
    assert process.wait(100) == 1
    (record,) = records(out)
    assert record.failure_kind == "host_lost"
    assert record.reason.startswith("worker 1 on b is gone: contact with b was lost")


def test_ctrl_c_brings_a_checkpoint_back(bed, out):
    process = start(bed, f"{ENDLESS} {HOSTS} --checkpoint-every 0", out=out)
    log = "tmp/tfdist-*/events-0"
    wait_for(lambda: any("Window" in p.read_text() for p in bed.disk("a").glob(log)), "a step")
    wait_for(
        lambda: sum(p.read_text().count("Window") for p in bed.disk("a").glob(log)) > 2, "more"
    )
    process.send_signal(signal.SIGINT)
    assert process.wait(100) == 130
    (record,) = records(out)
    assert record.failure_kind == "interrupted"
    assert saved_step(out) == sum(window.steps for window in record.windows) > 0
    assert f"resumes it from step {saved_step(out):,}" in record.reason
