"""What travels to a node, and from there to its workers."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tfdist.results.store import RunFolder
from tfdist.spec.job import Job
from tfdist.util.gpus import Gpu

RANK_VARIABLE = "TFDIST_RANK"


class WorkOrder(BaseModel):
    """An assignment with the node's own paths and hardware filled in."""

    model_config = ConfigDict(frozen=True)

    job: Job
    local_ranks: dict[int, int]
    folder: RunFolder
    scratch: Path
    supervisor_pid: int
    launched: float
    earlier_seconds: float = 0.0
    """The wall time of earlier attempts."""
    cpus: dict[int, list[int]] = {}
    """By local rank. A worker with no entry stays where it was started."""
    gpus: tuple[Gpu, ...] = ()
    """The visible ones, in CUDA's order."""
    own_gpus: bool = False
    """The launcher shows each worker only its own GPUs."""

    @property
    def file(self) -> Path:
        return self.scratch / "order.json"

    def first_gpu(self, local_rank: int) -> int:
        return 0 if self.own_gpus else local_rank * self.job.local_replicas

    def gpus_of(self, local_rank: int) -> tuple[Gpu, ...]:
        first, on_gpus = self.first_gpu(local_rank), self.job.layout.device_type == "gpu"
        return self.gpus[first : first + self.job.local_replicas] if on_gpus else ()

    def events_file(self, rank: int) -> Path:
        return self.scratch / f"events-{rank}"

    def pulse_file(self, rank: int) -> Path:
        return self.scratch / f"pulse-{rank}"
