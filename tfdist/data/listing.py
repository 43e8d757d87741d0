"""Define the listing of examples that a source of encoded images gives to the indexer."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

from tfdist.spec.prepared_data import Split

Part = TypeVar("Part")

MAX_CLASSES = 100_000
_IMAGE_NAME = re.compile(
    r"[^/\\]\.(jpe?g|jpe|jfif|png|bmp|gif|webp|tiff?|p[bgpn]m|avif|hei[cf])$", re.IGNORECASE
)
_NUMBER = re.compile(r"[+-]?(\d{1,18}([.,]\d{0,18})?|[.,]\d{1,18})(e[+-]?\d{1,2})?", re.I | re.A)
# Where there is both a validation and a test split, the first is used: the second often has no
# labels, and is not for choosing a recipe by.
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "test": ("validation", "val", "valid", "dev", "test", "testing"),
}


@dataclass(frozen=True, kw_only=True)
class Item:
    """An Item is one example that has not been checked yet."""

    name: str  # Messages call it this.
    path: str
    split: Split
    label: str
    content: bytes | None = None  # An image inside a larger file has this, and lies at `offset`.
    offset: int = 0
    fault: str = ""  # This says why it cannot be used, if the listing can already tell.


class Listing(ABC):
    """A Listing is a dataset on disk that has been found and not yet read. Its order is fixed."""

    def __init__(self, location: Path, origin: str) -> None:
        self.location = location
        self.origin = origin
        self.notes: list[str] = []

    @abstractmethod
    def items(self) -> Iterator[Item]: ...

    def files(self) -> Iterator[str]:
        """Yield every file whose change would change the examples."""
        return (item.path for item in self.items())

    def classes(self, labels: Collection[str]) -> tuple[list[str], dict[str, int]]:
        """Return the names of the classes, and the class of each label that was seen.

        If all labels are numbers, they are ordered as such, and 25 and 25.0 are one class.
        """
        if all(map(_NUMBER.fullmatch, labels)):
            values = {label: Decimal(label.replace(",", ".")).normalize() for label in labels}
            ranks = {value: rank for rank, value in enumerate(sorted(set(values.values())))}
            return [f"{v:f}" for v in ranks], {label: ranks[v] for label, v in values.items()}
        names = sorted(labels)
        spellings: dict[str, str] = {}
        for name in names:
            if (first := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
                self.notes.append(f"labels such as {first!r} and {name!r} are separate classes")
                break
        return names, {name: number for number, name in enumerate(names)}


def by_split(named: Mapping[str, Part]) -> dict[Split, Part]:
    """Return those parts of a dataset that are named as a split, in any letter case."""
    lower = {name.lower(): part for name, part in named.items()}
    found = {split: [lower[n] for n in names if n in lower] for split, names in SPLIT_NAMES.items()}
    return {split: parts[0] for split, parts in found.items() if parts}


def named_as_image(name: str) -> bool:
    return bool(_IMAGE_NAME.search(name))
