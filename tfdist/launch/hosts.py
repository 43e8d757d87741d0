"""Read the hosts from --hosts, or from the host file of an MPI, Horovod or a scheduler."""

import ipaddress
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path

from tfdist.spec.options.site import Site
from tfdist.util.errors import InputError
from tfdist.util.text_files import read_text
from tfdist.util.wording import listed

MAX_HOSTS = 256  # Each holds three open files, of the 1,024 that a process usually may.
MAX_SLOTS = 4096
MAX_BARE_SLOTS = 256  # A larger number with no key before it is more likely a port.
MAX_LINE = 4096
_KEYS = ("slots", "gpus", "address", "python", "user", "port")
_SYNONYMS = {
    "cpu": "slots",
    "cpus": "slots",
    "count": "slots",
    "np": "slots",
    "ifhn": "address",
    "username": "user",
}
_LIMITS_AND_BINDING = re.compile(r"max.*|.*max|(board|socket|core|bind|map).*")
# Grid Engine writes the host, its slots, the queue and the processors.
_GRID_ENGINE = re.compile(
    r"\s*(?P<host>(?P<short>[\w-]++)[\w.-]*+)\s+(?P<slots>\d+)\s+"
    r"(\S+@(?P=short)(\.\S*)?(\s+\S+)?|\S+\s+(UNDEFINED|<NULL>|\d+,\d+(:\d+,\d+)*))\s*"
)
_HEADER = re.compile(r"\s*host(name)?[,\s]+(slots|gpus|count)\s*", re.IGNORECASE)
_RANGE = re.compile(r"\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\]", re.ASCII)
# Word processors and web pages change quotes and spaces. This changes them back.
_AS_TYPED = str.maketrans("\u201c\u201d\u2018\u2019\xa0", "\"\"'' ", "\u200b")
_FORM = "Write HOST or HOST:DEVICES, such as a:8,b:8 or node[1-4]:8."
_FILE_FORM = "Each line is a host, then any of slots=8, address=10.0.0.2 and python=PATH."
_PORT_FIX = "An ssh port belongs in ~/.ssh/config, or in a file for --ssh-config."

Say = Callable[[str], None]


@dataclass(frozen=True)
class Host:
    name: str
    """This is passed to ssh, so it may be an alias or user@host."""
    slots: int | None = None
    address: str | None = None
    python: str | None = None


def site_hosts(site: Site, say: Say = print) -> list[Host]:
    if site.hosts is not None and site.hostfile:
        raise InputError("--hosts and --hostfile were both given.", "Give one of them.")
    path = site.hostfile
    hosts = read_hostfile(path, say) if path else parse_hosts(site.hosts or "", say)
    if site.peer_addresses is not None:
        addresses = [_address(text) for text in site.peer_addresses.split(",") if text.strip()]
        if len(addresses) != len(hosts):
            raise InputError(
                f"there are {len(hosts)} hosts and {len(addresses)} --peer-addresses.",
                "Give one address for each host, in the same order.",
            )
        hosts = [replace(h, address=address) for h, address in zip(hosts, addresses, strict=True)]
    return [replace(host, python=host.python or site.remote_python) for host in hosts]


def parse_hosts(text: str, say: Say = print) -> list[Host]:
    unknown: set[str] = set()
    every = (host for line in text.splitlines() for host in _line(line, unknown))
    hosts = _checked(list(islice(every, MAX_HOSTS + 1)), "--hosts", unknown, say)
    if twice := [name for name, count in Counter(h.name for h in hosts).items() if count > 1]:
        raise InputError(
            f"--hosts names {twice[0]} twice.", f"For two devices on it, write {twice[0]}:2."
        )
    return hosts


def read_hostfile(path: Path, say: Say = print) -> list[Host]:
    """Read a host file. A host named several times has the slots of all, as in MPI and PBS."""
    hosts: dict[str, Host] = {}
    unknown: set[str] = set()
    for number, line in enumerate(read_text(path, "host file").split("\n"), 1):
        try:
            if len(line) > MAX_LINE:
                raise InputError(f"it is over {MAX_LINE:,} characters long.", _FILE_FORM)
            for host in _line(line, unknown):
                if earlier := hosts.get(host.name):
                    total = (earlier.slots or 1) + (host.slots or 1)
                    host = replace(earlier, slots=_slots(str(total)))
                hosts[host.name] = host
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error.cause}", error.fix) from None
        if len(hosts) > MAX_HOSTS:
            break
    return _checked(list(hosts.values()), str(path), unknown, say)


