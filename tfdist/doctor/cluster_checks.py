"""What `tfdist doctor` looks at on several nodes, and between them."""

from collections.abc import Iterator, Sequence

from tfdist.doctor.machine_checks import Check, check_machine
from tfdist.install.libraries import LIBRARIES
from tfdist.launch import remote_checks
from tfdist.launch.nodes.node import wait_all
from tfdist.launch.nodes.service import Service
from tfdist.launch.remote_launcher import RemoteLauncher
from tfdist.spec.loops.loop_registry import DEFAULT_LOOP
from tfdist.util.errors import TfdistError


def check_nodes(launcher: RemoteLauncher) -> list[tuple[str, Check]]:
    """Have every node check itself, and return each check with its host."""
    nodes = launcher.connect(launcher.all_hosts)
    answers = wait_all(node.submit(_check_node) for node in nodes)
    return [
        (node.name, check) for node, checks in zip(nodes, answers, strict=True) for check in checks
    ]


def _check_node(service: Service) -> list[Check]:
    return check_machine(service.machine)


def check_together(launcher: RemoteLauncher, device_type: str) -> Iterator[Check]:
    """Check that the nodes are alike and can reach each other."""
    hosts, site = launcher.all_hosts, launcher.site
    try:
        differences = remote_checks.differences(
            hosts, launcher.machines, device_type, DEFAULT_LOOP, tuple(LIBRARIES)
        )
        fix = "Use like machines, and run scripts/setup-vm from the same commit on each."
        yield from _verdict("versions", differences, "the same everywhere", fix)
    except TfdistError as error:
        yield Check("versions", "failed", error.cause, error.fix)
    try:
        nodes = launcher.connect(hosts)
        places = launcher.locate(hosts)
        problems = remote_checks.unreachable(nodes, places, site.port)
    except TfdistError as error:
        yield Check("ports", "failed", error.cause, error.fix)
        return
    where = ", ".join(f"{place.address} ({place.interface})" for place in places)
    yield from _verdict("ports", problems, f"open between {where}", remote_checks.OPEN_PORTS)
    if public := [place.address for place in places if place.is_public]:
        fix = "Workers' ports have no authentication. Use --interface or --peer-addresses."
        yield Check(
            "ports", "warning", f"{', '.join(public)} can be reached from the internet", fix
        )
    try:
        launcher.mpirun(nodes, places)
        yield Check("mpirun", "ok", "has what it needs to start workers on every host")
    except TfdistError as error:
        yield Check("mpirun", "warning", error.cause, f"Only horovod:mpi needs it. {error.fix}")


def _verdict(name: str, problems: Sequence[str], all_well: str, fix: str) -> list[Check]:
    return [Check(name, "failed", text, fix) for text in problems] or [Check(name, "ok", all_well)]
