"""Run on the nodes of the Slurm allocation that this process is in."""

import os
import shutil
import sys
from collections.abc import Sequence
from itertools import count, takewhile
from typing import NamedTuple

from tfdist.launch.hosts import Host
from tfdist.launch.launcher import Say
from tfdist.launch.machine import Machine
from tfdist.launch.mpi import NO_MPIRUN, find_mpi
from tfdist.launch.nodes.node import LocalNode, Node
from tfdist.launch.nodes.remote_node import AGENT
from tfdist.launch.remote_launcher import RemoteLauncher
from tfdist.launch.slurm.commands import gpus_to_ask_for, host_names, per_node
from tfdist.launch.supervision.attempt import Mpirun
from tfdist.spec.families.topology import StrategyInfo, Topology
from tfdist.spec.layout import DeviceType, Layout
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.network import Place

# srun takes these from the job's environment. They would narrow the step, or label its output.
_JOB_DEFAULTS = (
    "SRUN_CPUS_PER_TASK",
    *(f"SLURM_{name}" for name in ("CPUS_PER_TASK", "TRES_PER_TASK", "TRES_BIND", "LABELIO")),
    *(f"SLURM_{name}" for name in ("GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK", "NTASKS_PER_GPU")),
)


class _Component(NamedTuple):
    """A _Component is a whole job, or one of the parts of a heterogeneous job."""

    group: int | None = None

    def variable(self, name: str) -> str:
        return name if self.group is None else f"{name}_HET_GROUP_{self.group}"

    def get(self, name: str) -> str:
        return os.environ.get(self.variable(f"SLURM_{name}"), "")

    @property
    def node_list(self) -> str:
        return self.get("JOB_NODELIST") or self.get("NODELIST")


def _components() -> list[_Component]:
    """Return the parts of the allocation that this process is in, if it is in one."""
    if "SLURM_JOB_ID" not in os.environ:
        return []
    parts = list(takewhile(lambda part: part.node_list, map(_Component, count())))
    return parts or [_Component()] * bool(_Component().node_list)


class SrunLauncher(RemoteLauncher):
    def __init__(self, site: Site, say: Say) -> None:
        self._here: LocalNode | None = None
        self._parts = _components()
        self._part_of: dict[str, _Component] = {}
        self._gpus: dict[str, int] = {}
        for part in self._parts:
            self._gpus |= gpus_to_ask_for(part.get("JOB_ID"))
            for name in host_names(part.node_list):
                if self._part_of.setdefault(name, part) != part:
                    raise InputError(
                        f"two parts of this heterogeneous job share the node {name}.",
                        "Ask for the node once, or use --launcher local.",
                    )
        super().__init__(site, say)

    @classmethod
    def applies(cls, site: Site, topology: Topology | None) -> bool:
        return bool(_components() and (site.launcher == "slurm" or shutil.which("srun")))

    def find_hosts(self) -> list[Host]:
        return [Host(name, python=self.site.remote_python) for name in self._part_of]

    def slots(self, device_type: DeviceType) -> Sequence[int]:
        """Return each node's devices. On CPUs, those are the allocation's tasks there."""
        tasks = [n for part in self._parts for n in per_node(part.get("TASKS_PER_NODE") or "1")]
        asked = any(part.get("NTASKS") or part.get("NTASKS_PER_NODE") for part in self._parts)
        if device_type == "cpu" and asked and len(tasks) == len(self.all_hosts):
            return tasks
        if device_type == "cpu" and len(self.all_hosts) == 1:
            return []  # One machine holds any number.
        return super().slots(device_type)

    def check(self, spec: RunSpec, strategy: StrategyInfo, layout: Layout) -> None:
        if len(self._parts) > 1 and self.machine.uses_mpirun(strategy):
            raise InfeasibleError(
                f"{strategy.name} runs under mpirun, which cannot span a heterogeneous Slurm job.",
                "Use another strategy, or an allocation with no ':' in it.",
            )
        super().check(spec, strategy, layout)

    def default_threads(self, local_workers: int) -> int:
        return self.site.cpus_per_task or super().default_threads(local_workers)

    def agent_command(self, host: Host) -> list[str]:
        # The step is one task with all that the job has on the node, which the agent divides.
        step = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--nodelist={host.name}"]
        if gpus := self._gpus.get(host.name):
            # Slurm refuses --gpus-per-node where another node of the job has fewer.
            step.append(f"--gpus={gpus}")
        whole = ["--overlap", "--whole", "--cpu-bind=none", "--gpu-bind=none", "--mpi=none"]
        plain = ["--export=ALL", "--quiet", "--job-name=tfdist"]
        part = self._part_of[host.name]
        if part.group is not None:
            step.append(f"--het-group={part.group}")
        unset = dict.fromkeys([*_JOB_DEFAULTS, *map(part.variable, _JOB_DEFAULTS)])
        clean = ["env", *(word for name in unset for word in ("-u", name))]
        return [*clean, "srun", *step, *whole, *plain, host.python or sys.executable, *AGENT]

    def advise(self, host: Host, said: str) -> str:
        return "Check that the allocation is still running, or use --launcher local."

    def mpirun(self, nodes: Sequence[Node], places: Sequence[Place]) -> Mpirun:
        if (flavour := find_mpi()) is None:
            raise InfeasibleError("there is no mpirun on PATH.", NO_MPIRUN)
        # From here it finds the whole allocation, and starts its daemons with srun, not ssh.
        self._here = self._here or LocalNode(Machine())
        names = [node.name for node in nodes]
        return Mpirun(flavour, self._here, names, {"SLURM_OVERLAP": "1"}, unset=_JOB_DEFAULTS)
