import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfdist.data.augment import crop_and_flip
from tfdist.data.example_order import Shard, shuffled
from tfdist.data.stream import evaluation_indices, training_indices

layouts = st.tuples(st.integers(1, 3), st.integers(1, 2), st.integers(1, 5))
quick = settings(max_examples=8, deadline=None, derandomize=True)


def dealt(make, workers, local, batch, steps):
    """Each column of the dataset, as the global batches that all workers together make."""
    parts = []
    for rank in range(workers):
        shard = Shard(
            global_batch_size=workers * local * batch,
            replicas=workers * local,
            replica_ids=range(rank * local, (rank + 1) * local),
        )
        parts.append(next(make(shard).batch(steps * local).as_numpy_iterator()))
    return [
        np.concatenate([a.reshape(steps, local * batch, -1) for a in column], axis=1)
        for column in zip(*parts, strict=True)
    ]


@quick
@given(layouts, st.integers(1, 40), st.integers(0, 5))
def test_the_stream_is_whole_epochs_and_ignores_the_layout(layout, examples, seed):
    total = int(np.prod(layout))
    steps = 3 * examples // total + 2

    def make(shard):
        return training_indices(shard, examples, seed)

    indices, draws = dealt(make, *layout, steps)
    alone = dealt(make, 1, 1, total, steps)
    np.testing.assert_array_equal(indices, alone[0])
    np.testing.assert_array_equal(draws, alone[1])
    for epoch in indices.ravel()[: 3 * examples].reshape(3, examples):
        assert sorted(epoch) == list(range(examples))


def test_order_and_draws_change_with_the_epoch_and_the_seed():
    first, second = (
        dealt(lambda shard, seed=seed: training_indices(shard, 50, seed), 1, 1, 50, 2)
        for seed in (0, 1)
    )
    for column in (0, 1):
        assert len({run[column][step].tobytes() for run in (first, second) for step in (0, 1)}) == 4


@quick
@given(layouts, st.integers(1, 40))
def test_evaluation_counts_every_example_once(layout, examples):
    steps = -(-examples // int(np.prod(layout)))
    indices, weights = dealt(lambda shard: evaluation_indices(shard, examples), *layout, steps)
    assert np.bincount(indices.ravel(), weights.ravel()).tolist() == [1] * examples


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_crop_and_flip_matches_slicing_each_image(dtype):
    generator = np.random.default_rng(0)
    images = generator.integers(1, 255, (200, 7, 5, 3)).astype(dtype)
    draws = generator.random((200, 4), np.float32)
    draws[0], draws[1] = 0, np.nextafter(np.float32(1), np.float32(0))
    found = crop_and_flip(tf.constant(images), tf.constant(draws)).numpy()
    for image, draw, result in zip(images, draws, found, strict=True):
        top, left = int(float(draw[0]) * 9), int(float(draw[1]) * 9)
        crop = np.pad(image, [(4, 4), (4, 4), (0, 0)])[top : top + 7, left : left + 5]
        np.testing.assert_array_equal(result, crop[:, ::-1] if draw[2] >= 0.5 else crop)


def test_the_order_and_draws_of_stored_runs_never_change():
    indices, draws = dealt(lambda shard: training_indices(shard, 7, 3), 1, 1, 4, 3)
    assert indices.ravel().tolist() == [3, 6, 4, 5, 0, 1, 2, 2, 4, 3, 1, 0]
    assert draws[2, 3].tolist() == pytest.approx(
        [0.4694223, 0.9570817, 0.9577903, 0.7111335], abs=1e-6
    )


def test_more_copies_and_draws_leave_the_earlier_ones_alone():
    def stream(**options):
        return dealt(lambda shard: training_indices(shard, 9, 0, **options), 1, 1, 4, 3)

    plain, two, three = stream(), stream(copies=2, draws=6), stream(copies=3, draws=6)
    np.testing.assert_array_equal(three[0], plain[0])
    draws = three[1].reshape(3, 4, 3, 6)
    np.testing.assert_array_equal(draws[:, :, 0, :4], plain[1])
    np.testing.assert_array_equal(draws[:, :, :2], two[1].reshape(3, 4, 2, 6))
    assert np.unique(draws).size == draws.size


@pytest.mark.parametrize(("streamed", "first_step"), [(False, 5), (False, 6), (True, 1025)])
def test_a_stream_resumes_exactly(streamed, first_step):
    def stream(first, layout, steps):
        def make(shard):
            return training_indices(shard, 11, 2, first, streamed=streamed)

        return dealt(make, *layout, steps)

    whole, resumed = stream(0, (1, 1, 4), first_step + 4), stream(first_step, (2, 2, 1), 4)
    for column in (0, 1):
        np.testing.assert_array_equal(resumed[column], whole[column][first_step:])


@pytest.mark.parametrize("examples", [1, 2, 63, 64, 65, 65_537])
def test_the_computed_shuffle_is_a_permutation_in_every_epoch(examples):
    epochs = shuffled(np.arange(2 * examples), examples, 0).reshape(2, -1)
    assert (np.sort(epochs) == np.arange(examples)).all()


def test_the_computed_shuffle_is_uniform_and_follows_the_seed():
    orders = shuffled(np.arange(4 * 6000), 4, 0).reshape(-1, 4)
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24
    assert scipy.stats.chisquare(counts).pvalue > 0.001
    first, second = (shuffled(np.arange(2000), 1_281_167, seed) for seed in (0, 1))
    assert (first == second).sum() < 3
    assert abs(np.corrcoef(first[:-1], first[1:])[0, 1]) < 0.1
    assert scipy.stats.kstest(first / 1_281_167, "uniform").pvalue > 0.001
