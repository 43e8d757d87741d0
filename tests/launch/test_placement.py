import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.commands import require_horovod
from tests.components import require
from tests.machines import plan
from tfdist.launch.mpi import MpiHost, find_mpi, mpirun
from tfdist.launch.placement import fill_nodes, spread
from tfdist.spec.families.topology import Rendezvous
from tfdist.spec.run_spec import make_spec
from tfdist.spec.strategies import STRATEGIES


def packed(slots, family="horovod", **options):
    spec = make_spec(options)
    return spread(spec, STRATEGIES[family].topology, "gpu", *fill_nodes(spec, slots), slots)


def test_nodes_fill_in_order():
    assert packed([8, 8, 8], devices=16) == [8, 8]
    assert packed([8, 8], devices=12) == [8, 4]
    assert packed([8, 8], "multiworker", devices=12) == [6, 6]
    assert packed([8, 8], devices=4, nodes=2) == [2, 2]
    assert packed([8, 4], nodes=2) == [8, 4]
    assert packed([8, 8], devices=6, devices_per_node=4) == [4, 2]


@given(st.lists(st.integers(1, 16), min_size=1, max_size=8), st.data())
@settings(derandomize=True, deadline=None)
def test_packing_places_every_device_on_the_fewest_nodes(slots, data):
    devices = data.draw(st.integers(1, sum(slots)))
    shares = packed(slots, devices=devices)
    assert sum(shares) == devices
    assert shares[:-1] == slots[: len(shares) - 1]
    assert 0 < shares[-1] <= slots[len(shares) - 1]


@pytest.mark.slow
def test_gloo_ranks_are_those_that_horovodrun_would_give():
    require_horovod()
    from horovod.runner.common.util import hosts

    job, names = plan(strategy="horovod")[0].job, ["a", "a", "a", "b", "c", "c"]
    for slot in hosts.get_host_assignments(hosts.parse_hosts("a:3,b:1,c:2"), 6):
        peers = Rendezvous(rank=slot.rank, hosts=names, addresses=["a:1"], interface=lambda: "eth0")
        variables = job.topology.rendezvous_variables(job.spec, peers)
        for name in ("rank", "size", "local_rank", "local_size", "cross_rank", "cross_size"):
            assert variables[f"HOROVOD_{name.upper()}"] == str(getattr(slot, name))


def test_mpichs_mpirun_gives_each_host_its_own_ranks_and_command(tmp_path):
    require(shutil.which("mpirun.mpich"), "MPICH")
    assert find_mpi("mpirun.mpich") == "mpich"
    probe = (
        "import os, sys; from tfdist.spec.cluster import mpi_rank; "
        "open(f'{sys.argv[1]}-{mpi_rank(os.environ)}-{os.environ[\"MPI_LOCALNRANKS\"]}', 'w')"
    )
    hosts = [
        MpiHost(address, ranks, [sys.executable, "-c", probe, str(tmp_path / name)])
        for address, ranks, name in (("127.0.0.1", 2, "it's a"), ("127.0.0.2", 1, "b"))
    ]
    command = mpirun("mpich", hosts, [], ["lo", "lo"])
    subprocess.run(["mpirun.mpich", "-launcher", "fork", *command[1:]], check=True, timeout=100)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b-2-1", "it's a-0-2", "it's a-1-2"]


def test_a_lone_host_has_no_count_which_intel_mpi_would_take_for_its_name():
    command = mpirun("mpich", [MpiHost("localhost", 3, ["work"])], [])
    assert command == ["mpirun", "-hosts", "localhost", "-n", "3", "work"]
