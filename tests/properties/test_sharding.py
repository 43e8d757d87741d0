"""Each replica's share against dealing out the stream in plain Python."""

from itertools import count, islice

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.properties.seeded import seeded
from tfdist.data.example_order import Shard, shuffled
from tfdist.data.stream import positions_at, training_indices

seeds = st.integers(0, 2**31 - 1)


@st.composite
def shards(draw):
    workers, local, batch = (draw(st.integers(1, 4)) for _ in range(3))
    rank = draw(st.integers(0, workers - 1))
    return Shard(
        global_batch_size=workers * local * batch,
        replicas=workers * local,
        replica_ids=range(rank * local, (rank + 1) * local),
    )


def dealt(shard, stream, steps):
    """The worker's batches at `steps`, when each replica in turn takes its batch from `stream`."""
    stream, own = iter(stream), []
    for step in range(steps.stop):
        for replica in range(shard.replicas):
            batch = list(islice(stream, shard.global_batch_size // shard.replicas))
            if step in steps and replica in shard.replica_ids:
                own.append(batch)
    return own


@seeded(50)
@given(shards(), st.integers(0, 20), st.integers(1, 4))
def test_replicas_take_turns_at_the_stream(shard, first, length):
    steps = range(first, first + length)
    found = positions_at(shard, tf.constant(steps, tf.int64))
    assert found.numpy().tolist() == dealt(shard, count(), steps)


@seeded(5)
@given(shards(), st.integers(2, 40), seeds, st.integers(1, 30), st.booleans())
def test_a_worker_that_resumes_gets_its_share_of_one_devices_stream(
    shard, examples, seed, first, streamed
):
    steps, size = range(first, first + 3), shard.global_batch_size
    alone = Shard(global_batch_size=size, replicas=1, replica_ids=range(1))
    whole = training_indices(alone, examples, seed, streamed=streamed).take(steps.stop)
    stream = [index for indices, _ in whole.as_numpy_iterator() for index in indices]
    resumed = training_indices(shard, examples, seed, first, streamed=streamed)
    found = resumed.take(len(steps) * len(shard.replica_ids)).as_numpy_iterator()
    assert [indices.tolist() for indices, _ in found] == dealt(shard, stream, steps)


@seeded(50)
@given(st.integers(1, 1100), seeds, st.integers(0, 10**6), st.integers(1, 7))
def test_a_streamed_epoch_holds_every_example_whichever_part_is_asked_for(
    examples, seed, epoch, stride
):
    positions = np.arange(examples) + epoch * examples
    order = shuffled(positions, examples, seed).tolist()
    assert sorted(order) == list(range(examples))
    assert shuffled(positions[::stride], examples, seed).tolist() == order[::stride]
