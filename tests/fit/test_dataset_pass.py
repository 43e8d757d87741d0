import threading
import time

import tensorflow as tf

from tfdist.training.fit.dataset_pass import DatasetPass


def of(generator):
    return tf.data.Dataset.from_generator(generator, output_signature=tf.TensorSpec((), tf.int64))


def test_a_pass_that_is_slow_to_close_closes_in_the_background():
    may_close, closed = threading.Event(), threading.Event()

    def numbers():
        try:
            yield from range(100)
        finally:
            may_close.wait(30)
            closed.set()

    batches = DatasetPass(of(numbers), batches=2)
    assert [int(next(batches)), int(next(batches))] == [0, 1]
    del batches
    assert not closed.is_set()
    may_close.set()
    assert closed.wait(30)


def test_a_pass_that_is_left_half_done_leaves_its_generator_and_cache_to_the_next(tmp_path):
    def numbers():
        for number in range(8):
            time.sleep(0.2 if number < 4 else 0)
            yield number

    shared = numbers()
    dataset = of(lambda: (number for number in shared)).cache(str(tmp_path / "cache")).prefetch(1)
    assert int(next(DatasetPass(dataset))) == 0
    assert list(map(int, DatasetPass(dataset)))[-5:] == [3, 4, 5, 6, 7]


def test_the_first_batch_can_be_put_back_while_the_pass_lasts():
    batches = DatasetPass(tf.data.Dataset.range(5).batch(2))
    again = batches.with_first(next(batches))
    assert [batch.tolist() for batch in again.as_numpy_iterator()] == [[0, 1], [2, 3], [4]]
