"""A Layout says how the replicas of a run are spread."""

from typing import Literal

from tfdist.spec.stored import Stored

DeviceType = Literal["cpu", "gpu"]


class Layout(Stored):
    """A Layout counts a run's devices, nodes and workers, and gives the batch sizes that follow."""

    device_type: DeviceType
    devices: int
    nodes: int
    workers: int
    threads: int
    """Each worker process has this many threads."""
    batch_size: int | None
    """This is a device's largest batch, or None in a point skipped as it does not divide."""
    global_batch_size: int
    servers: int = 0
    """These processes hold weights and no replica."""
    server_nodes: int = 0
    """These machines hold only servers, and are no part of `nodes`."""
    fullest_node: int | None = None
    """The fullest node holds this many devices. None means that it is not known."""

    @property
    def even_share(self) -> int:
        """Count the devices of the fullest node if they were spread evenly."""
        return -(-self.devices // self.nodes)

    @property
    def is_uneven(self) -> bool:
        return (self.fullest_node or 0) > self.even_share

    @property
    def processes(self) -> int:
        return self.workers + self.servers

    @property
    def machines(self) -> int:
        return self.nodes + self.server_nodes
