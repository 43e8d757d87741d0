"""Let a long loop in a lower layer show its progress."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Track(Protocol):
    def __call__(self, items: Sequence[Item], /) -> Iterable[Item]:
        """Yield `items`, and show how many are done."""


def untracked(items: Sequence[Item], /) -> Iterable[Item]:
    return items
