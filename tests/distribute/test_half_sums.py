import numpy as np
import pytest
import tensorflow as tf

from tfdist.distribute.half_sums import largest_size, sum_in_fp16


def summed(shares):
    """Sum as a ring does, in fp16 all the way. Each replica scales its own share."""
    bound, sent = tf.add_n([largest_size(share) for share in shares]), []
    for share in shares:
        sum_in_fp16(share, bound, lambda half: sent.append(half.numpy()) or half)
    assert {half.dtype for half in sent} == {np.dtype("float16")}
    return sum_in_fp16(shares[0], bound, lambda _: tf.constant(sum(sent[1:], sent[0]))).numpy()


@pytest.mark.parametrize("devices", [2, 64, 256])
@pytest.mark.parametrize("size", [1e-12, 1e-6, 1, 1e7])
def test_a_gradient_of_any_size_keeps_three_digits_on_any_number_of_devices(devices, size):
    # One replica's share carries each value, so that only the cast can round it.
    gradient = np.float32(size) * np.float32([1, -0.37, 1e-3])
    shares = [tf.constant(gradient / devices), *[tf.zeros(3)] * (devices - 1)]
    np.testing.assert_allclose(summed(shares) * devices, gradient, rtol=5e-4)


def test_a_small_gradient_survives_64_equal_shares_beside_a_large_one():
    total = summed([tf.constant([1e-6 / 64, 0.5 / 64])] * 64)
    np.testing.assert_allclose(total, [1e-6, 0.5], rtol=0.01)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_an_overflow_stays_visible_and_zero_stays_zero(bad):
    assert not np.isfinite(summed([tf.constant([bad, 1.0]), tf.ones(2)])).all()
    assert summed([tf.zeros(2)] * 2).tolist() == [0, 0]


def test_whole_numbers_are_summed_exactly():
    assert summed([tf.constant([1.0, 2.0])] * 7).tolist() == [7, 14]
