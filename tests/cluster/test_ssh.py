"""Studies over two real sshd hosts that share no disk with the user."""

import itertools
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.cluster.testbed import ROOT, address
from tests.cluster.user import AWKWARD, QUICK, gap, run, wrapped_python, write_idx
from tests.commands import records, require_horovod, require_strategy
from tests.components import require
from tests.usercode import plain_loop
from tfdist.launch.mpi import OPEN_MPI_VARIABLES, MpiHost, find_mpi, mpirun

pytestmark = pytest.mark.slow
# `micromamba create -p FOLDER -c conda-forge openmpi=5` makes this.
OPEN_MPI_5 = Path.home() / ".cache/tfdist-tests/openmpi-5"


def test_a_matrix_over_one_and_two_hosts(bed):
    require_horovod()
    require_strategy("ddp")
    out = bed.private / AWKWARD
    python = wrapped_python(bed, AWKWARD, "echo a login script that talks")
    matrix = (
        f"scale {QUICK} --hosts a,b --nodes 1,2,3 --strategy multiworker:ring,horovod,ddp"
        " --repeats 1 --no-figures"
    )
    flags = ["--remote-python", python, "--save-weights", out / "w.npz", "--format", "json"]
    flags += ["--env", f"NCCL_ALGO={AWKWARD}", "--env", "API_TOKEN=hush"]
    done = run(bed, matrix, *flags, out=out, env={"NCCL_PROTO": "Simple", "UNNAMED": "1"})

    found = {(p["strategy"], p["nodes"]): p for p in json.loads(done.stdout)["points"]}
    for strategy, collective in (
        ("multiworker:ring", "ring"),
        ("horovod", "gloo"),
        ("ddp", "gloo"),
    ):
        assert [found[strategy, nodes]["status"] for nodes in (1, 2, 3)] == ["ok", "ok", "skipped"]
        assert found[strategy, 2]["effective_collective"] == collective
        assert found[strategy, 2]["efficiency"] > 0
    weights = sorted(out.glob("w-*.npz"))
    assert len(weights) == 6
    assert all(gap(*pair) < 1e-5 for pair in itertools.pairwise(weights))
    for record in (r for r in records(out) if r.layout.nodes == 2):
        assert (record.environment.hostname, record.attempts[0].hosts) == ("n1", ["a", "b"])
        assert record.environment.variables == {"NCCL_ALGO": AWKWARD, "NCCL_PROTO": "Simple"}
        assert "started" in (out / "runs" / record.id / "worker-1.log").read_text()
    assert not any(b"hush" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert not any(list(bed.disk(host).glob("tmp/tfdist-*")) for host in "ab")
    assert not list(ROOT.glob("pwned"))
    assert "0 to run" in run(bed, matrix, *flags, out=out, env={"NCCL_PROTO": "Simple"}).stderr


def put_mnist(bed, host, examples):
    shutil.rmtree(bed.disk(host) / "mnist", ignore_errors=True)
    write_idx(bed.disk(host) / "mnist", examples)


def test_mpirun_across_hosts_on_each_hosts_own_data(bed):
    require_horovod("mpi")
    for host in "ab":
        put_mnist(bed, host, 40)
    (hostfile := bed.folder / "hostfile").write_text("# two nodes\na slots=1\nb slots=2\n")
    train = "train --model convnet --dataset mnist --batch-size 4 --epochs 1 --devices 3"
    flags = ["--hostfile", hostfile, "--data-dir", bed.private / "mnist", "--interface", "back"]
    flags += ["--setup", "export PYTHONPROFILEIMPORTTIME=1"]
    run(bed, f"{train} --strategy horovod:mpi", *flags, out=bed.private / "mpi")
    (log,) = (bed.private / "mpi").glob("runs/*/worker-2.log")
    assert "import time:" in log.read_text()  # the set-up line reached a rank that mpirun started
    (record,) = records(bed.private / "mpi")
    assert (record.effective.collective.name, record.effective.replicas) == ("mpi", 3)
    assert (record.layout.nodes, record.data.train_size) == (2, 40)


def test_open_mpi_5_keeps_to_the_interface(bed):
    require((program := OPEN_MPI_5 / "bin/mpirun").exists(), "Open MPI 5")
    assert find_mpi(str(program)) == "openmpi5"
    rank = [sys.executable, "-P", ROOT / "tests/cluster/mpi_rank.py", OPEN_MPI_5 / "lib/libmpi.so"]
    hosts = [MpiHost(address("a"), 2, rank), MpiHost(address("b"), 1, rank)]
    _, *arguments = mpirun("openmpi5", hosts, ["PASSED"], ["front", "front"])
    variables = [f"{name}={value}" for name, value in OPEN_MPI_VARIABLES.items()]
    said = bed.on("a", "timeout", 200, "env", *variables, "PASSED=x y", program, *arguments)
    # Left to itself, it also uses the network of the hosts' addresses, which is the other one.
    assert sorted(map(json.loads, said.splitlines())) == [
        [rank, host, 0 + 1 + 2, "x y", ["127.0.0.1", address(peer, "front")]]
        for rank, host, peer in ((0, "n1", "b"), (1, "n1", "b"), (2, "n2", "a"))
    ]


def test_the_users_own_code_travels_to_the_hosts(bed):
    project = shutil.copytree(plain_loop.PROJECT, bed.private / "project")
    out = bed.private / "own"
    flags = ["--code-dir", project, "--save-weights", out / "w.npz"]
    flags += ["--env", f"TFDIST_CACHE={bed.private / 'cache'}"]  # so that each has its own
    (project / "random.py").write_text("raise SystemExit('not what any library wants')")
    done = run(bed, f"train {plain_loop.FLAGS} --hosts a,b --nodes 2", *flags, out=out)
    (record,) = records(out)
    assert (record.effective.strategy, record.layout.nodes) == ("multiworker", 2)
    assert record.id.startswith("reviews_model_build-")
    assert f"validation loss {record.epochs[-1].val_loss:.4f}" in done.stderr
    assert plain_loop.gap(out / "w.npz") < 1e-5
    for host in "ab":
        assert not (bed.disk(host) / "project").exists()
        assert list(bed.disk(host).glob("cache/own/code/*/reviews/layers.py"))


def refusal(bed, *flags, text=f"train {QUICK} --hosts a,b --nodes 2"):
    stderr = run(bed, text, *flags, out=bed.private / "refused", status=2).stderr
    assert "Traceback" not in stderr
    assert not records(bed.private / "refused")
    return stderr


def test_host_keys_are_checked(bed):
    stranger = address("b", "front")
    said = refusal(bed, text=f"train {QUICK} --hosts a,{stranger}")
    assert "Host key verification failed" in said
    assert f"Run `ssh {stranger}` once" in said


def test_a_host_name_is_never_a_command(bed):
    host = "$(touch${IFS}pwned)"
    assert "is not a host" in refusal(bed, "--hosts", host)
    # A user's name is not checked so closely, and reaches ssh.
    assert f"could not be started on {host}@a" in refusal(bed, "--hosts", f"{host}@a")
    assert not list(ROOT.glob("pwned"))


def test_a_missing_python_names_the_flag(bed):
    assert "--remote-python" in refusal(bed, "--remote-python", "~/nowhere/python")


def test_hosts_must_have_the_same_versions(bed):
    (info := bed.disk("b") / "site/keras-3.0.1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: keras\nVersion: 3.0.1\n")
    python = wrapped_python(bed, "older", f"export PYTHONPATH={bed.private}/site:$PYTHONPATH")
    assert "on a and 3.0.1 on b" in refusal(bed, "--remote-python", python)

    shutil.copytree(ROOT / "tfdist", bed.disk("b") / "site/tfdist")
    (bed.disk("b") / "site/tfdist/edited.py").write_text("edited = True\n")
    assert "b has tfdist 0." in refusal(bed, "--remote-python", python)


def test_hosts_must_have_the_same_data(bed):
    put_mnist(bed, "a", 40)
    put_mnist(bed, "b", 41)
    flags = ["--dataset", "mnist", "--data-dir", bed.private / "mnist"]
    assert "40 examples at a, and another 41 examples at b" in refusal(bed, *flags)
    shutil.rmtree(bed.disk("b") / "mnist")
    assert "on b, --data-dir" in refusal(bed, *flags)


def test_peers_must_reach_each_other(bed):
    bed.link("b", "back", "down")
    peers = f"{address('a')},{address('b')}"
    assert f"a cannot reach b at {address('b')}" in refusal(bed, "--peer-addresses", peers)
    assert "port 22 is in use on a" in refusal(bed, "--port", 22)
    assert "Give --interface one of lo, front" in refusal(bed, "--interface", "ib0")


def test_mpirun_needs_ssh_between_the_hosts(bed):
    require_horovod("mpi")
    said = refusal(bed, "--strategy", "horovod:mpi")  # the hosts know no key on this network
    assert f"mpirun needs ssh from a to {address('b', 'front')}" in said


def test_the_doctor_examines_and_verifies_the_hosts(bed):
    doctor = "doctor --hosts a,b --interface back --format json"
    done = run(bed, f"{doctor} --verify --strategy multiworker:ring,multiworker:nccl")
    checks = {(c["host"], c["name"]): c for c in json.loads(done.stdout)["checks"]}
    assert checks["b", "GPUs"]["status"] == checks["all", "versions"]["status"] == "ok"
    assert address("b") in checks["all", "ports"]["finding"]
    assert (
        "ring on 2 devices on 2 nodes: weights within"
        in checks["all", "multiworker:ring"]["finding"]
    )
    assert checks["all", "multiworker:nccl"]["status"] == "skipped"

    bed.link("b", "back", "down")
    assert "failed" in run(bed, doctor, status=1).stdout
