import json

import pytest

from tfdist.launch.cluster_environment import detect_member
from tfdist.launch.nodes.process_group import Process, full_environment
from tfdist.spec.families.topology import Rendezvous
from tfdist.spec.strategies import STRATEGIES
from tfdist.util.errors import InputError

TWO = {"worker": ["a:1", "b:1"]}


def config(cluster=TWO, kind="worker", index=0, **extra):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}, **extra})


def place(environ, family=None):
    member = detect_member(environ, family and STRATEGIES[family].topology)
    return member.rank, member.workers, member.local_rank, member.local_workers, member.nodes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (config(index=1), (1, 2, 0, 1, 2)),
        (config({"worker": ["b:1"], "chief": ["a:1"]}), (1, 2, 0, 1, 2)),
        (
            config({"master": ["a:1"], **{"worker": ["b:1"]}}, "master", "0", job={}),
            (0, 2, 0, 1, 2),
        ),
        (config({"worker": ["a:1", "A:2", "b:1", "b:2"]}, index="3"), (3, 4, 1, 2, 2)),
        (config({"worker": ["localhost:1", "127.0.0.1:2", "[::1]:3"]}, index=2), (2, 3, 2, 3, 1)),
        (config(TWO | {"evaluator": ["c:1"], "ps": []}), (0, 2, 0, 1, 2)),
    ],
)
def test_tf_config_as_services_write_it(text, expected):
    assert place({"TF_CONFIG": text}) == expected


def test_sagemakers_hosts_form_a_cluster_unless_something_else_has():
    job = {"SM_HOSTS": '["algo-1", "algo-2", "algo-3"]', "SM_CURRENT_HOST": "algo-2"}
    assert place(job) == (1, 3, 0, 1, 3)
    assert detect_member(job, port=2223).addresses == ("algo-1:2223", "algo-2:2223", "algo-3:2223")
    assert place(job | {"TF_CONFIG": config()}) == (0, 2, 0, 1, 2)
    assert detect_member({"SM_HOSTS": '["algo-1"]', "SM_CURRENT_HOST": "algo-1"}) is None
    for wrong in ({"SM_CURRENT_HOST": "algo-9"}, {"SM_HOSTS": "[algo-1,algo-2]"}):
        with pytest.raises(InputError, match="SageMaker's variables make no sense"):
            detect_member(job | wrong)


@pytest.mark.parametrize("text", ["", " ", "{}", '{"environment": "cloud"}'])
def test_no_cluster(text):
    assert detect_member({"TF_CONFIG": text}) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (config().replace('"', "'"), "single quotes"),
        ("{", "not valid JSON"),
        ("[1]", "not a JSON object"),
        (json.dumps({"cluster": TWO}), "both a cluster object and a task"),
        (config({"ps": ["c:1"]}, "ps"), "servers and no workers"),
        (config(kind="evaluator"), "evaluator"),
        (config(kind="chief"), "no such task"),
        (config({"worker": ["a:1", "a:1"]}), "lists a:1 twice"),
        (config({"worker": ["a:0"]}), "port 0"),
        (config({"worker": ["a"]}), "not HOST:PORT"),
        (config({"worker": "a:1"}), "not a list"),
        (config(index=2), "index from 0 to 1"),
        (config(index=-1), "index from 0 to 1"),
        (json.dumps({"sparseCluster": {}}), "enableDynamicWorker"),
    ],
)
def test_a_bad_tf_config_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        detect_member({"TF_CONFIG": text})


def test_tensorflow_gets_a_plain_cluster_exempt_from_the_proxy(monkeypatch):
    text = config({"worker": ["[fd00::2]:2"], "master": ["a:1"]}, environment="cloud")
    member = detect_member({"TF_CONFIG": text})
    monkeypatch.setenv("no_proxy", "corp")
    monkeypatch.delenv("no_grpc_proxy", raising=False)
    peers = Rendezvous(rank=member.rank, hosts=(), addresses=member.addresses, interface=str)
    given = STRATEGIES["multiworker"].topology.rendezvous_variables(None, peers)
    variables = full_environment(Process([], given))
    assert json.loads(variables["TF_CONFIG"]) == {
        "cluster": {"worker": ["a:1", "[fd00::2]:2"]},
        "task": {"type": "worker", "index": 1},
    }
    assert variables["no_grpc_proxy"] == "corp,a,fd00::2"


@pytest.mark.parametrize(
    "names",
    [
        "HOROVOD_RANK HOROVOD_SIZE HOROVOD_LOCAL_RANK HOROVOD_LOCAL_SIZE",
        "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK "
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS",
    ],
)
def test_ranks_from_launchers(names):
    environ = dict(zip(names.split(), "5814", strict=True)) | {"TF_CONFIG": config()}
    assert place(environ, "horovod") == (5, 8, 1, 4, 2)
    assert place(environ, "multiworker") == (0, 2, 0, 1, 2)
    with pytest.raises(InputError, match="make no sense"):
        detect_member(dict(zip(names.split(), "9814", strict=True)))


def test_srun_gives_ranks_by_node_whatever_its_distribution():
    step = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 5, "NODEID": 1, "LOCALID": 1, "PROCID": 4}
    step |= {"STEP_NODELIST": "a,b,c", "STEP_TASKS_PER_NODE": "2(x2),1"}
    environ = {f"SLURM_{name}": str(value) for name, value in step.items()}
    assert place(environ) == (3, 5, 1, 2, 3)
    assert detect_member(environ, port=9000).addresses == (
        "a:9000",
        "a:9001",
        "b:9000",
        "b:9001",
        "c:9000",
    )
    assert (
        detect_member(environ | {"SLURM_STEP_ID": "1"}).addresses
        != detect_member(environ).addresses
    )
    assert detect_member(environ | {"SLURM_PTY_PORT": "1"}) is None
    assert detect_member(environ | {"SLURM_STEP_NUM_TASKS": "1"}) is None


def test_a_rank_of_thousands_of_digits_makes_no_sense():
    names = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    with pytest.raises(InputError, match="make no sense"):
        detect_member({f"HOROVOD_{name}": "9" * 5000 for name in names})
