"""Find the size of an epoch for runs whose input does not say, such as a generator."""

from collections.abc import Sequence

from tfdist.analysis.equal_work import work
from tfdist.analysis.point import Point
from tfdist.util.errors import InputError

MAX_EPOCH_SIZE = 10**13


def with_epoch_sizes(points: Sequence[Point], given: int | None) -> list[Point]:
    """Fill in each unknown epoch size from a full run of equal work, or else with `given`."""
    if given is not None and not 1 <= given <= MAX_EPOCH_SIZE:
        raise InputError(f"--dataset-size cannot be {given}.", "Give the examples in an epoch.")

    def is_unknown(point: Point) -> bool:
        return bool(point.data_digest) and not point.train_examples

    counts = {work(p): p.counted_examples for p in points if p.counted_examples and is_unknown(p)}
    return [
        p.but(train_examples=counts.get(work(p), given)) if is_unknown(p) else p for p in points
    ]
