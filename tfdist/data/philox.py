"""Draw the numbers of TensorFlow's stateless random ops, without TensorFlow.

They come from Philox 4×32-10 (Salmon et al., 2011), which computes any one of them directly.
"""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 10
_MULTIPLIERS = (np.uint64(0xD2511F53), np.uint64(0xCD9E8D57))
_KEY_STEPS = (np.uint64(0x9E3779B9), np.uint64(0xBB67AE85))
_SEEDING_KEY = (np.uint64(0x3EC8F720), np.uint64(0x02461E29))  # TensorFlow hashes a seed with this.
_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)
_MANTISSA_BITS = 23
_SWAPS_AT_ONCE = 2**16

Words = NDArray[np.uint64]


def uniform(seed: tuple[Any, Any], places: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return these elements of `tf.random.stateless_uniform`. The seed's halves may be arrays."""
    mantissas = _words(seed, places) & np.uint64(2**_MANTISSA_BITS - 1)
    return np.asarray(mantissas / 2**_MANTISSA_BITS, np.float32)


def permutation(seed: tuple[int, int], count: int) -> NDArray[np.int32]:
    """Return `tf.random.experimental.stateless_shuffle(range(count), seed)`."""
    order = array("i", range(count))
    for start in range(0, count - 1, _SWAPS_AT_ONCE):
        places = np.arange(start, min(start + _SWAPS_AT_ONCE, count - 1))
        partners = places + _words(seed, places).astype(np.int64) % (count - places)
        for place, partner in enumerate(partners.tolist(), start):
            order[place], order[partner] = order[partner], order[place]
    return np.frombuffer(order, np.int32)


def _words(seed: tuple[Any, Any], places: NDArray[np.int64]) -> Words:
    first, second = (np.asarray(half).astype(np.uint64) for half in seed)
    mixed = _philox((first & _LOW, first >> _HALF, second & _LOW, second >> _HALF), _SEEDING_KEY)
    block = (places // 4).astype(np.uint64)
    return np.choose(places % 4, _philox((block & _LOW, block >> _HALF, *mixed[2:]), mixed[:2]))


def _philox(counter: tuple[Any, ...], key: tuple[Any, ...]) -> tuple[Words, ...]:
    a, b, c, d = counter
    for _ in range(_ROUNDS):
        p, q = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = q >> _HALF ^ b ^ key[0], q & _LOW, p >> _HALF ^ d ^ key[1], p & _LOW
        key = tuple((half + step) & _LOW for half, step in zip(key, _KEY_STEPS, strict=True))
    return a, b, c, d
