import math

import pytest

from tfdist.util.cores import Cores, cpu_quota


@pytest.fixture
def sysfs(tmp_path):
    """Two NUMA nodes of 14 cores. CPUs n and n + 28 are hyper-threads of one core."""
    for cpu in range(56):
        core = cpu % 28
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(f"{core},{core + 28}\n")
        (tmp_path / f"cpu{cpu}/node{core // 14}").mkdir()
    return tmp_path


@pytest.mark.parametrize("workers", [2, 4, 7, 14, 28])
def test_workers_get_whole_cores_of_their_own(sysfs, workers):
    cores = Cores.detect(list(range(56)), math.inf, sysfs)
    threads = cores.share(workers)
    shares = cores.allot(workers, threads)
    assert threads == 56 // workers
    assert sorted(cpu for share in shares for cpu in share) == list(range(56))
    assert all(len({cpu % 28 for cpu in share}) == threads // 2 for share in shares)
    assert cores.allot(1, threads) == shares[:1]


def test_a_worker_stays_within_a_numa_node_where_it_can(sysfs):
    shares = Cores.detect(list(range(28)), math.inf, sysfs).allot(4, 5)
    assert [share[0] for share in shares] == [0, 5, 14, 19]


def test_too_many_workers_share_everything(sysfs):
    assert Cores.detect([3, 4], math.inf, sysfs).allot(3, 1) == [[3, 4]] * 3


def test_a_quota_limits_the_cores_used(sysfs):
    assert Cores.detect(list(range(56)), 4.5, sysfs).cpus == [0, 1, 2, 3]
    assert Cores.detect(list(range(56)), 0.2, sysfs).cpus == [0]


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        (
            "3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_cgroup_quotas(tmp_path, line, files, expected):
    for name, text in {"membership": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path, tmp_path / "membership") == expected
