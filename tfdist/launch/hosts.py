"""Read the hosts from --hosts, or from a host file of Open MPI, MPICH, Horovod or PBS."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from tfdist.spec.options.site import Site
from tfdist.util.errors import InputError, suggest
from tfdist.util.text_files import read_text

MAX_HOSTS = 256  # Each holds three open files, of the 1,024 that a process usually may.
MAX_SLOTS = 4096
MAX_LINE = 4096
_KEYS = ("slots", "max_slots", "address", "python")
_SYNONYMS = {"cpu": "slots", "count": "slots", "gpus": "slots", "ifhn": "address"}
# Word processors and web pages change quotes and spaces. This changes them back.
_AS_TYPED = str.maketrans("\u201c\u201d\u2018\u2019\xa0", "\"\"'' ", "\u200b")
_FORM = "Write HOST or HOST:DEVICES, such as a:8,b:8."
_FILE_FORM = "Each line is a host, then any of slots=8, address=10.0.0.2 and python=PATH."


@dataclass(frozen=True)
class Host:
    name: str
    """This is passed to ssh, so it may be an alias or user@host."""
    slots: int | None = None
    address: str | None = None
    python: str | None = None


def site_hosts(site: Site) -> list[Host]:
    if site.hosts is not None and site.hostfile:
        raise InputError("--hosts and --hostfile were both given.", "Give one of them.")
    hosts = read_hostfile(site.hostfile) if site.hostfile else parse_hosts(site.hosts or "")
    if site.peer_addresses is not None:
        addresses = [_address(text) for text in site.peer_addresses.split(",") if text.strip()]
        if len(addresses) != len(hosts):
            raise InputError(
                f"there are {len(hosts)} hosts and {len(addresses)} --peer-addresses.",
                "Give one address for each host, in the same order.",
            )
        hosts = [replace(h, address=address) for h, address in zip(hosts, addresses, strict=True)]
    return [replace(host, python=host.python or site.remote_python) for host in hosts]


def parse_hosts(text: str) -> list[Host]:
    hosts = [_host(entry.strip()) for entry in text.split(",") if entry.strip()]
    _check_count(len(hosts), "--hosts")
    names = [host.name for host in hosts]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"--hosts names {twice[0]} twice.", f"For two devices on it, write {twice[0]}:2."
        )
    return hosts


def read_hostfile(path: Path) -> list[Host]:
    """Read a host file. A host on several lines has the slots of all of them, as in MPI and PBS."""
    hosts: dict[str, Host] = {}
    for number, line in enumerate(read_text(path, "host file").split("\n"), 1):
        try:
            if not (host := _line(line)):
                continue
            if earlier := hosts.get(host.name):
                host = replace(earlier, slots=_slots(str((earlier.slots or 1) + (host.slots or 1))))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error.cause}", error.fix) from None
        hosts[host.name] = host
    _check_count(len(hosts), str(path))
    return list(hosts.values())


def _line(line: str) -> Host | None:
    if len(line) > MAX_LINE:
        raise InputError(f"it is over {MAX_LINE:,} characters long.", _FILE_FORM)
    line = line.translate(_AS_TYPED)
    try:
        words = shlex.split(re.sub(r"\s*([=:])\s*(?=\S)", r"\1", line), comments=True)
    except ValueError:
        raise InputError("a quote is not closed.", _FILE_FORM) from None
    if not words:
        return None
    host = _host(words[0].rstrip(","))
    for word in words[1:]:
        key, _, value = ("slots=" * word.isdecimal() + word.rstrip(",")).partition("=")
        key = key.lower().replace("-", "_")
        key = _SYNONYMS.get(key, key)
        if key not in _KEYS or not value:
            nearest = suggest(key, _KEYS) if value else _FILE_FORM
            raise InputError(f"{word!r} is not a setting of a host.", nearest)
        if key == "slots":
            host = replace(host, slots=_slots(value))
        elif key == "address":
            host = replace(host, address=_address(value))
        elif key == "python":
            host = replace(host, python=value)
    return host


def _host(entry: str) -> Host:
    # An IPv6 address is in brackets.
    if bracketed := re.fullmatch(r"(.*@)?\[([^\]:]*:[^\]]*)\](?::(.*))?", entry):
        name, slots = (bracketed[1] or "") + bracketed[2], bracketed[3]
    elif entry.count(":") == 1:
        name, slots = entry.split(":")
    else:
        name, slots = entry, None
    name = name.strip()
    if not name or name.startswith("-") or " " in name or not name.isprintable():
        raise InputError(f"{entry!r} is not a host.", _FORM)
    return Host(name, None if slots is None else _slots(slots))


def _slots(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text.strip()) or not 1 <= int(text) <= MAX_SLOTS:
        raise InputError(
            f"{text!r} is not a number of devices from 1 to {MAX_SLOTS:,}.",
            f"{_FORM} An ssh port belongs in ~/.ssh/config.",
        )
    return int(text)


def _address(text: str) -> str:
    address = text.strip().strip("[]")
    if not re.fullmatch(r"\w[\w.-]*|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*", address, re.ASCII):
        raise InputError(
            f"{text!r} is not an address.", "Give an IP address or a name, and no port."
        )
    return address


def _check_count(count: int, source: str) -> None:
    if not count:
        raise InputError(f"{source} names no host.", _FORM)
    if count > MAX_HOSTS:
        raise InputError(f"{source} names {count:,} hosts, and the limit is {MAX_HOSTS:,}.")
