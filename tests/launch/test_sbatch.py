"""Planning for a partition of GPU nodes. Only what sinfo says of them is made up."""

from pathlib import Path

import pytest

from tfdist.launch.slurm import partition
from tfdist.launch.slurm.partition import Partition, read_partition
from tfdist.launch.slurm.slurm_scheduler import SlurmScheduler
from tfdist.results.store import Store
from tfdist.spec.options.declare import validated
from tfdist.spec.options.site import Site, time_limit_seconds
from tfdist.study.queue.queue_plan import plan_queue
from tfdist.study.queue.ticket import Outcome, Request, Ticket
from tfdist.study.study import Study
from tfdist.util.errors import InputError

FIXTURES = Path(__file__).parents[1] / "fixtures"
SINFO = """\
c1|cpu*|64|(null)
g1|gpu|32|gpu:v100:4(S:0-1),nvme:1
g2|gpu|32|gpu:v100:4(S:0-1)
g3|gpu|32|gpu:v100:2
g4|gpu|48|gpu:a100:8,gpu:t4:1
p1|plain|16|gpu:2
"""


def test_a_partition_is_its_commonest_kind_of_node():
    assert read_partition(SINFO, None, None) == Partition("cpu", 1, 64)
    assert read_partition(SINFO, "gpu", "v100") == Partition("gpu", 2, 32, 4, "v100")
    assert read_partition(SINFO, "plain", None) == Partition("plain", 1, 16, 2)
    with pytest.raises(InputError, match="--gpu-type one of a100, t4, v100"):
        read_partition(SINFO, "gpu", None)


@pytest.fixture
def queued(monkeypatch):
    monkeypatch.setattr(partition, "slurm", lambda *_: SINFO)

    def plan(site, **axes):
        site = validated(
            Site, {"partition": "gpu", "gpu_type": "v100", "remote_python": "py"} | site
        )
        scheduler = SlurmScheduler.open(site, None, print)
        return plan_queue(Study(axes).expand(), 1, scheduler, Store(Path("/my results")), print)

    return plan


def test_each_job_is_sized_for_its_point_on_the_compute_nodes(queued):
    points = queued({}, strategy=["multiworker:nccl", "horovod"], devices=[2, 6, 12])
    sizes = [
        [
            line.partition("=")[2]
            for line in p.script.text.splitlines()
            if "nodes=" in line or "per-node" in line or "gres" in line
        ]
        for p in points
    ]
    assert sizes == [
        ["1", "1", "gpu:v100:2"],
        ["2", "1", "gpu:v100:3"],
        [],
        ["1", "2", "gpu:v100:2"],
        ["2", "4", "gpu:v100:4"],
        [],
    ]
    assert "12 devices need 3 nodes, and the partition gpu has 2" in points[2].run.reason


def test_on_shared_nodes_every_gpu_gets_as_many_cpus(queued):
    points = queued({"exclusive": False}, strategy=["mirrored", "horovod"], devices=[2])
    assert [p.script.options[2:4] for p in points] == [
        ["--ntasks-per-node=1", "--cpus-per-task=16"],
        ["--ntasks-per-node=2", "--cpus-per-task=8"],
    ]


def test_a_point_under_other_conditions_is_another_job(queued):
    sites = [
        {},
        {"env": ("NCCL_ALGO=Tree",)},
        {"interface": "ib0"},
        {"sbatch_option": ("constraint=x",)},
    ]
    assert len({queued(site)[0].ticket.folder for site in sites}) == 4
    assert queued({"time_limit": "5", "env": ("TOKEN=1",)})[0].ticket == queued({})[0].ticket


def test_a_whole_script(queued):
    site = {
        "account": 'my "lab" $(id)',
        "cpus_per_task": 8,
        "time_limit": "1-12",
        "setup": ("module load cuda/12", "export NCCL_DEBUG=WARN"),
        "sbatch_option": ("--qos high", "mem-per-gpu=40G", "contiguous"),
    }
    (point,) = queued(site, strategy=["horovod"], devices=[8])
    script = point.script.text.replace(point.ticket.job_name, "tfdist-POINT")
    script = script.replace(point.ticket.folder.name, "POINT")
    assert script == (FIXTURES / "sbatch/horovod-8-gpus.sh").read_text()


def test_a_value_cannot_add_a_line_to_the_script():
    with pytest.raises(InputError, match="one line"):
        validated(Site, {"account": "lab\nrm -r ~"})


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30", 1800), ("1:30", 90), ("2:00:05", 7205), ("1-2", 93_600), ("1-2:03", 93_780)],
)
def test_time_limits_read_as_slurm_reads_them(text, seconds):
    assert time_limit_seconds(text) == seconds


def test_a_stored_ticket_still_opens():
    (folder,) = (FIXTURES / "format-1/results/slurm").iterdir()
    request, outcome = Ticket(folder).read(Request), Ticket(folder).read(Outcome)
    assert (request.spec.model, request.job_id, outcome.ended) == ("convnet", 1, True)
