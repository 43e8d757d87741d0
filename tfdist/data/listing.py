"""Define the listing of examples that a source of encoded images gives to the indexer."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from tfdist.spec.prepared_data import Split

MAX_CLASSES = 100_000
HOLD_OUT_ONE_IN = 10
_IMAGE_NAME = re.compile(
    r"[^/\\]\.(jpe?g|jpe|jfif|png|bmp|gif|webp|tiff?|p[bgpn]m|avif|hei[cf])$", re.IGNORECASE
)
_NUMBER = re.compile(r"[+-]?(\d{1,18}([.,]\d{0,18})?|[.,]\d{1,18})(e[+-]?\d{1,2})?", re.I | re.A)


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
        self.labels_from = "the records"
        self.notes: list[str] = []
        self._noted: set[bool] = set()

    @abstractmethod
    def items(self) -> Iterator[Item]: ...

    @abstractmethod
    def states(self) -> Iterator[tuple[str, str]]:
        """Yield every file whose change would change the examples, with how it is used."""

    def classes(self, labels: Collection[str]) -> tuple[list[str], dict[str, int]]:
        """Return the names of the classes, and the class of each label that was seen.

        If all labels are numbers, they are ordered as such, and 25 and 25.0 are one class. But 1.1
        and 1.10 are two, since they may be sections or versions.
        """
        numeric = all(map(_NUMBER.fullmatch, labels))
        values = {
            label: Decimal(label.replace(",", ".")).normalize() for label in labels if numeric
        }
        # macOS writes an accent as a character of its own, which looks the same.
        composed = {unicodedata.normalize("NFC", label): label for label in sorted(labels)}
        names = {label: composed[unicodedata.normalize("NFC", label)] for label in labels}
        names |= {label: f"{value:f}" for label, value in values.items() if value == int(value)}
        spellings: dict[Decimal | str, str] = {}
        ranks: dict[str, int] = {}
        for label in sorted(labels, key=lambda label: (values.get(label, 0), label)):
            ranks.setdefault(names[label], len(ranks))
            alike = values.get(label, label.casefold().rstrip("."))
            if (first := spellings.setdefault(alike, label)) != label:
                self.note_spellings(first, label, merged=names[first] == names[label])
        return list(ranks), {label: ranks[name] for label, name in names.items()}

    def note_spellings(self, first: str, second: str, *, merged: bool) -> None:
        if merged not in self._noted:
            self._noted.add(merged)
            outcome = "one class" if merged else "separate classes"
            self.notes.append(f"labels such as {first!r} and {second!r} are {outcome}")


def held_out_count(examples: int) -> int:
    return max(examples // HOLD_OUT_ONE_IN, 1)


def named_as_image(name: str) -> bool:
    return bool(_IMAGE_NAME.search(name))
