"""Peers is how a worker talks to the others of its run, in any framework."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Peers(ABC):
    """Peers joins `workers` processes that hold equal numbers of replicas.

    Every worker must call the collective methods (`gather`, `count_replicas`, `share`, `barrier`
    and `close`) in the same order.
    """

    rank: int
    workers: int
    local_replicas = 1
    servers = 0
    server_cores: Sequence[tuple[str, int]] = ()
    """The chief knows the host and number of each core that a server may use."""
    computes = True
    """This is False only on stand-in GPUs, whose results are whatever their memory held."""
    connection_errors: tuple[type[Exception], ...] = ()
    """A collective raises one of these when a peer has left."""

    @property
    def replicas(self) -> int:
        return self.workers * self.local_replicas

    @property
    def server_stopping(self) -> bool:
        """Say whether a server was told to stop. Only the chief need know."""
        return False

    def dismiss_servers(self) -> None:  # noqa: B027
        """Tell the servers, if there are any, that they will not be needed again."""

    @property
    def replica_ids(self) -> range:
        """Return the global numbers of this worker's replicas."""
        return range(self.rank * self.local_replicas, (self.rank + 1) * self.local_replicas)

    @abstractmethod
    def gather(self, values: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
        """Return every worker's `values` exactly, as one row per worker. This runs on the hosts."""

    @abstractmethod
    def count_replicas(self) -> int:
        """Count the replicas by summing ones through the very all-reduce that gradients take."""

    def share(self, message: bytes) -> bytes:
        """Return the chief's `message` on every worker. It is for kilobytes, not for weights."""
        size = int(self.gather([len(message)])[0, 0])
        if not size:
            return b""
        words = np.frombuffer(message[:size].ljust(size + -size % 4), np.uint32)
        return bytes(self.gather(words)[0].astype(np.uint32))[:size]

    def barrier(self) -> None:
        self.gather([0.0])

    def close(self) -> None:
        """Leave together, since workers that exit at different times fail each other."""
        self.barrier()
