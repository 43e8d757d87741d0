"""Studies through a real two-node Slurm."""

import json
import tarfile

import pytest

from tests.cluster.testbed import ROOT, wait_for
from tests.cluster.user import (
    AWKWARD,
    LONG,
    QUICK,
    run,
    saved_step,
    start,
    wait_for_checkpoint,
    wrapped_python,
    write_idx,
)
from tests.commands import records, require_horovod, require_strategy

pytestmark = pytest.mark.slow

SLURM = "--launcher slurm --device-type cpu"


@pytest.fixture(scope="module", autouse=True)
def slurm(testbed):
    testbed.start_slurm()


@pytest.fixture
def out(bed, request):
    yield bed.folder / request.node.name
    wait_for(lambda: not bed.jobs(), "the queue to empty", 60)


def test_a_matrix_is_detached_and_picked_up_again(bed, out):
    require_horovod()
    out /= AWKWARD
    matrix = f"scale {QUICK} {SLURM} --nodes 1,2,3 --strategy multiworker:ring,horovod --repeats 1"
    matrix += " --no-figures"
    flags = ["--setup", "export NCCL_ALGO=Ring", "--sbatch-option", f"comment={AWKWARD}"]
    flags += ["--env", "API_TOKEN=hush", "--time-limit", "1:00:00", "--format", "json"]
    planned = json.loads(run(bed, matrix, *flags, "--dry-run", out=out).stdout)["points"]
    assert [p["status"] for p in planned] == ["planned", "planned", "skipped"] * 2
    assert not out.exists()
    defaults = {"SBATCH_TIMELIMIT": "10", "SBATCH_JOB_NAME": "mine", "SQUEUE_PARTITION": "other"}

    assert (
        "Points still to come: 4"
        in run(bed, matrix, *flags, "--detach", out=out, env=defaults).stderr
    )
    listed = bed.on("user", "squeue", "--noheader", "--format=%D|%l|%k").splitlines()
    assert set(listed) == {f"{nodes}|1:00:00|{AWKWARD}" for nodes in (1, 2)}
    scripts = {path.read_text() for path in out.glob("slurm/*/job.sh")}
    assert scripts == {p["script"] for p in planned if p["script"]}

    done = run(bed, matrix, *flags, out=out)
    assert "0 jobs to submit" in done.stderr
    found = {(p["strategy"], p["nodes"]): p for p in json.loads(done.stdout)["points"]}
    for strategy in ("multiworker:ring", "horovod"):
        assert [found[strategy, nodes]["status"] for nodes in (1, 2, 3)] == ["ok", "ok", "skipped"]
        assert found[strategy, 2]["efficiency"] > 0
    for record in (r for r in records(out) if r.layout.nodes == 2):
        assert record.attempts[0].hosts == ["n1", "n2"]
        assert record.environment.switches == {"NCCL_ALGO": "Ring"}
    assert not any(b"hush" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert not list(ROOT.glob("pwned")) + list(bed.folder.rglob("pwned"))
    assert "0 jobs to submit, 0 already" in run(bed, matrix, *flags, out=out).stderr
    more = json.loads(run(bed, matrix, *flags, "--diagnose", "--dry-run", out=out).stdout)["points"]
    assert [p["runs_left"] for p in more] == [1, 1, 0] * 2


def test_a_job_has_a_node_for_its_server_and_is_billed_for_it(bed, out):
    train = f"train {QUICK} {SLURM} --strategy parameter-server --separate-servers"
    done = run(bed, f"{train} --price-per-node-hour 2 --format json", out=out)
    (point,) = json.loads(done.stdout)["points"]
    assert (point["nodes"], point["server_nodes"], point["usd_per_hour"]) == (1, 1, 4)
    assert records(out)[0].attempts[0].hosts == ["n1", "n2"]


def test_a_shared_node_gives_a_server_cores_of_its_own(bed, out):
    train = f"train {QUICK} {SLURM} --strategy parameter-server --no-exclusive --cpus-per-task 1"
    run(bed, train, "--setup", "echo cores $SLURM_CPUS_ON_NODE; exit", out=out, status=1)
    assert "cores 2" in next(out.glob("slurm/*/job.log")).read_text()


def test_a_job_near_its_limit_is_queued_again_and_ctrl_c_cancels_it(bed, out):
    write_idx(bed.folder / "mnist", 64)
    with tarfile.open(archive := bed.folder / "mnist.tar.gz", "w:gz") as tar:
        tar.add(bed.folder / "mnist", "mnist")
    train = f"train {LONG} {SLURM} --dataset mnist --steps 100000000 --stage-data {archive}"
    process = start(bed, f"{train} --stage-dir {bed.private}", out=out)
    wait_for_checkpoint(process, out)
    assert any(list(bed.disk(host).glob("tfdist-data-*/files/mnist")) for host in "ab")
    (job,) = bed.jobs()
    bed.on("user", "scancel", "--batch", "--signal=USR1", job)  # what --signal sends near the limit
    wait_for(lambda: records(out)[0].attempts[-1].first_step, "the job to resume")
    assert bed.jobs() == [job]

    wait_for_checkpoint(process, out, after=records(out)[0].attempts[-1].first_step)
    process.terminate()
    assert process.wait(100) == 130
    (record,) = records(out)
    assert [attempt.failure_kind for attempt in record.attempts] == ["preempted", "interrupted"]
    assert saved_step(out) == sum(window.steps for window in record.windows)
    wait_for(lambda: not any(list(bed.disk(h).glob("tfdist-data-*")) for h in "ab"), "cleaning", 30)


def test_killing_the_command_cancels_its_jobs(bed, out):
    matrix = f"scale {QUICK} {SLURM} --nodes 2 --seed 1,2"
    process = start(bed, matrix, "--setup", "sleep 1000", out=out)

    def under_way():
        ids = [json.loads(path.read_text())["job_id"] for path in out.glob("slurm/*/request.json")]
        return sum(map(bool, ids)) == 2 and list(out.glob("slurm/*/job.log"))

    wait_for(under_way, "both jobs")
    process.kill()
    process.wait()
    wait_for(lambda: not bed.jobs(), "the jobs to be cancelled", 30)


def test_a_job_that_fails_before_tfdist_starts_is_recorded(bed, out):
    run(bed, f"train {QUICK} {SLURM}", "--setup", "module-that-is-missing", out=out, status=1)
    (record,) = records(out)
    assert record.failure_kind == "crashed"
    assert "module-that-is-missing: command not found" in record.reason


def test_what_slurm_cannot_give_is_refused_before_queueing(bed, out):
    def refusal(*flags):
        return run(bed, f"train {QUICK} {SLURM}", *flags, out=out, status=2).stderr

    assert "Did you mean main?" in refusal("--partition", "mian")
    assert "no GPUs of the type 'a100'" in refusal("--gpu-type", "a100")
    assert "unrecognized option" in refusal("--sbatch-option", "no-such-thing=1")


def test_every_agent_is_given_all_the_jobs_gpus_on_its_node(bed, out):
    shown = bed.folder / "shown"
    python = wrapped_python(bed, "show", f"echo $(hostname) $CUDA_VISIBLE_DEVICES $3 >>{shown}")
    train = f"train {QUICK} --launcher slurm --strategy multiworker --devices 4 --device-type gpu"
    refused = run(bed, train, "--remote-python", python, out=out, status=2)
    assert "GPUs were asked for, and n1 has none" in refused.stderr  # as only the job can find
    for asked in ("--gpus=3", "--ntasks-per-node=2 --gpus-per-task=v100:1"):
        run(bed, "doctor --remote-python", python, under=["salloc", "-N2", *asked.split()])
    agents = sorted(line.split()[:2] for line in shown.read_text().splitlines() if "agent" in line)
    assert agents == [["n1", "0,1"], ["n1", "0,1"], ["n2", "0"], ["n2", "0,1"]]
    assert "n1 0,1 tfdist.study.queue.batch_job" in shown.read_text()


def test_inside_an_allocation_it_uses_srun(bed, out):
    require_horovod("mpi")
    # A task's CPU count would narrow a step that inherited it. No node can give this one.
    job = ["salloc", "-N2", "env", "SRUN_CPUS_PER_TASK=999"]
    run(bed, f"train {QUICK} --nodes 2 --strategy horovod:mpi", out=out, under=job)
    (record,) = records(out)
    assert (record.attempts[0].hosts, record.effective.collective.name) == (["n1", "n2"], "mpi")
    assert not (out / "slurm").exists()


def test_a_heterogeneous_allocation_is_used_whole(bed, out):
    job = ["salloc", "-N1", "-n1", "--gpus=1", ":", "-N1", "-n1", "--gres=gpu:2"]
    python = wrapped_python(bed, "het", f'echo "$CUDA_VISIBLE_DEVICES" > {out}.$(hostname)')
    run(bed, f"train {QUICK} --nodes 2 --remote-python", python, out=out, under=job)
    assert records(out)[0].attempts[0].hosts == ["n1", "n2"]
    assert [out.with_suffix(f".n{n}").read_text() for n in (1, 2)] == ["0\n", "0,1\n"]
    require_horovod("mpi")
    refused = run(bed, f"train {QUICK} --strategy horovod:mpi", out=out, under=job, status=2)
    assert "heterogeneous" in refused.stderr


def test_a_job_runs_horovod_with_pytorch(bed, out):
    require_strategy("horovod-torch")
    run(bed, f"train {QUICK} {SLURM} --nodes 2 --strategy horovod-torch", out=out)
    (record,) = records(out)
    assert (record.attempts[0].hosts, record.effective.replicas) == (["n1", "n2"], 2)


@pytest.mark.parametrize("strategy", ["horovod", "ddp"])
def test_started_by_srun_only_the_chief_writes_a_record(bed, out, strategy):
    require_strategy(strategy)
    run(bed, f"train {QUICK} --strategy {strategy}", out=out, under=["srun", "-N2", "-n2"])
    (record,) = records(out)
    assert (record.layout.nodes, record.effective.replicas, record.status) == (2, 2, "ok")
