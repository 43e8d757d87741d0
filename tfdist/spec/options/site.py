"""Declare where a study runs. These options belong to the command, and to no one run."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from tfdist.spec.launchers import LAUNCHER_CHOICES
from tfdist.spec.options.declare import Choice, Count, Option, Options, UserPath
from tfdist.util.errors import InputError

if TYPE_CHECKING:  # mypy cannot read a Literal whose values come from a table.
    LauncherChoice = str
else:
    LauncherChoice = Literal[LAUNCHER_CHOICES]


def _one_line(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("it takes one line of text")
    return text.strip()


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(=.*)?", text, re.ASCII | re.DOTALL):
        raise ValueError("it takes NAME or NAME=VALUE")
    return text


def _without_secret(line: str) -> str:
    if found := re.search(r"(\w*(KEY|TOKEN|SECRET|PASSWORD)\w*)=['\"]?[^\s$`'\"]", line):
        raise InputError(
            f"a --setup line sets {found[1]}, and such lines are stored with the results.",
            f"Export it here and pass it with --env {found[1]}, which stores only the name.",
        )
    return line


def _sbatch_option(text: str) -> str:
    if not re.fullmatch(r"(--)?[a-z][a-z-]+([= ].*)?", _one_line(text)):
        raise ValueError("it takes one of sbatch's long options, such as qos=high")
    option = re.sub(r"^([a-z-]+) +", r"\1=", text.strip().removeprefix("--"))
    if option.partition("=")[0] in ("job-name", "output", "clusters", "array", "wrap", "wait"):
        raise ValueError("tfdist could not follow such a job")
    return option


def time_limit_seconds(text: str) -> int:
    """Parse a time limit in one of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    match = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6}(?::\d{1,2}){0,2})", text.strip(), re.ASCII)
    parts = [int(part) for part in match[2].split(":")] if match else []
    units = (3600, 60, 1) if match and (match[1] or len(parts) == 3) else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    if not match or not (seconds := seconds + 86_400 * int(match[1] or 0)):
        raise ValueError("it takes minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS")
    return seconds


def _time_limit(text: str) -> str:
    time_limit_seconds(text)
    return text.strip()


Line = Annotated[str, AfterValidator(_one_line)]


class Site(Options):
    launcher: Annotated[
        LauncherChoice,
        Choice,
        Option("Cluster", "", "auto is ssh with --hosts, srun inside an allocation, else local."),
    ] = "auto"
    hosts: Annotated[
        str | None,
        Option("Cluster", "A:8,B:8", "ssh hosts with their device counts. Default: their GPUs."),
    ] = None
    hostfile: Annotated[
        UserPath | None, Option("Cluster", "FILE", "The same from an MPI-style host file.")
    ] = None
    peer_addresses: Annotated[
        str | None,
        Option("Cluster", "IP,IP", "How the hosts reach each other. Default: where ssh arrived."),
    ] = None
    interface: Annotated[
        Line | None, Option("Cluster", "NAME", "The network interface between the nodes.")
    ] = None
    port: Annotated[
        Annotated[int, Field(ge=1, le=61_000)] | None,
        Option("Cluster", "N", "The first of the workers' ports on each node. Default: free ones."),
    ] = None
    remote_python: Annotated[
        Line | None,
        Option("Cluster", "PATH", "The hosts' Python. Default: this one's path, or ~/tfdist's."),
    ] = None
    ssh_config: Annotated[
        UserPath | None, Option("Cluster", "FILE", "Use this in place of ~/.ssh/config.")
    ] = None
    env: Annotated[
        tuple[Annotated[str, AfterValidator(_variable)], ...],
        Option("Cluster", "NAME[=VALUE]", "Pass a variable to the workers. NCCL_* always are."),
    ] = ()
    setup: Annotated[
        tuple[Annotated[str, AfterValidator(_without_secret)], ...],
        Option("Cluster", "LINE", "A shell line to run first on each host or in each Slurm job."),
    ] = ()
    stage_data: Annotated[
        UserPath | None,
        Option("Cluster", "ARCHIVE", "Unpack this on each node's own disk, as --data-dir."),
    ] = None
    stage_dir: Annotated[
        UserPath | None,
        Option("Cluster", "DIR", "That disk. Default: $SLURM_TMPDIR, $LOCAL_SCRATCH or $TMPDIR."),
    ] = None

    partition: Annotated[Line | None, Option("Slurm", "NAME", "Default: the cluster's.")] = None
    account: Annotated[Line | None, Option("Slurm", "NAME", "The account to charge.")] = None
    gpu_type: Annotated[Line | None, Option("Slurm", "NAME", "As in --gres=gpu:NAME:4.")] = None
    cpus_per_task: Annotated[
        Count | None,
        Option("Slurm", "N", "CPUs for each worker. Default: an equal share of the node."),
    ] = None
    time_limit: Annotated[
        Annotated[str, AfterValidator(_time_limit)] | None,
        Option("Slurm", "H:M:S", "For each job. One that nears it checkpoints and queues again."),
    ] = None
    exclusive: Annotated[
        bool, Option("Slurm", "", "Take whole nodes, so that no neighbour skews the times.")
    ] = True
    sbatch_option: Annotated[
        tuple[Annotated[str, AfterValidator(_sbatch_option)], ...],
        Option("Slurm", "NAME=VALUE", "Any other sbatch option, such as qos=high."),
    ] = ()
    detach: Annotated[
        bool, Option("Slurm", "", "Submit and exit. The same command picks the jobs up again.")
    ] = False
