"""Stop a study cleanly at --max-time or --max-cost, so that the same command resumes it."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from tfdist.analysis.prices.pricing import Pricing, exact_dollars
from tfdist.launch.launcher import Stop
from tfdist.spec.layout import Layout
from tfdist.util.durations import duration_seconds
from tfdist.util.errors import InputError
from tfdist.worker.events import Failure


def is_bare_number(text: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.\d+)?", text.strip(), re.ASCII))


def parse_duration(text: str, flag: str) -> float:
    """Parse 90, 45m, 1.5h, 1h30m or 1:30:00. A bare number is seconds, as in other flags."""
    seconds = float(text) if is_bare_number(text) else duration_seconds(text) or 0.0
    if not 0 < seconds < math.inf:
        raise InputError(
            f"{flag} cannot be {text!r}.", "Give a time such as 90s, 45m, 2h or 1h30m."
        )
    return seconds


@dataclass(frozen=True, kw_only=True)
class Caps:
    """Caps limit a study's time and cost, counted from the start of one command."""

    max_seconds: float | None = None
    max_cost_usd: float | None = None
    pricing: Pricing = field(default_factory=Pricing)
    started: float = field(default_factory=lambda: time.monotonic())

    def __post_init__(self) -> None:
        if self.max_cost_usd is None:
            return
        if not 0 < self.max_cost_usd < math.inf:
            raise InputError(f"--max-cost cannot be {self.max_cost_usd:g}.", "Give US dollars.")
        if not self.pricing:
            raise InputError(
                "--max-cost has no price to count with.",
                "Add --instance, --price-per-gpu-hour or --price-per-node-hour.",
            )

    @classmethod
    def of(cls, max_time: str | float | None, max_cost: float | None, pricing: Pricing) -> Self:
        seconds = None if max_time is None else parse_duration(str(max_time), "--max-time")
        return cls(max_seconds=seconds, max_cost_usd=max_cost, pricing=pricing)

    def __bool__(self) -> bool:
        return bool(self.max_seconds or self.max_cost_usd)


class Meter:
    """A Meter bills what is running for all its wall time, start-up included."""

    def __init__(self, caps: Caps) -> None:
        self.caps = caps
        self._billed_to = time.monotonic()
        self._usd = self._usd_per_hour = 0.0

    @contextmanager
    def running(self, layout: Layout) -> Iterator[None]:
        self.bill(layout)
        try:
            yield
        finally:
            self.bill()

    def bill(self, *layouts: Layout) -> None:
        """Bill these layouts from now on, in place of the earlier ones."""
        self._catch_up()
        price = self.caps.pricing.usd_per_hour
        rates = (price(one.devices, one.nodes, one.server_nodes) for one in layouts)
        self._usd_per_hour = sum(rate or 0.0 for rate in rates)

    def stop(self) -> Stop | None:
        caps = self.caps
        self._catch_up()
        if caps.max_cost_usd and self._usd >= caps.max_cost_usd:
            cap = f"--max-cost of {exact_dollars(caps.max_cost_usd)}"
        elif caps.max_seconds and self._billed_to - caps.started >= caps.max_seconds:
            cap = f"--max-time of {caps.max_seconds:g} s"
        else:
            return None
        return Stop(Failure(kind="interrupted", reason=f"the study reached its {cap}."))

    def _catch_up(self) -> None:
        now = time.monotonic()
        self._usd += self._usd_per_hour * (now - self._billed_to) / 3600
        self._billed_to = now
