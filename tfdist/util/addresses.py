"""Write and read network addresses of the form host:port."""

import ipaddress
from collections.abc import Sequence


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def machines(addresses: Sequence[str]) -> list[str]:
    """Return the machine of each address. All loopback names are one machine."""
    return [_machine(split_address(address)[0]) for address in addresses]


def _machine(host: str) -> str:
    try:
        return "localhost" if ipaddress.ip_address(host).is_loopback else host
    except ValueError:
        return host.lower()
