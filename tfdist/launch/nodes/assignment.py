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
    """None for mpirun, which starts the workers itself."""
    unset: tuple[str, ...] = ()
    """Variables of this machine that it must not inherit."""


class Assignment(BaseModel):
    """One node's part in a run."""

    model_config = ConfigDict(frozen=True)

    job: Job
    local_ranks: dict[int, int]
    """By rank, for the workers that this node watches."""
    local_workers: int
    """All the run's workers on this machine, which divide its cores."""
    folder: Path | None
    """None where the node cannot see the results folder."""
    earlier_seconds: float = 0.0
    pin: bool = True
    own_gpus: bool = False
