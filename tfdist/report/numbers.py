"""Format numbers for people, with three significant digits however small and no exponent."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from tfdist.analysis.statistics import Estimate

Show = Callable[[float], str]

_BYTE_UNITS = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}


def significant(value: float, digits: int = 3) -> str:
    if value == 0:
        return "0"
    rounded = float(f"{value:.{digits}g}")  # This gives 9.996 the decimals of 10.
    decimals = max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)
    return f"{value:,.{decimals}f}"


def short(value: float, digits: int = 4) -> str:
    """Format a count, a setting or a tick without trailing zeros, as in 2, 2.5 or 1,024."""
    text = significant(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text else text


def milliseconds(seconds: float) -> str:
    return f"{significant(seconds * 1000)} ms"


def time_unit(seconds: float) -> tuple[str, float]:
    """Return the unit of time that suits `seconds`, and its length in seconds."""
    if seconds < 120:
        return "s", 1
    return ("min", 60) if seconds < 7200 else ("h", 3600)


@dataclass(frozen=True)
class Duration:
    """A Duration formats seconds in the unit that suits them, with `digits` for the number."""

    digits: Show = significant

    def __call__(self, seconds: float) -> str:
        return self.in_unit_of(seconds)(seconds)

    def in_unit_of(self, typical: float) -> Show:
        unit, length = time_unit(typical)
        return lambda seconds: f"{self.digits(seconds / length)} {unit}"


duration = Duration()


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${significant(amount)}"


def byte_size(size: float) -> str:
    unit, each = next((item for item in _BYTE_UNITS.items() if size >= item[1]), ("B", 1))
    return f"{short(size / each, 3)} {unit}"


def percent(fraction: float) -> str:
    return f"{significant(fraction * 100)}%"


def share(fraction: float) -> str:
    """Format a fraction that is known only roughly, in whole percent."""
    return f"{round(fraction * 100):,}%"


def accuracy(fraction: float) -> str:
    """Format an accuracy with two decimals, which tell apart the examples of a set of 10,000."""
    return f"{fraction:.2%}"


def metric(value: float) -> str:
    """Format a loss or a metric of the user's, which may be of any size and sign."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:#.4g}".removesuffix(".")


def span(values: Collection[float], show: Show) -> str:
    """Format the least and the most of `values`, as in "3 to 5", or once if they read alike."""
    return " to ".join(dict.fromkeys(map(show, (min(values), max(values)))))


def interval(low: float, high: float, show: Show, value: float | None = None) -> str:
    """Format an interval as in "1.20–3.40 min", in one unit: that of its `value`, if it has one."""
    if isinstance(show, Duration):
        show = show.in_unit_of(value or math.sqrt(low * high))
    lower, upper = show(low), show(high)
    unit = upper.partition(" ")[2]
    return f"{lower.removesuffix(' ' + unit)}–{upper}"


def with_interval(estimate: Estimate, show: Show, name: str = "") -> str:
    """Format an estimate as in "2.00 h (1.20–3.40 h)". `name` goes before the interval."""
    if estimate.low is None or estimate.high is None:
        return show(estimate.value)
    ends = interval(estimate.low, estimate.high, show, estimate.value)
    return f"{show(estimate.value)} ({f'{name} {ends}' if name else ends})"
