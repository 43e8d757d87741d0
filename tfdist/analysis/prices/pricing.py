"""Pricing: what the user pays for, and so what a run of any size bills per hour."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tfdist.analysis.prices.catalog import MAX_PRICE
from tfdist.analysis.prices.instances import Instance, Vm, find_instance, rate
from tfdist.util.errors import InputError
from tfdist.util.files import expand_home

PRICE_OPTIONS = ("price_per_gpu_hour", "price_per_node_hour", "instance", "spot", "prices")
"""These are the flags that set a price, and the keywords of `Pricing.of`."""


@dataclass(frozen=True)
class Bill:
    """What is rented for a run of one size."""

    usd_per_hour: float
    gpus: int | None = None
    """Those paid for, used or not. None where no GPU is priced."""
    machines: int | None = None
    """Whole VMs or nodes. None where GPUs are paid for singly."""
    vm: Vm | None = None


@dataclass(frozen=True, kw_only=True)
class Pricing:
    """At most one of three ways to pay. `Pricing()` has no price, and is false."""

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
        """From the values of the flags of these names. A bad one raises InputError."""
        found = None
        if instance is not None or prices is not None:
            from tfdist.analysis.prices.price_file import load_catalog  # too slow for --help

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
        """Whole machines are paid for from launch to exit, and single GPUs only while training."""
        return self.instance is not None or self.per_node_hour is not None

    def usd_per_hour(self, devices: int, nodes: int) -> float | None:
        """What a run of this size bills per hour. None with no price."""
        bill = self.bill(devices, nodes)
        return bill.usd_per_hour if bill else None

    def bill(self, devices: int, nodes: int) -> Bill | None:
        if self.per_gpu_hour is not None:
            return Bill(devices * self.per_gpu_hour, gpus=devices)
        if self.per_node_hour is not None:
            return Bill(nodes * self.per_node_hour, machines=nodes)
        if self.instance is None:
            return None
        vm = self.instance.vm(math.ceil(devices / nodes))
        count = max(nodes, math.ceil(devices / vm.gpus)) if vm.gpus else nodes
        return Bill(count * vm.usd_per_hour(self.spot), count * vm.gpus or None, count, vm)

    def sources(self, devices: int, nodes: int) -> list[str]:
        """The listed prices that a run of this size is billed at, each with its credit."""
        bill, lines = self.bill(devices, nodes), []
        for price in bill.vm.prices if bill and bill.vm else ():
            unit = "VM-hour" if price.includes_host else "GPU-hour, without its host"
            amount = exact_dollars(rate(price, self.spot)) + (" spot" if self.spot else "")
            lines.append(f"{price.name} is {amount} per {unit} ({price.credit}).")
        return lines

    @property
    def title(self) -> str:
        """Words to follow "Cost", such as "at $3.06 per GPU-hour". Empty with no price."""
        if self.per_gpu_hour is not None:
            return f"at {exact_dollars(self.per_gpu_hour)} per GPU-hour"
        if self.per_node_hour is not None:
            return f"at {exact_dollars(self.per_node_hour)} per node-hour"
        if self.instance:
            return f"on {self.instance.name}, {'spot' if self.spot else 'on demand'}"
        return ""


def exact_dollars(amount: float) -> str:
    """As it was given, with at least cents."""
    whole, _, decimals = f"{amount:,.6f}".rstrip("0").partition(".")
    return f"${whole}.{decimals:0<2}"


def _check_price(flag: str, unit: str, price: float | None) -> None:
    # Written so that NaN fails too.
    if price is not None and not 0 <= price <= MAX_PRICE:
        raise InputError(
            f"{flag} cannot be {price:g}.",
            f"Give US dollars for one {unit} for one hour, from 0 to {MAX_PRICE:,}, such as 3.06.",
        )
