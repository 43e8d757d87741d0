"""A node gives its workers their instructions in one file."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tfdist.results.store import RunFolder
from tfdist.spec.job import Job
from tfdist.util.gpus import Gpu

RANK_VARIABLE = "TFDIST_RANK"


class WorkOrder(BaseModel):
    """A WorkOrder is an Assignment with the node's paths and hardware filled in."""

    model_config = ConfigDict(frozen=True)

    job: Job
    local_ranks: dict[int, int]
    folder: RunFolder
    scratch: Path
    supervisor_pid: int
    launched: float
    earlier_seconds: float = 0.0
    """This is the wall time of earlier attempts."""
    cpus: dict[int, list[int]] = {}
    """This holds the CPUs of each local rank. A worker with no entry is not pinned."""
    gpus: tuple[Gpu, ...] = ()
    """These are the visible GPUs, in CUDA's order."""
    gpus_isolated: bool = False
    """The launcher shows each worker only its own GPUs."""

    @property
    def file(self) -> Path:
        return self.scratch / "order.json"

    def first_gpu(self, local_rank: int) -> int:
        return 0 if self.gpus_isolated else local_rank * self.job.local_replicas

    def gpus_of(self, local_rank: int) -> tuple[Gpu, ...]:
        first, on_gpus = self.first_gpu(local_rank), self.job.layout.device_type == "gpu"
        return self.gpus[first : first + self.job.local_replicas] if on_gpus else ()

    def events_file(self, rank: int) -> Path:
        return self.scratch / f"events-{rank}"

    def pulse_file(self, rank: int) -> Path:
        return self.scratch / f"pulse-{rank}"
