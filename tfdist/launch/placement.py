"""Pack devices and servers onto nodes."""

import itertools
from collections.abc import Iterator, Sequence

from tfdist.spec.families.topology import Topology
from tfdist.spec.layout import DeviceType
from tfdist.spec.run_spec import RunSpec


def _capacities(spec: RunSpec, slots: Sequence[int]) -> Iterator[int]:
    """Yield each node's capacity without end, so that too large a request has a size to refuse."""
    given = [spec.devices_per_node] if spec.devices_per_node else slots
    return itertools.chain(given, itertools.repeat(given[-1]))


def fill_nodes(spec: RunSpec, slots: Sequence[int]) -> tuple[int, int]:
    """Count the devices and nodes. Nodes fill in order; with no `slots`, one holds any number."""
    if not (slots or spec.devices_per_node):
        return spec.devices or spec.nodes or 1, spec.nodes or 1
    devices = spec.devices or (
        sum(itertools.islice(_capacities(spec, slots), spec.nodes))
        if spec.nodes
        else spec.devices_per_node or 1
    )
    held = itertools.accumulate(_capacities(spec, slots))
    return devices, spec.nodes or next(n for n, total in enumerate(held, 1) if total >= devices)


def spread(
    spec: RunSpec,
    topology: Topology,
    device_type: DeviceType,
    devices: int,
    nodes: int,
    slots: Sequence[int],
) -> list[int]:
    """Return the devices on each node. They are sure to add up only for a feasible point."""
    # A user who names the nodes means all of them to be used.
    equal = topology.needs_equal_nodes(device_type)
    capacities = list(itertools.islice(_capacities(spec, slots or [devices]), nodes))
    if equal or (spec.nodes and not spec.devices_per_node and sum(capacities) != devices):
        return [devices // nodes + (node < devices % nodes) for node in range(nodes)]
    before = [0, *itertools.accumulate(capacities)]
    return [
        max(0, min(size, devices - held)) for size, held in zip(capacities, before, strict=False)
    ]


def spread_servers(servers: int, nodes: int, server_nodes: int = 0) -> list[int]:
    """Return the servers on each machine: on their own, or else on the workers', the last first."""
    if server_nodes:
        return [0] * nodes + spread_servers(servers, server_nodes)
    return [(servers + node) // nodes for node in range(nodes)]


def most_processes(workers: Sequence[int], servers: int, server_nodes: int) -> int:
    """Count the processes on the busiest node, given the workers on each."""
    beside = spread_servers(servers, len(workers), server_nodes)
    return max(map(sum, zip(workers, beside, strict=False)))
