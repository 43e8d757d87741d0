"""Plurals, lists and users' text, as every message and report words them."""

import re
from collections.abc import Iterable

# Control characters could move a terminal's cursor, and bidirectional marks reorder a line.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")


def counted(count: int, noun: str, plural: str = "") -> str:
    """As in "1 node" or "1,024 nodes". `plural` is for a noun that does not just add an s."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def size_name(devices: int, nodes: int) -> str:
    return counted(devices, "device") + (f" on {nodes} nodes" if nodes > 1 else "")


def joined(*parts: str | None) -> str:
    """The parts that are not empty, with commas between them."""
    return ", ".join(filter(None, parts))


def listed(items: Iterable[str], most: int = 4) -> str:
    """As in "a, b and c", or "a, b, c and 9 more". Items that hold commas get semicolons."""
    names = list(items)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    *others, last = names
    if others and any(", " in name for name in names):
        return f"{'; '.join(others)}; and {last}"
    return f"{', '.join(others)} and {last}" if others else last


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the rest alone, so GPU stays GPU."""
    return text[:1].upper() + text[1:]


def printable(text: str) -> str:
    """`text` on one line, with nothing that a terminal would obey."""
    return _UNPRINTABLE.sub(" ", text)
