"""Describe a process's place among workers that an external launcher started."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Origin = Literal["TF_CONFIG", "SM_HOSTS", "horovodrun", "mpirun", "srun", "torchrun"]

RANK_VARIABLES: tuple[tuple[Origin, tuple[str, ...]], ...] = (
    # It is first, since mpirun may have started it.
    ("torchrun", ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")),
    ("horovodrun", ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE")),
    ("mpirun", tuple(f"OMPI_COMM_WORLD_{n}" for n in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    ("mpirun", tuple(f"MV2_COMM_WORLD_{n}" for n in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    ("mpirun", ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")),
)
"""These are each launcher's names for the rank, the size, the local rank and the local size."""


@dataclass(frozen=True, kw_only=True)
class Member:
    """A Member is one worker or server of a cluster that `origin` started."""

    origin: Origin
    rank: int
    workers: int
    local_rank: int
    local_workers: int
    nodes: int
    addresses: tuple[str, ...] = ()
    """Each worker may listen at its address, by rank. There are none where the launcher itself
    brings the workers together."""
    gpus: int | None = None
    """This is how many GPUs each worker was given, where the launcher says so."""
    servers: int = 0
    """Their ranks and addresses follow the workers', and so do their local ranks."""
    local_servers: int = 0
    server_nodes: int = 0

    @property
    def processes(self) -> int:
        return self.workers + self.servers

    @property
    def local_processes(self) -> int:
        return self.local_workers + self.local_servers

    @property
    def serves(self) -> bool:
        return self.rank >= self.workers


def mpi_rank(environ: Mapping[str, str]) -> int:
    """Return the rank that mpirun gave this process."""
    names = (names[0] for origin, names in RANK_VARIABLES if origin == "mpirun")
    return next(int(environ[name]) for name in names if name in environ)
