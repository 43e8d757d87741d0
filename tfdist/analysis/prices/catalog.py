"""Load the list prices that ship with tfdist."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

from tfdist.util.wording import joined

UNDATED = "undated"
MAX_PRICE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Price:
    """A Price is for a whole VM, or for one GPU that is priced apart from its host."""

    provider: str
    instance: str
    """This is the machine type, or the GPU's model if the GPU is priced apart."""
    gpu: str | None = None
    gpus: int = 0
    vcpus: int | None = None
    usd_per_hour: float
    spot_usd_per_hour: float | None = None
    includes_host: bool = True
    most_per_vm: int = 8
    """One VM can take this many of a GPU that is priced apart."""
    region: str | None = None
    source: str
    date: str = UNDATED

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.instance}"

    @property
    def credit(self) -> str:
        return joined(self.region, self.date, f"from {self.source}")


def shipped_prices() -> Iterator[Price]:
    text = files(__package__).joinpath("prices.toml").read_text(encoding="utf-8")
    for group in tomllib.loads(text)["lists"]:
        for kind in ("machines", "gpus"):
            apart = kind == "gpus"
            for instance, entry in group.get(kind, {}).items():
                yield Price(
                    provider=group["provider"],
                    instance=instance,
                    gpu=instance if apart else entry.get("gpu"),
                    gpus=1 if apart else entry.get("gpus", 0),
                    vcpus=entry.get("vcpus"),
                    usd_per_hour=entry["usd"],
                    spot_usd_per_hour=entry.get("spot"),
                    includes_host=not apart,
                    most_per_vm=entry.get("most_per_vm", Price.most_per_vm),
                    region=group["region"],
                    source=group["source"],
                    date=group.get("date", UNDATED),
                )
