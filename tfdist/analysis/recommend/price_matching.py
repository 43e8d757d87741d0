"""Match prices to points, so that a speed is priced only on the hardware that gave it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfdist.analysis.point import Point
from tfdist.analysis.prices.availability import why_unavailable
from tfdist.analysis.prices.catalog import shipped_prices
from tfdist.analysis.prices.hardware import hardware_mismatch, has_gpu, is_gpu_model
from tfdist.analysis.prices.pricing import Pricing
from tfdist.util.errors import InputError
from tfdist.util.grouping import grouped
from tfdist.util.wording import listed

MOST_MISMATCHES = 3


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
            return hardware_mismatch(point, vm)
        if self.hardware and not is_gpu_model(self.hardware, point.device_model):
            return f"no price is given for {point.device_model}"
        return None

    @property
    def unavailable(self) -> str | None:
        """Return words on why this machine cannot be rented and used, or None if it can."""
        prices = self.pricing.list_prices(devices=1, nodes=1)
        return next(filter(None, (why_unavailable(p, self.pricing.spot) for p in prices)), None)


def unavailable_lines(offers: Sequence[Offer]) -> Iterator[str]:
    """Yield a sentence for each reason why some of `offers` cannot be had."""
    for why, alike in grouped(offers, lambda offer: offer.unavailable).items():
        if why:
            names = _names(alike)
            yield f"{'Each of ' * (len(names) > 1)}{listed(names)} {why}."


def _names(offers: Sequence[Offer]) -> list[str]:
    return [offer.pricing.instance.name for offer in offers if offer.pricing.instance]


def mismatch_reason(offers: Sequence[Offer], point: Point) -> str:
    """Say why none of `offers` is for the hardware of `point`, naming machines alike together."""
    clauses = []
    for why, alike in grouped(offers, lambda offer: offer.mismatch(point)).items():
        first, *others = _names(alike) or [""]
        like = f", like {listed(others, 2)}," if others else ""
        clauses.append(
            f"{first}{like} is not the hardware that was measured: {why}" if first else str(why)
        )
    if len(clauses) > MOST_MISMATCHES:
        return f"no machine named has its hardware. For example, {clauses[0]}"
    return "; ".join(clauses)


def what_to_price(points: Sequence[Point], spot: bool) -> str:
    """Say how to price `points`, with the cheapest machines on sale that have their GPUs."""
    plain = "price what was measured with --price-per-gpu-hour or --price-per-node-hour."
    most: dict[str, int] = {}
    for point in points:
        if point.device_model and point.device_type != "cpu":
            per_node = min(point.devices, point.devices_per_node or 1)
            most[point.device_model] = max(most.get(point.device_model, 1), per_node)
    usable = [
        price
        for price in sorted(shipped_prices(), key=lambda price: price.usd_per_hour)
        if not (why_unavailable(price, spot) or price.retirement_date)
        if price.spot_usd_per_hour or not spot
    ]
    names = []
    for model, gpus in most.items():
        roomy = (p for p in usable if gpus <= (p.gpus if p.includes_host else p.most_per_vm))
        names += [price.name for price in roomy if has_gpu(price, model)][:2]
    if not names:
        return f"Measure on the hardware that you would rent, or {plain}"
    some = ",".join(dict.fromkeys(names))
    return f"Give machines on sale with the measured GPU, such as --instance {some}, or {plain}"


def offers_of(
    *,
    price_per_gpu_hour: Sequence[str] = (),
    price_per_node_hour: Sequence[str] = (),
    instance: Sequence[str] = (),
    spot: bool = False,
    prices: Path | None = None,
    warn: Callable[[str], None] = lambda message: None,
) -> list[Offer]:
    """Build the offers from the flags of these names. A plain price is `3.06` or `A100=3.67`."""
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
            "Price each by a part of its name, as in --price-per-gpu-hour A100=3.67 "
            "--price-per-gpu-hour L4=0.80, or give --instance for each.",
        )


def _split(text: str, flag: str) -> tuple[str | None, float]:
    hardware, _, amount = text.rpartition("=")
    try:
        return hardware.strip() or None, float(amount.strip().removeprefix("$"))
    except ValueError:
        raise InputError(
            f"{flag} cannot be {text!r}.", "Give US dollars, such as 3.06 or A100=3.67."
        ) from None
