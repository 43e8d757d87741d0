"""Write the batch script of one point."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from tfdist.launch.scheduler import JobOrder
from tfdist.spec.options.site import Site, time_limit_seconds
from tfdist.util.errors import InputError

# Slurm may send the warning up to a minute sooner still.
WARNING_SECONDS = 120


def warning_seconds(site: Site) -> int:
    """Say how long before its time limit a job is told to checkpoint."""
    limit = time_limit_seconds(site.time_limit) if site.time_limit else 4 * WARNING_SECONDS
    return min(WARNING_SECONDS, max(15, limit // 4))


def job_options(site: Site, order: JobOrder) -> list[str]:
    layout, fullest = order.layout, order.fullest
    gpus = ":".join(filter(None, ["gpu", site.gpu_type, str(fullest)]))
    options: dict[str, object] = {
        "job-name": order.name,
        "nodes": layout.machines,
        "ntasks-per-node": max(1, fullest * layout.workers // layout.devices),
        "cpus-per-task": order.cpus_per_task,
        "mincpus": order.cpus_per_node,
        "gres": gpus if layout.device_type == "gpu" else None,
        "exclusive": site.exclusive or None,
        "mem": 0 if site.exclusive else None,  # 0 is all of it, which --exclusive does not give.
        "partition": site.partition,
        "account": site.account,
        "time": site.time_limit,
        "signal": f"B:USR1@{warning_seconds(site)}",
        "requeue": True,
        "export": "ALL",
        "output": _file_pattern(order.log),
        "open-mode": "append",
    }
    for option, given, value in (text.partition("=") for text in site.sbatch_option):
        # sbatch refuses two ways of asking for the same thing.
        rival = (
            "mem" if option.startswith("mem-per-") else "gres" if option.startswith("gpus") else ""
        )
        options.pop(rival, None)
        options[option] = value if given else True
    return [
        f"--{option}" + ("" if value is True else f"={value}")
        for option, value in options.items()
        if value is not None
    ]


def render_script(site: Site, options: Sequence[str], command: Sequence[str]) -> str:
    parts = (option.partition("=") for option in options)
    directives = [
        f"#SBATCH {name}{given}{given and _quoted(value)}" for name, given, value in parts
    ]
    # A login shell defines `module`.
    shell = "#!/bin/bash -l" if site.setup else "#!/bin/bash"
    body = ["set -e", *site.setup, f"exec {shlex.join(command)}"]
    return "\n".join([shell, *directives, "", *body, ""])


def _file_pattern(path: Path) -> str:
    """Escape a log's path. Slurm expands %j and the like in it, unless it has a backslash."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")


def _quoted(value: str) -> str:
    """Quote a value for sbatch, which is no shell but knows quotes, backslashes and comments."""
    if "\n" in value or "\r" in value:
        raise InputError(f"a batch script cannot hold {value!r}.", "Leave the line break out.")
    if re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII):
        return value
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
