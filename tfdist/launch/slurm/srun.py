"""Run on the nodes of the Slurm allocation that this process is in."""

import os
import shutil
import sys
from collections.abc import Sequence

from tfdist.launch.hosts import Host
from tfdist.launch.launcher import Say
from tfdist.launch.machine import Machine
from tfdist.launch.mpi import NO_MPIRUN, find_mpi
from tfdist.launch.nodes.node import LocalNode, Node
from tfdist.launch.nodes.remote_node import AGENT
from tfdist.launch.remote_launcher import RemoteLauncher
from tfdist.launch.slurm.commands import gpus_to_ask_for, host_names, per_node
from tfdist.launch.supervision.attempt import Mpirun
from tfdist.spec.families.topology import Topology
from tfdist.spec.layout import DeviceType
from tfdist.spec.options.site import Site
from tfdist.util.errors import InfeasibleError
from tfdist.util.network import Place

# srun takes these from the job's environment. They would narrow the step, or label its output.
_JOB_DEFAULTS = (
    "SRUN_CPUS_PER_TASK",
    *(f"SLURM_{name}" for name in ("CPUS_PER_TASK", "TRES_PER_TASK", "TRES_BIND", "LABELIO")),
    *(f"SLURM_{name}" for name in ("GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK", "NTASKS_PER_GPU")),
)


def allocated_nodes() -> str | None:
    in_job = "SLURM_JOB_ID" in os.environ
    return (
        os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST") if in_job else None
    )


class SrunLauncher(RemoteLauncher):
    def __init__(self, site: Site, say: Say) -> None:
        self._here: LocalNode | None = None
        self._gpus = gpus_to_ask_for(os.environ["SLURM_JOB_ID"])
        super().__init__(site, say)

    @classmethod
    def applies(cls, site: Site, topology: Topology | None) -> bool:
        return bool(allocated_nodes() and (site.launcher == "slurm" or shutil.which("srun")))

    def find_hosts(self) -> list[Host]:
        names = host_names(allocated_nodes() or "")
        return [Host(name, python=self.site.remote_python) for name in names]

    def slots(self, device_type: DeviceType) -> Sequence[int]:
        """Return each node's devices. On CPUs, those are the allocation's tasks there."""
        tasks = per_node(os.environ.get("SLURM_TASKS_PER_NODE", "1"))
        asked = "SLURM_NTASKS" in os.environ or "SLURM_NTASKS_PER_NODE" in os.environ
        if device_type == "cpu" and asked and len(tasks) == len(self.all_hosts):
            return tasks
        if device_type == "cpu" and len(self.all_hosts) == 1:
            return []  # One machine holds any number.
        return super().slots(device_type)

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
        clean = ["env", *(part for name in _JOB_DEFAULTS for part in ("-u", name))]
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
