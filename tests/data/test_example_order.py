"""The stream in NumPy is the stream in TensorFlow, bit for bit."""

import itertools

import numpy as np
import pytest

from tfdist.data.draws import BASIC_DRAWS, DRAWS
from tfdist.data.example_order import Shard, evaluation_requests, training_requests
from tfdist.data.stream import training_indices


@pytest.mark.parametrize(
    ("examples", "batch", "first_step", "options"),
    [
        (1, 6, 0, {"draws": 0}),
        (7, 12, 3, {"draws": DRAWS, "copies": 3}),
        (70_000, 3000, 22, {"draws": BASIC_DRAWS}),
        (50, 6, 5, {"draws": DRAWS, "streamed": True}),
    ],
)
def test_training(examples, batch, first_step, options):
    shard = Shard(global_batch_size=batch, replicas=3, replica_ids=range(1, 2))
    place = (shard, examples, 2_000_000_000, first_step)
    expected = training_indices(*place, **options).take(6).as_numpy_iterator()
    found = itertools.islice(training_requests(*place, **options), 6)
    np.testing.assert_equal(list(found), list(expected))


def test_evaluation_covers_every_example_once():
    shards = (Shard(global_batch_size=6, replicas=3, replica_ids=range(r, r + 1)) for r in range(3))
    batches = [[batch.tolist() for batch, _ in evaluation_requests(one, 9)] for one in shards]
    assert batches == [[[0, 1], [6, 7]], [[2, 3], [8]], [[4, 5], []]]
