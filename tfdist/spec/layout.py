"""A Layout says how the replicas of a run are spread."""

from typing import Literal

from tfdist.spec.stored import Stored

DeviceType = Literal["cpu", "gpu"]


class Layout(Stored):
    """How the replicas are spread, and the batch sizes that follow."""

    device_type: DeviceType
    devices: int
    nodes: int
    workers: int
    threads: int
    """Per worker process."""
    batch_size: int | None
    """Per device. None only where the global batch does not divide, so the point is skipped."""
    global_batch_size: int
