"""Word plurals, lists and users' text alike in every message and report."""

import re
from collections.abc import Iterable

# Control characters could move a terminal's cursor, and bidirectional marks reorder a line.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")


def counted(count: int, noun: str, plural: str = "") -> str:
    """Count a noun, as in "1 node" or "1,024 nodes". `plural` is for an irregular one."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def size_name(devices: int, nodes: int) -> str:
    return counted(devices, "device") + (f" on {nodes} nodes" if nodes > 1 else "")


def joined(*parts: str | None) -> str:
    """Join the parts that are not empty with commas."""
    return ", ".join(filter(None, parts))


def listed(items: Iterable[str], most: int = 4) -> str:
    """List items as "a, b and c" or "a, b, c and 9 more", with semicolons if any has a comma."""
    names = list(items)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    *others, last = names
    if others and any(", " in name for name in names):
        return f"{'; '.join(others)}; and {last}"
    return f"{', '.join(others)} and {last}" if others else last


def capitalised(text: str) -> str:
    """Capitalise the first letter and leave the rest alone, so that GPU stays GPU."""
    return text[:1].upper() + text[1:]


def printable(text: str) -> str:
    """Return `text` on one line, with nothing that a terminal would obey."""
    return _UNPRINTABLE.sub(" ", text)
