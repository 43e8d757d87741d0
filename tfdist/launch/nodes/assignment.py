"""A launcher sends these to a node, to say what it is to start."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tfdist.spec.job import Job


@dataclass(frozen=True)
class Process:
    command: list[str]
    environment: dict[str, str]
    rank: int | None = None
    """This is None for mpirun, which starts the workers itself."""
    unset: tuple[str, ...] = ()
    """The process must not inherit these variables of this machine."""


class Assignment(BaseModel):
    """An Assignment is one node's part in a run."""

    model_config = ConfigDict(frozen=True)

    job: Job
    local_ranks: dict[int, int]
    """This maps the rank of each worker that this node watches to its local rank."""
    local_workers: int
    """This counts all the run's workers on this machine, which divide its cores."""
    folder: Path | None
    """This is the run's folder, or None where the node cannot see it."""
    earlier_seconds: float = 0.0
    pin: bool = True
    gpus_isolated: bool = False
