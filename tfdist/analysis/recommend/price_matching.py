"""Match prices to points, so that a speed is priced only on the hardware that gave it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfdist.analysis.point import Point
from tfdist.analysis.prices.hardware import hardware_mismatch, is_gpu_model
from tfdist.analysis.prices.pricing import Pricing
from tfdist.util.errors import InputError


@dataclass(frozen=True)
class Offer:
    """An Offer is one price that the user gave to choose among."""

    pricing: Pricing
    hardware: str | None = None
    """This is the device model that a plain price is for. An instance states its own."""

    def mismatch(self, point: Point) -> str | None:
        """Return why this price is not for the hardware that `point` ran on, or None if it is."""
        vm = self.pricing.vm(point.devices, point.nodes)
        if not (self.hardware or vm):
            return None
        if not point.device_model:
            return "its table names no hardware, so only a price without a name applies"
        if vm:
            mismatch = hardware_mismatch(point, vm)
            return mismatch and f"{vm.name} does not fit: {mismatch}"
        if self.hardware and not is_gpu_model(self.hardware, point.device_model):
            return f"no price is given for {point.device_model}"
        return None


def offers_of(
    *,
    price_per_gpu_hour: Sequence[str] = (),
    price_per_node_hour: Sequence[str] = (),
    instance: Sequence[str] = (),
    spot: bool = False,
    prices: Path | None = None,
    warn: Callable[[str], None] = lambda message: None,
) -> list[Offer]:
    """Build the offers from the flags of these names. A plain price is `3.06` or `V100=3.06`."""
    if spot and not instance:
        # This raises the error that every command gives for --spot alone.
        Pricing(spot=True)
    offers = [
        Offer(Pricing.of(instance=name, spot=spot, prices=prices, warn=warn))
        for name in dict.fromkeys(instance)
    ]
    for text in price_per_gpu_hour:
        hardware, usd = _split(text, "--price-per-gpu-hour")
        offers.append(Offer(Pricing(per_gpu_hour=usd), hardware))
    for text in price_per_node_hour:
        hardware, usd = _split(text, "--price-per-node-hour")
        offers.append(Offer(Pricing(per_node_hour=usd), hardware))
    return offers


def check_offers(offers: Sequence[Offer], points: Sequence[Point]) -> None:
    if not offers:
        raise InputError(
            "there is no price to choose by.",
            "Add --instance, --price-per-gpu-hour or --price-per-node-hour.",
        )
    if all(offer.hardware or offer.pricing.instance for offer in offers):
        return
    # A table's hardware may include the device count, so only one name is taken from each series.
    models = sorted(set({p.series: p.device_model for p in points if p.device_model}.values()))
    if len(models) > 1:
        raise InputError(
            f"one price cannot stand for {' and '.join(models[:4])}.",
            "Price each by a part of its name, as in --price-per-gpu-hour V100=3.06 "
            "--price-per-gpu-hour T4=0.53, or give --instance for each.",
        )


def _split(text: str, flag: str) -> tuple[str | None, float]:
    hardware, _, amount = text.rpartition("=")
    try:
        return hardware.strip() or None, float(amount.strip().removeprefix("$"))
    except ValueError:
        raise InputError(
            f"{flag} cannot be {text!r}.", "Give US dollars, such as 3.06 or V100=3.06."
        ) from None
