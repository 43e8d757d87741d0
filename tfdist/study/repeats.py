"""Parse --repeats, which is a count or else `auto` with its tolerance and its limit."""

import re
from dataclasses import dataclass
from typing import Any

from tfdist.util.errors import InputError

AUTO = "auto"
FIRST_REPEATS = 3
DEFAULT_TOLERANCE = 0.03
DEFAULT_MAX_REPEATS = 20
REPEAT_OPTIONS = ("repeats", "tolerance", "max_repeats")


@dataclass(frozen=True)
class Repeats:
    """Repeats holds what was given of REPEAT_OPTIONS. None means not given."""

    count: int | None = None
    auto: bool = False
    given_tolerance: float | None = None
    max_repeats: int | None = None

    @classmethod
    def of(cls, repeats: Any = None, tolerance: Any = None, max_repeats: Any = None) -> "Repeats":
        auto = str(repeats).strip().lower() == AUTO
        return cls(
            None if auto else _count(repeats, "--repeats", 1, f", or {AUTO}"),
            auto,
            _tolerance(tolerance),
            _count(max_repeats, "--max-repeats", FIRST_REPEATS),
        )

    def overridden(self, other: "Repeats") -> "Repeats":
        if other.count:
            return other
        return Repeats(
            None if other.auto else self.count,
            self.auto or other.auto,
            other.given_tolerance or self.given_tolerance,
            other.max_repeats or self.max_repeats,
        )

    @property
    def tolerance(self) -> float:
        return self.given_tolerance or DEFAULT_TOLERANCE

    @property
    def most(self) -> int | None:
        """Return the repeats to plan. With None, each point has its `default_repeats`."""
        if self.auto:
            return self.max_repeats or DEFAULT_MAX_REPEATS
        if self.given_tolerance or self.max_repeats:
            flag = "--tolerance" if self.given_tolerance else "--max-repeats"
            raise InputError(f"{flag} needs --repeats {AUTO}.", "Add that, or leave it out.")
        return self.count


def _count(value: Any, flag: str, least: int, others: str = "") -> int | None:
    if value is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}", str(value).strip()) or int(value) < least:
        fix = f"Give a whole number of {least} or more{others}."
        raise InputError(f"{flag} cannot be {value!r}.", fix)
    return int(value)


def _tolerance(value: Any) -> float | None:
    if value is None:
        return None
    found = re.fullmatch(r"([0-9]{1,3}|[0-9]{0,3}\.[0-9]{1,9}) ?(%?)", str(value).strip())
    amount = float(found[1]) if found else 0.0
    if found and not found[2] and 0.1 <= amount < 1:
        fix = f"Write {amount:g}% or {amount * 100:g}%."
        raise InputError(f"--tolerance {value} could be a fraction or a percentage.", fix)
    share = amount / 100 if found and (found[2] or amount >= 1) else amount
    if not 0.001 <= share <= 1:
        raise InputError(f"--tolerance cannot be {value!r}.", "Give 0.1% to 100%, such as 3%.")
    return share
