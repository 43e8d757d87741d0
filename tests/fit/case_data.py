"""These are the small seeded inputs of the cases, in every form that `fit` takes."""

import keras
import numpy as np
import tensorflow as tf

BATCH = 12
EXAMPLES = 48
FEATURES = 4
VOCABULARY = 9
WORDS = ("ash", "elm", "fir", "oak")


def regression(count=EXAMPLES, seed=0):
    """Return examples whose scale varies, so that no share of a batch is like the whole."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, FEATURES)) * random.uniform(0.2, 2, (count, 1))
    y = x @ [[1], [-1], [0.5], [0]] + random.normal(size=(count, 1))
    return x.astype("float32"), y.astype("float32")


def binary(count=EXAMPLES, seed=0):
    x, y = regression(count, seed)
    return x, (y > 0.5).astype("float32")


def tokens(count=EXAMPLES):
    """Return sentences that repeat their words and are padded with 0, and a tag for each word."""
    random = np.random.default_rng(0)
    words = random.integers(1, VOCABULARY, (count, 6))
    words *= np.arange(6) < random.integers(1, 7, (count, 1))
    return words.astype("int32"), words % 3


def example_weights(count=EXAMPLES):
    return np.random.default_rng(1).choice([0, 0.2, 1, 3], count).astype("float32")


def arrays(x, y=None, **more):
    return {"x": x, "y": y, "batch_size": BATCH, "shuffle": False} | more


def slices(count=EXAMPLES, seed=0):
    return tf.data.Dataset.from_tensor_slices(regression(count, seed))


def batches(count=EXAMPLES):
    x, y = regression(count)
    for start in range(0, count, BATCH):
        yield x[start : start + BATCH], y[start : start + BATCH]


def endless_batches():
    for seed in range(10**9):
        yield regression(BATCH, seed)


def generated_batches():
    shapes = (tf.TensorSpec((None, FEATURES)), tf.TensorSpec((None, 1)))
    return tf.data.Dataset.from_generator(batches, output_signature=shapes)


def padded_sentences():
    """Return batches that are each padded to their own longest sentence."""
    sentences = tf.data.Dataset.from_tensor_slices((tokens()[0], regression()[1]))
    return sentences.map(lambda x, y: (tf.boolean_mask(x, x > 0), y)).padded_batch(6)


def sentences_padded_late():
    """Return batches that a map pads. The first has its longest sentence in each half."""
    lengths = [6, 1] * 6 + [1] * 6 + [4] * 6
    sentences = tf.data.Dataset.from_tensor_slices((lengths, regression(24)[1])).batch(BATCH)
    return sentences.map(lambda x, y: (tf.ragged.range(1, x + 1).to_tensor(), y))


def named_features():
    x, y = regression()
    return {"numbers": x, "word": np.array(WORDS)[tokens()[0][:, 0] % len(WORDS)]}, y


class Batches(keras.utils.PyDataset):
    """This moves its labels after each epoch, which shows whether `on_epoch_end` is called."""

    def __init__(self, count=EXAMPLES, **options):
        super().__init__(**options)
        self.batches = list(batches(count))

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]

    def on_epoch_end(self):
        self.batches = [(x, y + 0.5) for x, y in self.batches]
