"""A Slurm partition's nodes, as far as a login node can know them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tfdist.install.horovod.detect import HorovodInstall, install_key
from tfdist.launch.launcher import Say, Target
from tfdist.launch.machine import Machine
from tfdist.launch.slurm.commands import GPU_GRES, SlurmError, slurm
from tfdist.spec.layout import DeviceType, Layout
from tfdist.spec.options.site import Site
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import StrategyInfo
from tfdist.util.cores import Cores
from tfdist.util.errors import InfeasibleError, InputError, suggest
from tfdist.util.gpus import Gpu, GpuInventory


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
    except SlurmError as error:
        raise InputError(error.cause, "Run this on one of the cluster's login nodes.") from None
    return read_partition(table, site.partition, site.gpu_type)


def read_partition(table: str, wanted: str | None, gpu_type: str | None) -> Partition:
    """The commonest kind of node in it, from sinfo's line for each node and partition."""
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


class _Described(Machine):
    """Trusts what only a job can find out. Each job judges its point again, on its own nodes."""

    same_python = True

    def device_type(self, requested: str) -> DeviceType:
        return "gpu" if requested == "gpu" or (requested == "auto" and self.gpu_count) else "cpu"

    def horovod(self) -> HorovodInstall:
        if self.same_python:
            install_key()  # it need not load here, but it must be installed
        return HorovodInstall("", gloo=True, mpi=True, nccl=True)


class PartitionTarget(Target):
    queued = True

    def __init__(self, site: Site, partition: Partition) -> None:
        gpus = (Gpu(partition.gpu_type or "GPU", "", (0, 0)),) * partition.gpus
        cores = Cores((tuple((cpu,) for cpu in range(partition.cpus)),))
        machine = _Described(cores, GpuInventory(len(gpus), gpus))
        machine.same_python = not (site.remote_python or site.setup)
        super().__init__(machine)
        self.site = site
        self.partition = partition

    def slots(self, device_type: DeviceType) -> Sequence[int]:
        return super().slots(device_type) or [1]

    def default_threads(self, local_workers: int) -> int:
        return self.site.cpus_per_task or super().default_threads(local_workers)

    def prepare(self, spec: RunSpec, say: Say, *, look_only: bool) -> PreparedData | None:
        """Here, since compute nodes often have no internet, and a mistake should not queue."""
        if archive := self.site.stage_data:
            if not archive.is_file():
                raise InputError(
                    f"{archive} is not a file.", "Give --stage-data a tar or zip file."
                )
            return None
        if spec.data_dir and not spec.data_dir.exists():
            say(f"Warning: {spec.data_dir} is not on this machine. The compute nodes must have it.")
            return None
        return super().prepare(spec, say, look_only=look_only)

    def check(self, spec: RunSpec, strategy: StrategyInfo, layout: Layout) -> None:
        partition = self.partition
        if layout.nodes > partition.nodes:
            raise InfeasibleError(
                f"{layout.devices} devices need {layout.nodes} nodes, and the partition "
                f"{partition.name} has {partition.nodes}.",
                "Use fewer --devices or --nodes, more --devices-per-node, or another --partition.",
            )
        if layout.device_type == "gpu" and not 0 < layout.devices <= partition.gpus * layout.nodes:
            raise InfeasibleError(
                f"the nodes of {partition.name} have {partition.gpus} GPUs each, "
                f"too few for {layout.devices} devices on {layout.nodes}.",
                "Use more --nodes, or another --partition.",
            )