def _line(line: str, unknown: set[str]) -> Iterator[Host]:
    """Yield a line's hosts, and add to `unknown` the keys that mean nothing to tfdist."""
    line = line.translate(_AS_TYPED)
    if _HEADER.fullmatch(line):
        return
    if grid := _GRID_ENGINE.fullmatch(line.partition("#")[0]):
        yield _host(grid["host"], {"slots": grid["slots"]})
        return
    try:
        quoted = shlex.split(re.sub(r"(?<!\s)\s*([=:])\s*(?=\S)", r"\1", line), comments=True)
    except ValueError:
        raise InputError("a quote is not closed.", _FILE_FORM) from None
    entries: list[tuple[str, dict[str, str]]] = []
    spaced, after_comma = False, True
    for word in filter(None, chain.from_iterable(map(_at_commas, quoted))):
        key, equals, value = word.partition("=")
        if entries and equals:
            entries[-1][1][_key(key, value, unknown)] = value
        elif entries and word.isdecimal():
            if "slots" in entries[-1][1]:
                raise InputError(f"{entries[-1][0]} has two counts.", _FILE_FORM)
            entries[-1][1]["slots"] = _bare_count(entries[-1][0], word)
        elif word != ",":
            spaced |= not after_comma
            entries.append(_entry(word))
        after_comma = word == ","
    names = [name for name, _ in entries]
    # LSF gives each host a count, or repeats it. Other words may be a host's aliases or remarks.
    if spaced and len(set(names)) == len(names) and not all(given for _, given in entries):
        raise InputError(
            f"{listed(map(repr, names))} could be several hosts, or words about one.",
            "Put commas between hosts, or each on a line of its own.",
        )
    for pattern, given in entries:
        expanded = list(islice(_expand(pattern), MAX_HOSTS + 1))
        if "address" in given and len(expanded) > 1:
            raise InputError(f"{pattern} is several hosts, with one address.", _FILE_FORM)
        yield from (_host(name, given) for name in expanded)


def _at_commas(word: str) -> list[str]:
    """Split a word at its commas, but for those in a range or in a setting's text."""
    if re.search(r"=(?!\d+,)", word):
        return re.split(r"(,)$", word)
    return re.split(r"(,)(?![\d,-]*\])", word)


def _key(written: str, value: str, unknown: set[str]) -> str:
    key = re.sub(r"[-_]", "", written.lower())
    key = _SYNONYMS.get(key, key)
    word = f"{written}={value}"
    if not (key and value):
        raise InputError(f"{word!r} is not a setting of a host.", _FILE_FORM)
    if key == "port" and value != "22":
        raise InputError(f"{word!r} cannot be used here.", _PORT_FIX)
    if key not in _KEYS and not _LIMITS_AND_BINDING.fullmatch(key):
        if close := get_close_matches(key, _KEYS, n=1, cutoff=0.75):
            raise InputError(f"{word!r} is not a setting of a host.", f"Did you mean {close[0]}?")
        unknown.add(written)
    return key


def _entry(word: str) -> tuple[str, dict[str, str]]:
    """Part a host's name from its count. An IPv6 address that has a count is in brackets."""
    if bracketed := re.fullmatch(r"(.*@)?\[([^\]:]*:[^\]]*)\](?::(.*))?", word):
        name, count = (bracketed[1] or "") + bracketed[2], bracketed[3]
    elif word.count(":") == 1:
        name, count = word.split(":")
    else:
        name, count = word, None
    return name, {} if count is None else {"slots": _bare_count(name, count)}


def _bare_count(name: str, text: str) -> str:
    count = _slots(text)
    if count > MAX_BARE_SLOTS or count % 100 == 22:
        raise InputError(
            f"the {count} after {name} could be a port, and would be read as {count} devices.",
            f"{_PORT_FIX} For that many devices, write '{name} slots={count}'.",
        )
    return text


def _expand(pattern: str) -> Iterator[str]:
    """Yield the names of a pattern such as node[01-04,07], as Slurm and pdsh write them."""
    if not (found := _RANGE.search(pattern)) or pattern.count("[") > 8:
        yield pattern
        return
    for part in found[1].split(","):
        first, _, last = part.partition("-")
        if int(last or first) < int(first):
            raise InputError(f"the range {part} of {pattern} runs backwards.", _FORM)
        for number in range(int(first), int(last or first) + 1):
            start = f"{pattern[: found.start()]}{number:0{len(first)}}"
            yield from _expand(start + pattern[found.end() :])


def _host(name: str, given: dict[str, str]) -> Host:
    if "user" in given and "@" not in name:
        name = f"{given['user']}@{name}"
    machine = name.rpartition("@")[2]
    named = re.fullmatch(r"\w[\w.+%-]*", machine) or _is_ipv6(machine)
    if not named or name.startswith("-") or " " in name or not name.isprintable():
        raise InputError(
            f"{name!r} is not a host.", f"{_FORM} {_PORT_FIX}" if ":" in name else _FORM
        )
    count = given.get("gpus", given.get("slots"))  # Beside GPUs, the slots count cores.
    return Host(
        name,
        None if count is None else _slots(count),
        _address(given["address"]) if "address" in given else None,
        given.get("python"),
    )


def _is_ipv6(text: str) -> bool:
    try:
        return bool(ipaddress.IPv6Address(text)) and bool(re.fullmatch(r"[\w:.%-]+", text))
    except ValueError:
        return False


def _slots(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text.strip()) or not 1 <= int(text) <= MAX_SLOTS:
        raise InputError(
            f"{text!r} is not a number of devices from 1 to {MAX_SLOTS:,}.", f"{_FORM} {_PORT_FIX}"
        )
    return int(text)


def _address(text: str) -> str:
    address = text.strip().strip("[]")
    if not re.fullmatch(r"\w[\w.-]*|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*", address, re.ASCII):
        raise InputError(
            f"{text!r} is not an address.", "Give an IP address or a name, and no port."
        )
    return address


def _checked(hosts: list[Host], source: str, unknown: set[str], say: Say) -> list[Host]:
    if not hosts:
        raise InputError(f"{source} names no host.", _FORM)
    if len(hosts) > MAX_HOSTS:
        raise InputError(
            f"{source} names too many hosts: the limit is {MAX_HOSTS:,}.",
            "Name only those that the study needs.",
        )
    if unknown:
        say(f"Note: tfdist has no use for {listed(map(repr, sorted(unknown)))} in {source}")
    return hosts
