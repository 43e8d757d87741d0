"""What the times and costs of `predict` and `recommend` rest on."""

from collections.abc import Iterator, Sequence

from tfdist.analysis.point import Point
from tfdist.analysis.prices.hardware import spare_room
from tfdist.analysis.prices.pricing import Pricing
from tfdist.util.wording import listed


def epoch_size(points: Sequence[Point], examples: int | None) -> Iterator[str]:
    """`examples` is the user's own number, which needs no saying."""
    sizes = sorted({point.train_examples for point in points if point.train_examples})
    if sizes and not examples:
        counts = listed(f"{size:,}" for size in sizes)
        yield f"An epoch has the {counts} examples of the runs. --dataset-size sets another."


def billing(point: Point, pricing: Pricing, *, predicted: bool) -> Iterator[str]:
    yield from pricing.sources(point.devices, point.nodes)
    bill = pricing.bill(point.devices, point.nodes)
    if predicted and bill and bill.vm and (room := spare_room(point, bill.vm)):
        yield room
