"""Run Slurm's commands, and parse what they print."""

import os
import re
import subprocess
from collections.abc import Mapping

from tfdist.launch.scheduler import SchedulerError
from tfdist.util.errors import InputError

COMMAND_SECONDS = 120  # A busy controller makes its clients wait and retry.
# A user's defaults for these commands would hide jobs and nodes.
_FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_")
GPU_GRES = re.compile(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)")
"""This finds the type and the count in text such as gpu:v100:4(S:0-1)."""


def slurm(*command: str, environ: Mapping[str, str] | None = None) -> str:
    """Run one of Slurm's commands, and return what it prints."""
    try:
        done = subprocess.run(
            command,
            env={n: v for n, v in (environ or os.environ).items() if not n.startswith(_FILTERS)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise InputError(
            f"Slurm's {command[0]} is not on PATH.",
            "Run this on one of the cluster's login nodes, or load its Slurm module.",
        ) from None
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{command[0]} gave no answer in {COMMAND_SECONDS} s.") from None
    if done.returncode:
        raise SchedulerError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def host_names(node_list: str) -> list[str]:
    """Have Slurm expand a node list. TensorFlow's resolver fails on some, such as n[1-2]-ib."""
    if "[" not in node_list:
        return node_list.split(",")
    return slurm("scontrol", "show", "hostnames", node_list).split()


def gpus_to_ask_for(job_id: str) -> dict[str, int]:
    """Count the GPUs that a step on each node must ask for, to get all that the job has there.

    A step that names none repeats the job's request, which is right only for a count per node. It
    would ask one node for a whole `--gpus`, get one task's `--gpus-per-task`, or get none of
    those that came with `--exclusive`.
    """
    # The first part of a heterogeneous job is shown with all the others after it.
    details = slurm("scontrol", "--details", "show", "job", job_id).split("\nJobId=")[0]
    if re.findall(r"\bTresPer(\w+)=\S*gpu", details) == ["Node"]:
        return {}
    return {
        host: sum(int(count) for _, count in GPU_GRES.findall(gres))
        for nodes, gres in re.findall(r"^\s+Nodes=(\S+) .*GRES=(\S*gpu\S*)", details, re.MULTILINE)
        for host in host_names(nodes)
    }


def per_node(text: str) -> list[int]:
    """Expand counts as Slurm writes them: 2(x3),1 is 2, 2, 2, 1."""
    counts: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"(\d{1,6})(?:\(x(\d{1,5})\))?", part.strip())):
            raise InputError(f"Slurm's count of tasks, {text!r}, cannot be read.")
        counts += [int(match[1])] * int(match[2] or 1)
    return counts


def environ_without_job() -> dict[str, str]:
    """Return this environment, less what an enclosing job would hand down to a new one."""
    kept = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
    inherited = ("SLURM_", "SLURMD_", "PMI_", "PMIX_", "TF_CONFIG", "CUDA_VISIBLE_DEVICES")
    return {n: v for n, v in os.environ.items() if n in kept or not n.startswith(inherited)}
