"""Find this machine's addresses and free ports, and check that a peer's can be reached."""

import errno
import ipaddress
import os
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import psutil

from tfdist.util.errors import InputError

REACH_SECONDS = 4.0
REFUSED = "the connection was refused"
_BRIDGES = ("docker", "br-", "virbr", "cni", "flannel")


@dataclass(frozen=True)
class Place:
    """A Place is the address and interface at which a node's peers find it."""

    address: str
    interface: str

    @property
    def is_public(self) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(self.address).is_global
        return False


LOOPBACK = Place("127.0.0.1", "lo")


def locate(address: str | None = None, interface: str | None = None) -> Place:
    """Find this machine's place, from what the user said of it or else from how ssh came in."""
    local = _local_addresses()
    if interface and interface not in local.values():
        raise InputError(
            f"there is no interface {interface!r} with an IPv4 address.",
            f"Give --interface one of {', '.join(dict.fromkeys(local.values()))}.",
        )
    # On GCP and AWS, ssh to the public address arrives at the private one.
    came_in = os.environ.get("SSH_CONNECTION", "").split()[2:3]
    bridges_last = sorted(local, key=lambda ip: local[ip].startswith(_BRIDGES))
    candidates = [_resolve(address or ""), *came_in, *bridges_last]
    usable = [
        ip
        for ip in candidates
        if ip in local and (local[ip] == interface if interface else not _is_loopback(ip))
    ]
    found = usable[0] if usable else LOOPBACK.address
    if address and _is_loopback(address):
        return Place(address, LOOPBACK.interface)
    return Place(address or found, local.get(found, LOOPBACK.interface))


def interface_towards(host: str) -> str | None:
    """Return the interface that this machine's traffic to `host` leaves by. Nothing is sent."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))
        return _local_addresses().get(probe.getsockname()[0])
    return None


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in listeners:
            listener.bind(("", 0))
        return [listener.getsockname()[1] for listener in listeners]


def listen(port: int) -> socket.socket:
    if socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024
        )
    return socket.create_server(("", port), backlog=1024)


def is_taken(port: int) -> bool:
    try:
        listen(port).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def reach(targets: Sequence[tuple[str, int]]) -> list[str | None]:
    """Return why each host and port cannot be connected to, or None where it can."""
    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(_reach, targets))


def _reach(target: tuple[str, int]) -> str | None:
    try:
        socket.create_connection(target, timeout=REACH_SECONDS).close()
    except ConnectionRefusedError:
        return REFUSED
    except TimeoutError:
        return "there was no answer"
    except OSError as error:
        return (error.strerror or str(error)).lower()
    return None


def _local_addresses() -> dict[str, str]:
    """Map each local IPv4 address to its interface. Horovod's Gloo can use no other kind."""
    states = psutil.net_if_stats()
    return {
        entry.address: name
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET and (name not in states or states[name].isup)
    }


def _resolve(name: str) -> str:
    try:
        return socket.gethostbyname(name) if name else ""
    except (OSError, UnicodeError):
        return ""


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def wait_until_served(host: str, port: int) -> None:
    """Wait for a peer's server. The supervisor ends this wait at --startup-timeout."""
    while _reach((host, port)):
        time.sleep(0.1)
