"""Decide which examples each replica gets at each step.

The stream is one shuffle of the training set after another, with nothing dropped between them.
Step k takes positions k*G to (k+1)*G of it, for a global batch of G, and replica r takes the r-th
equal share of those. So it depends only on the seed and G, never on the strategy or device count.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tfdist.data import philox
from tfdist.data.draws import BASIC_DRAWS, DRAW_SALT
from tfdist.spec.job import Job
from tfdist.worker.peers import Peers

_FEISTEL_ROUNDS = 8
_MIN_HALF_BITS = 3  # A narrower Feistel network cannot reach most orders.
_ROWS_AT_ONCE = 2**12  # NumPy's overhead is spread over this many examples.

Indices = NDArray[np.int32]
Request = tuple[Indices, NDArray[np.float32] | None]
"""These are a batch's examples, and a row of random draws for each augmented copy."""


@dataclass(frozen=True, kw_only=True)
class Shard:
    """A Shard is one worker's part of every global batch."""

    global_batch_size: int
    replicas: int
    replica_ids: range

    @classmethod
    def of_worker(cls, job: Job, peers: Peers) -> Self:
        size = job.layout.global_batch_size
        return cls(global_batch_size=size, replicas=peers.replicas, replica_ids=peers.replica_ids)

    @property
    def batch_size(self) -> int:
        return self.global_batch_size // self.replicas

    @property
    def rows(self) -> range:
        return range(
            self.replica_ids.start * self.batch_size, self.replica_ids.stop * self.batch_size
        )

    def steps_to_cover(self, examples: int) -> int:
        return -(-examples // self.global_batch_size)


def training_requests(
    shard: Shard,
    examples: int,
    seed: int,
    first_step: int = 0,
    *,
    copies: int = 1,
    draws: int = BASIC_DRAWS,
    streamed: bool = False,
) -> Iterator[Request]:
    """Yield in NumPy what `stream.training_indices` gives, with a worker's replicas joined."""
    size, rows = shard.global_batch_size, np.array(shard.rows)
    block = -(-_ROWS_AT_ONCE // (len(rows) * copies))
    order = lru_cache(2)(lambda epoch: philox.permutation((seed, epoch), examples))

    def examples_at(positions: NDArray[np.int64]) -> Indices:
        if streamed:
            return shuffled(positions, examples, seed)
        epochs, places = np.divmod(positions, examples)
        parts = [order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)]
        return np.concatenate(parts).reshape(positions.shape)

    def uniform(steps: NDArray[np.int64], salts: int, columns: int) -> NDArray[np.float32]:
        copy_rows = (rows[:, None] + size * np.arange(copies)).reshape(-1, 1)
        places = copy_rows * columns + np.arange(columns)
        return philox.uniform((seed + salts * DRAW_SALT, steps[:, None, None]), places)

    for start in count(first_step, block):
        steps = np.arange(start, start + block)
        indices = examples_at(steps[:, None] * size + rows)
        if draws:
            parts = uniform(steps, 1, BASIC_DRAWS), uniform(steps, 2, draws - BASIC_DRAWS)
            yield from zip(indices, np.concatenate(parts, 2), strict=True)
        else:
            yield from ((batch, None) for batch in indices)


def evaluation_requests(shard: Shard, examples: int) -> Iterator[Request]:
    """Yield the worker's batches of one pass. The last may be short, or empty."""
    for start in range(0, examples, shard.global_batch_size):
        stop = min(start + shard.rows.stop, examples)
        yield np.arange(start + shard.rows.start, stop, dtype=np.int32), None


def shuffled(positions: NDArray[np.int64], examples: int, seed: int) -> NDArray[np.int32]:
    """Return the example at each position of a stream in which every epoch is another permutation.

    It is computed for each position, and so takes no memory. The permutation is a Feistel network
    with cycle walking (Black and Rogaway, 2002).
    """
    epochs, values = np.divmod(positions.astype(np.uint64).ravel(), np.uint64(examples))
    keys = _mix(_mix(np.full_like(epochs, seed)) + epochs)
    half = np.uint64(max(-(-(examples - 1).bit_length() // 2), _MIN_HALF_BITS))
    mask = (np.uint64(1) << half) - np.uint64(1)
    # The network permutes a power of four, so it is applied again until the value is in range.
    pending = np.arange(len(values))
    while pending.size:
        left, right, key = values[pending] >> half, values[pending] & mask, keys[pending]
        for _ in range(_FEISTEL_ROUNDS):
            key = _mix(key)
            left, right = right, (left + _mix(key + right)) & mask
        values[pending] = left << half | right
        pending = pending[values[pending] >= examples]
    return values.astype(np.int32).reshape(positions.shape)


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the output function of SplitMix64 (Steele et al., 2014)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
