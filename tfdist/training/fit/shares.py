"""Give each replica its share of every global batch, in one of three ways.

Workers either read the whole batch, or only their part of it, or batches that are theirs alone.
"""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfdist.distribute.strategy import Strategy
from tfdist.training.fit import batches
from tfdist.training.fit.batches import Batch
from tfdist.util.errors import InputError

DATA_DIFFERS = (
    "The workers' inputs differ, so the first worker reads every batch and sends it to the others, "
    "whose own data is not used. Give all of them the whole dataset and the same seeds."
)


@dataclass(frozen=True)
class Shares:
    """Shares holds what this worker's replicas get of one global batch."""

    parts: Sequence[Batch]
    """A replica with no share gets any one example, since it must still take the step."""
    counts: Sequence[int]
    examples: int
    """The global batch has this many."""

    @property
    def weights(self) -> tuple[float, ...]:
        return tuple(count / self.examples for count in self.counts)


def first_example(replica: Any, replicas: int, examples: Any) -> Any:
    """Return where a replica's share starts. Shares differ in size by one example at most."""
    return (replica * examples + replicas - 1) // replicas


def from_part(strategy: Strategy, examples: int, part: Batch) -> Shares:
    """Split this worker's part of a global batch of `examples`."""
    ids = strategy.replica_ids
    edges = [first_example(r, strategy.replicas, examples) for r in range(ids.start, ids.stop + 1)]
    counts = [stop - start for start, stop in itertools.pairwise(edges)]
    return Shares(_cut_up(part, counts) if len(ids) > 1 else [part], counts, examples)


def _cut_up(batch: Batch, counts: Sequence[int], start: int = 0) -> list[Batch]:
    stops = list(itertools.accumulate(counts, initial=start))[1:]
    return [
        batches.cut(batch, stop - count, stop) if count else batches.cut(batch, 0, 1)
        for count, stop in zip(counts, stops, strict=True)
    ]


def _even_counts(examples: int, replicas: int) -> list[int]:
    edges = [first_example(replica, replicas, examples) for replica in range(replicas + 1)]
    return [stop - start for start, stop in itertools.pairwise(edges)]


def split_locally(strategy: Strategy, batch: Batch) -> list[Batch]:
    """Split a batch that is this worker's alone, leaving out the replicas that get nothing."""
    counts = list(filter(None, _even_counts(batches.size(batch), strategy.local_replicas)))
    return [batch] if len(counts) == 1 else _cut_up(batch, counts)


def groups(items: Iterator[Batch], length: int) -> Iterator[list[Batch]]:
    while group := list(itertools.islice(items, length)):
        yield group


class WholeBatches:
    """Every worker reads every batch. Once theirs differ, the chief sends its own."""

    def __init__(self, strategy: Strategy, spec: Any, ratio: float) -> None:
        self.sent = False
        self._strategy = strategy
        self._spec = spec
        self._ratio = ratio

    def shares(self, stream: Iterator[Batch]) -> Iterator[Shares]:
        strategy, replicas = self._strategy, self._strategy.replicas
        if replicas > 1 and self._ratio == replicas:
            # Each replica gets one of the program's batches, so these need not have one shape.
            yield from map(self._dealt, self._agreed(groups(stream, replicas)))
            return
        stream = stream if self._ratio == 1 else batches.rescaled(stream, self._ratio)
        for (batch,) in self._agreed(groups(stream, 1)):
            if replicas == 1:  # Nothing is cut, so any batch that Keras takes will do.
                examples = min(batches.sizes(batch), default=1)
                yield Shares([batch], [examples], examples)
                continue
            examples, ids = batches.size(batch), strategy.replica_ids
            counts = _even_counts(examples, replicas)
            mine = counts[ids.start : ids.stop]
            yield Shares(_cut_up(batch, mine, sum(counts[: ids.start])), mine, examples)

    def _dealt(self, group: list[Batch]) -> Shares:
        ids = self._strategy.replica_ids
        examples = sum(map(batches.size, group))
        return _filled(self._strategy, group[ids.start : ids.stop], group[0], examples)

    def _agreed(self, stream: Iterator[list[Batch]]) -> Iterator[list[Batch]]:
        strategy = self._strategy
        while True:
            group = [] if self.sent and strategy.rank else next(stream, [])
            if strategy.workers > 1 and not self.sent:
                hashes = strategy.gather([batches.fingerprint(group)])
                self.sent = bool((hashes != hashes[0]).any())
                if self.sent:
                    warnings.warn(DATA_DIFFERS, stacklevel=1)
            if self.sent:
                message = strategy.share(b"" if strategy.rank else batches.encode(group))
                group = batches.decode(message, self._spec) if strategy.rank else group
            if not group:
                return
            yield group


def _filled(strategy: Strategy, parts: list[Batch], sample: Batch, examples: int) -> Shares:
    missing = strategy.local_replicas - len(parts)
    fillers = [batches.cut(sample, 0, 1)] * missing if missing else []
    return Shares(parts + fillers, [*map(batches.size, parts), *[0] * missing], examples)


def separate_batches(
    strategy: Strategy, stream: Iterator[list[Batch]], spec: Any
) -> Iterator[Shares]:
    """Make steps of batches that each worker has to itself, until the last worker runs out."""
    sample = None
    while True:
        parts = next(stream, [])
        sample = parts[0] if parts else sample
        table = strategy.gather([sum(map(batches.size, parts)), sample is None])
        if not (examples := int(table[:, 0].sum())):
            return
        if table[0, 1]:
            raise InputError(
                "the first worker's shard of the input is empty.", "Use fewer workers."
            )
        if table[:, 1].any():
            example = b"" if strategy.rank else batches.encode([batches.cut(sample, 0, 1)])
            (sample,) = batches.decode(strategy.share(example), spec)
        yield _filled(strategy, parts, sample, examples)
