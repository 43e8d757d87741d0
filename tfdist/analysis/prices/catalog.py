"""Load the list prices that ship with tfdist."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from typing import Any

from tfdist.analysis.prices.calendar_dates import has_come
from tfdist.util.wording import joined

UNDATED = "undated"
MAX_PRICE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Price:
    """A Price is for a whole VM, or for one GPU that is priced apart from its host."""

    provider: str
    instance: str
    """These are the cloud and the machine type, or the GPU's model if it is priced apart."""
    gpu: str | None = None
    gpus: int = 0
    vcpus: int | None = None
    """These are the machine's GPU model, its GPUs and its virtual CPUs."""
    usd_per_hour: float
    spot_usd_per_hour: float | None = None
    """These are the prices on demand and on the spot market."""
    includes_host: bool = True
    most_per_vm: int = 8
    """A GPU that is priced apart does not include its host, and one VM can take this many."""
    region: str | None = None
    source: str
    date: str = UNDATED
    source_url: str | None = None
    """These say where and when the price held, and who published it."""
    spot_source: str | None = None
    spot_date: str | None = None
    spot_source_url: str | None = None
    """These are set if the spot price was read elsewhere."""
    memory_gib: float | None = None
    """This is the host's memory."""
    gpu_memory_gb: float | None = None
    """This is the memory of each GPU."""
    interconnect: str | None = None
    interconnect_gb_per_s: float | None = None
    """These are the link between the GPUs, and its speed in one direction."""
    arm_host: bool = False
    spot_only: bool = False
    """These mark a host with Arm processors, and a machine that is not sold on demand."""
    retired: bool = False
    """This is true from the `retirement_date` on, and for a past retirement with no known date."""
    retirement_date: str | None = None
    retirement_source: str | None = None
    """These say when the machine leaves sale, and who says so."""
    from_user: bool = field(default=False, compare=False)

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.instance}"

    @property
    def credit(self) -> str:
        return joined(self.region, self.date, f"from {self.source}")

    @property
    def short_credit(self) -> str:
        """Return the credit without the commit and the file, which `tfdist prices` gives."""
        return (
            self.credit
            if self.from_user
            else re.sub(r"@[0-9a-f]{7,}[^;]*?(?=;|, CC |$)", "", self.credit)
        )

    def credited(self, spot: bool) -> "Price":
        """Return this price with the source and date of the rate that is paid."""
        if not (spot and self.spot_source):
            return self
        date = self.spot_date or UNDATED
        return replace(self, source=self.spot_source, source_url=self.spot_source_url, date=date)


def shipped_prices() -> list[Price]:
    catalog = _read("prices.toml")
    prices = {price.name: price for group in catalog["lists"] for price in _listed(group)}
    for group in catalog["lists"]:
        for instance, usd in group.get("spot", {}).items():
            name = f"{group['provider']}:{instance}"
            prices[name] = replace(
                prices[name],
                spot_usd_per_hour=usd,
                spot_source=group["source"],
                spot_date=group.get("date", UNDATED),
                spot_source_url=group["source_url"],
            )
    for retirement in catalog["retirements"]:
        day = retirement.get("date")
        for name in retirement["names"]:
            prices[name] = replace(
                prices[name],
                retired=day is None or has_come(day),
                retirement_date=day,
                retirement_source=retirement["source"],
            )
    return list(prices.values())


def gpu_models() -> dict[str, dict[str, Any]]:
    """Return the facts of each GPU of the catalog by its name, oldest first."""
    return _read("gpus.toml")


def _listed(group: dict[str, Any]) -> Iterator[Price]:
    for kind in ("machines", "gpus"):
        apart = kind == "gpus"
        for instance, entry in group.get(kind, {}).items():
            gpu = instance if apart else entry.get("gpu")
            model = gpu_models()[gpu] if gpu else {}
            yield Price(
                provider=group["provider"],
                instance=instance,
                gpu=gpu,
                gpus=1 if apart else entry.get("gpus", 0),
                vcpus=entry.get("vcpus"),
                usd_per_hour=entry["usd"],
                spot_usd_per_hour=entry.get("spot"),
                includes_host=not apart,
                most_per_vm=entry.get("most_per_vm", Price.most_per_vm),
                region=group["region"],
                source=group["source"],
                date=group.get("date", UNDATED),
                source_url=group["source_url"],
                memory_gib=entry.get("memory_gib"),
                gpu_memory_gb=model.get("memory_gb"),
                interconnect=model.get("link"),
                interconnect_gb_per_s=model.get("link_gb_per_s"),
                arm_host=entry.get("arm_host", False),
                spot_only=entry.get("spot_only", False),
            )


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))
