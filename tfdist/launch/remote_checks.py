"""Check that remote nodes are alike and can reach each other, before a run is started."""

import itertools
from collections.abc import Sequence

from tfdist.launch.hosts import Host
from tfdist.launch.machine import Machine
from tfdist.launch.nodes.node import Node, wait_all
from tfdist.launch.nodes.service import Service
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.spec.prepared_data import PreparedData
from tfdist.util.errors import InputError
from tfdist.util.network import Place

OPEN_PORTS = (
    "Allow all TCP between the nodes, and from nowhere else. If they know each other by other "
    "addresses, give --peer-addresses or --interface."
)
_MAY_DIFFER = ("nvidia_driver",)


def differences(
    hosts: Sequence[Host],
    machines: Sequence[Machine],
    requested: str,
    loop: str,
    libraries: tuple[str, ...],
) -> list[str]:
    """List how any node differs from the first in a way that would spoil a run."""

    def facts(machine: Machine) -> dict[str, str]:
        kind = machine.device_type(requested, LOOPS[loop].framework)
        environment = machine.environment(kind, loop=loop, libraries=libraries)
        model = {"the GPU model": environment.device_model} if kind == "gpu" else {}
        return {"the kind of device": kind, **model, **environment.all_versions}

    first, *others = map(facts, machines)
    return [
        f"{name} is {first.get(name, 'missing')} on {hosts[0].name} "
        f"and {other.get(name, 'missing')} on {host.name}."
        for host, other in zip(hosts[1:], others, strict=True)
        for name in first | other
        if first.get(name) != other.get(name) and name not in _MAY_DIFFER
    ]


def check_alike(
    hosts: Sequence[Host],
    machines: Sequence[Machine],
    requested: str,
    loop: str,
    libraries: tuple[str, ...],
) -> None:
    for machine, name in itertools.product(machines, libraries):
        machine.library(name)  # A node without it costs only the points that need it.
    if found := differences(hosts, machines, requested, loop, libraries):
        raise InputError(
            found[0], "Use like machines with the same versions. `tfdist doctor` lists them."
        )


def check_same_data(
    nodes: Sequence[Node], data: Sequence[PreparedData | None], like: PreparedData | None
) -> None:
    found = [(node.name, one) for node, one in zip(nodes, data, strict=True) if one]
    found = [("the start of the study", like), *found] if like else found
    for name, one in found:
        if one.fingerprint != found[0][1].fingerprint:
            sizes = [
                f"{d.train_size:,} examples at {where}" for where, d in (found[0], (name, one))
            ]
            raise InputError(
                f"the nodes' {one.name} differ: {sizes[0]}, and another {sizes[1]}.",
                "Put the same files in --data-dir on every node.",
            )


def unreachable(nodes: Sequence[Node], places: Sequence[Place], port: int | None) -> list[str]:
    """Have every node connect to every other, at `port` or else at a free one."""
    addresses = [place.address for place in places]
    if len(set(addresses)) < len(addresses):
        twice = next(address for address in addresses if addresses.count(address) > 1)
        names = [node.name for node, at in zip(nodes, addresses, strict=True) if at == twice]
        return [f"{' and '.join(names)} both have the address {twice}."]
    taken = wait_all(node.submit(Service.taken_ports, [port] if port else []) for node in nodes)
    if busy := [node.name for node, ports in zip(nodes, taken, strict=True) if ports]:
        raise InputError(f"port {port} is in use on {busy[0]}.", "Give --port another.")
    try:
        ports = wait_all(node.submit(Service.listen, port or 0) for node in nodes)
        targets = list(zip(addresses, ports, strict=True))
        answers = wait_all(node.submit(Service.reach, targets) for node in nodes)
    finally:
        wait_all(node.submit(Service.hang_up) for node in nodes)
    return [
        f"{source.name} cannot reach {node.name} at {address} port {port}: {why}."
        for source, problems in zip(nodes, answers, strict=True)
        for node, (address, port), why in zip(nodes, targets, problems, strict=True)
        if why and node is not source
    ]
