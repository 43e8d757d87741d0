"""Describe a Slurm partition's nodes, as far as a login node can know them."""

from collections import Counter
from dataclasses import dataclass

from tfdist.launch.scheduler import SchedulerError
from tfdist.launch.slurm.commands import GPU_GRES, slurm
from tfdist.spec.options.site import Site
from tfdist.util.errors import InputError, suggest


@dataclass(frozen=True)
class Partition:
    name: str
    nodes: int
    cpus: int
    gpus: int = 0
    gpu_type: str = ""


def find_partition(site: Site) -> Partition:
    try:
        table = slurm("sinfo", "--noheader", "--Node", "--all", "--format=%N|%P|%c|%G")
    except SchedulerError as error:
        raise InputError(error.cause, "Run this on one of the cluster's login nodes.") from None
    return read_partition(table, site.partition, site.gpu_type)


def read_partition(table: str, wanted: str | None, gpu_type: str | None) -> Partition:
    """Describe a partition by its commonest kind of node, from sinfo's line for each node."""
    rows = [line.strip().split("|") for line in table.splitlines() if line.count("|") == 3]
    known = sorted({row[1].rstrip("*") for row in rows})
    names = (
        wanted.split(",") if wanted else [row[1][:-1] for row in rows if row[1].endswith("*")][:1]
    )
    if not names:
        raise InputError(
            "the cluster has no default partition.", f"Give --partition one of {', '.join(known)}."
        )
    for name in set(names) - set(known):
        raise InputError(f"there is no partition named {name!r}.", suggest(name, known))
    nodes = {
        row[0]: (int(row[2]), GPU_GRES.findall(row[3]))
        for row in rows
        if row[1].rstrip("*") in names
    }
    label = ",".join(names)
    types = sorted({kind for _, gres in nodes.values() for kind, _ in gres})
    if gpu_type and gpu_type not in types:
        fix = suggest(gpu_type, types) if any(types) else "Leave --gpu-type out."
        raise InputError(f"the partition {label} has no GPUs of the type {gpu_type!r}.", fix)
    if not gpu_type and len(types) > 1:
        raise InputError(
            f"the partition {label} has several types of GPU, and points would land on any.",
            f"Give --gpu-type one of {', '.join(filter(None, types))}.",
        )
    kind = gpu_type or "".join(types)
    shapes = [(sum(int(n) for k, n in gres if k == kind), cpus) for cpus, gres in nodes.values()]
    shapes = [shape for shape in shapes if shape[0] or not types]
    (gpus, cpus), _ = max(Counter(shapes).items(), key=lambda item: (item[1], item[0]))
    return Partition(label, sum(count >= gpus for count, _ in shapes), cpus, gpus, kind)
