"""Find the CPU cores that this process may use, and divide them among workers."""

import math
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

SYSFS_CPUS = Path("/sys/devices/system/cpu")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def pin(cpus: list[int]) -> None:
    """Keep this process on `cpus`, where the system can. Threads made later inherit it."""
    if hasattr(os, "sched_setaffinity"):
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), cpus)


def physical_core(cpu: int, sysfs: Path = SYSFS_CPUS) -> int:
    """Return the lowest CPU number among the hyper-threads of `cpu`'s core."""
    siblings = _read(sysfs / f"cpu{cpu}/topology/thread_siblings_list")
    return int(siblings.replace("-", ",").split(",")[0]) if siblings else cpu


def cpu_quota(root: Path = CGROUP_ROOT, membership: Path = Path("/proc/self/cgroup")) -> float:
    """Return how many CPUs' worth of time this process's control groups allow."""
    quotas = [math.inf]
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        innermost = Path(group.lstrip("/"))
        for level in (innermost, *innermost.parents):
            folder = root / controllers / level
            limit = _read(folder / "cpu.max").split() or [
                _read(folder / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
            ]
            if limit[0].isdigit():
                quotas.append(int(limit[0]) / int(limit[1]))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


@dataclass(frozen=True)
class Cores:
    """Cores holds physical cores, each a tuple of its hyper-threads, grouped by NUMA node."""

    numa_nodes: tuple[tuple[tuple[int, ...], ...], ...]

    @classmethod
    def detect(
        cls, cpus: list[int] | None = None, quota: float | None = None, sysfs: Path = SYSFS_CPUS
    ) -> Self:
        """Find the cores in the affinity mask, and keep no more than the quota can keep busy."""
        nodes: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for cpu in cpus or allowed_cpus():
            links = list((sysfs / f"cpu{cpu}").glob("node[0-9]*"))
            node = int(links[0].name.removeprefix("node")) if links else 0
            nodes[node][physical_core(cpu, sysfs)].append(cpu)
        left = max(1.0, cpu_quota() if quota is None else quota)
        # Under a quota, an unshared core is worth more than a second thread on a shared one.
        width = None if left >= len(cpus or allowed_cpus()) else 1
        kept = []
        for _, cores in sorted(nodes.items()):
            usable = [tuple(threads[:width]) for threads in cores.values()]
            usable = usable[: int(min(left, len(usable)))]
            left -= len(usable)
            if usable:
                kept.append(tuple(usable))
        return cls(tuple(kept))

    @property
    def physical(self) -> list[tuple[int, ...]]:
        return [core for node in self.numa_nodes for core in node]

    @property
    def cpus(self) -> list[int]:
        return [cpu for core in self.physical for cpu in core]

    def share(self, workers: int) -> int:
        """Return the threads that each of `workers` gets when they divide the cores equally."""
        if workers == 1:
            return len(self.cpus)
        return max(1, len(self.physical) // workers * self._threads_per_core)

    def allot(self, workers: int, threads: int) -> list[list[int]]:
        """Return each worker's CPUs: whole, unshared cores if there are enough, else shared ones.

        What a worker gets does not depend on how many others there are, so that a one-device
        baseline runs on the same amount of hardware as each worker of a larger run.
        """
        if threads >= len(self.cpus):
            return [self.cpus] * workers
        size = math.ceil(threads / self._threads_per_core)
        within_nodes = [group for node in self.numa_nodes for group in _groups(list(node), size)]
        for groups in (within_nodes, _groups(self.physical, size)):
            if len(groups) >= workers:
                cpus = [[cpu for core in group for cpu in core] for group in groups[:workers]]
                return [share[:threads] for share in cpus]
        return [self.cpus] * workers

    @property
    def _threads_per_core(self) -> int:
        return min(len(core) for core in self.physical)


def _groups(cores: list[tuple[int, ...]], size: int) -> list[list[tuple[int, ...]]]:
    return [cores[start : start + size] for start in range(0, len(cores) - size + 1, size)]
