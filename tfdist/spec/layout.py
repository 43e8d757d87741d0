"""A Layout says how the replicas of a run are spread."""

from typing import Literal, NamedTuple

from tfdist.spec.stored import Stored

DeviceType = Literal["cpu", "gpu"]


class Placement(NamedTuple):
    """A Placement counts the devices of a run's fullest node, and of its emptiest."""

    most: int
    least: int

    @property
    def is_uneven(self) -> bool:
        return self.most - self.least > 1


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
    emptiest_node: int | None = None

    @property
    def placement(self) -> Placement | None:
        known = self.fullest_node and self.emptiest_node
        return Placement(self.fullest_node or 0, self.emptiest_node or 0) if known else None

    @property
    def is_uneven(self) -> bool:
        return bool(self.placement and self.placement.is_uneven)

    @property
    def processes(self) -> int:
        return self.workers + self.servers

    @property
    def machines(self) -> int:
        return self.nodes + self.server_nodes
