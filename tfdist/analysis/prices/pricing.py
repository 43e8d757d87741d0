"""Work out what a run of any size bills per hour, from what the user pays for."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tfdist.analysis.prices.availability import price_cautions
from tfdist.analysis.prices.catalog import MAX_PRICE, Price
from tfdist.analysis.prices.instances import Instance, Vm, find_instance, rate
from tfdist.util.errors import InputError
from tfdist.util.files import expand_home

PRICE_OPTIONS = ("price_per_gpu_hour", "price_per_node_hour", "instance", "spot", "prices")
"""These are the flags that set a price, and the keywords of `Pricing.of`."""


@dataclass(frozen=True)
class Bill:
    """A Bill says what is rented for a run of one size."""

    usd_per_hour: float
    gpus: int | None = None
    """This counts the GPUs paid for, used or not. It is None if no GPU is priced."""
    machines: int | None = None
    """This counts whole VMs or nodes. It is None if GPUs are paid for singly."""


@dataclass(frozen=True, kw_only=True)
class Pricing:
    """A Pricing holds at most one of three ways to pay. `Pricing()` has no price, and is false."""

    per_gpu_hour: float | None = None
    per_node_hour: float | None = None
    instance: Instance | None = None
    spot: bool = False

    def __post_init__(self) -> None:
        _check_price("--price-per-gpu-hour", "GPU", self.per_gpu_hour)
        _check_price("--price-per-node-hour", "node", self.per_node_hour)
        ways = {
            "--price-per-gpu-hour": self.per_gpu_hour,
            "--price-per-node-hour": self.per_node_hour,
            "--instance": self.instance,
        }
        if len(given := [flag for flag, value in ways.items() if value is not None]) > 1:
            raise InputError(f"{' and '.join(given)} each set the price.", "Give one of them.")
        if self.spot and not self.instance:
            raise InputError(
                "--spot needs --instance.", "Name one that tfdist prices lists, or drop --spot."
            )
        for price in self.instance.prices if self.instance else ():
            rate(price, self.spot)

    @classmethod
    def of(
        cls,
        *,
        price_per_gpu_hour: float | None = None,
        price_per_node_hour: float | None = None,
        instance: str | None = None,
        spot: bool = False,
        prices: Path | str | None = None,
        warn: Callable[[str], None] = lambda message: None,
    ) -> Self:
        """Build a Pricing from the flags of these names. A bad value raises InputError."""
        found = None
        if instance is not None or prices is not None:
            # The import is late because it would slow --help.
            from tfdist.analysis.prices.price_file import load_catalog

            catalog = load_catalog(None if prices is None else expand_home(prices), warn)
            found = None if instance is None else find_instance(instance, catalog)
        return cls(
            per_gpu_hour=price_per_gpu_hour,
            per_node_hour=price_per_node_hour,
            instance=found,
            spot=spot,
        )

    def __bool__(self) -> bool:
        return self.per_gpu_hour is not None or self.bills_wall_time

    @property
    def bills_wall_time(self) -> bool:
        """Return whether whole machines are rented, which are paid for from launch to exit.

        Single GPUs are paid for only while they train.
        """
        return self.instance is not None or self.per_node_hour is not None

    def usd_per_hour(self, devices: int, nodes: int, server_nodes: int = 0) -> float | None:
        """Return what a run of this size bills per hour, or None if there is no price."""
        bill = self.bill(devices, nodes, server_nodes)
        return bill.usd_per_hour if bill else None

    def bill(self, devices: int, nodes: int, server_nodes: int = 0) -> Bill | None:
        """Return the bill. A machine that holds only servers costs what a worker's does."""
        if self.per_gpu_hour is not None:
            return Bill(devices * self.per_gpu_hour, gpus=devices)
        if self.per_node_hour is not None:
            count = nodes + server_nodes
            return Bill(count * self.per_node_hour, machines=count)
        if not (vm := self.vm(devices, nodes)):
            return None
        count = server_nodes + (max(nodes, math.ceil(devices / vm.gpus)) if vm.gpus else nodes)
        return Bill(count * vm.usd_per_hour(self.spot), count * vm.gpus or None, count)

    def vm(self, devices: int, nodes: int) -> Vm | None:
        return self.instance.vm(math.ceil(devices / nodes)) if self.instance else None

    def list_prices(self, devices: int, nodes: int) -> list[Price]:
        """Return the list prices that this size is billed at, credited for the rate paid."""
        vm = self.vm(devices, nodes)
        return [price.credited(self.spot) for price in vm.prices] if vm else []

    def sources(self, devices: int, nodes: int) -> list[str]:
        """Return a sentence, with its credit, for each list price that this size is billed at."""
        lines = []
        for price in self.list_prices(devices, nodes):
            unit = "VM-hour" if price.includes_host else "GPU-hour, without its host"
            amount = exact_dollars(rate(price, self.spot)) + (" spot" if self.spot else "")
            lines.append(f"{price.name} is {amount} per {unit} ({price.short_credit}).")
        return lines

    def cautions(self, devices: int, nodes: int) -> list[str]:
        """Return a sentence for each list price that is old, or whose machine cannot be had."""
        prices = self.list_prices(devices, nodes)
        return [line for price in prices for line in price_cautions(price, self.spot)]

    @property
    def title(self) -> str:
        """Return words to follow "Cost", such as "at $3.06 per GPU-hour", or "" with no price."""
        if self.per_gpu_hour is not None:
            return f"at {exact_dollars(self.per_gpu_hour)} per GPU-hour"
        if self.per_node_hour is not None:
            return f"at {exact_dollars(self.per_node_hour)} per node-hour"
        if self.instance:
            return f"on {self.instance.name}, {'spot' if self.spot else 'on demand'}"
        return ""


def exact_dollars(amount: float) -> str:
    """Format a price in cents, or with as many as four significant digits if it has them."""
    rounded = round(amount, 2) if amount >= 10 else float(f"{amount:.4g}")
    whole, _, decimals = f"{rounded:,.9f}".rstrip("0").partition(".")
    return f"${whole}.{decimals:0<2}"


def _check_price(flag: str, unit: str, price: float | None) -> None:
    # The test is negated so that NaN fails it too.
    if price is not None and not 0 <= price <= MAX_PRICE:
        raise InputError(
            f"{flag} cannot be {price:g}.",
            f"Give US dollars for one {unit} for one hour, from 0 to {MAX_PRICE:,}, such as 3.06.",
        )
