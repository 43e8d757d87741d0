"""Flat weights train a model as its own variables do, whatever its layers do with them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.commands import tfdist
from tests.distribute.probes import step_for
from tests.training.test_equivalence import distance, load
from tfdist.distribute.mirrored import Mirrored
from tfdist.distribute.strategy import HOST, StrategySetup
from tfdist.spec.run_spec import RunSpec
from tfdist.training.replica_batches import open_batches
from tfdist.training.trained_weights import FlatWeights


class Unusual(keras.layers.Layer):
    """It has a scalar weight with an aggregation, and a weight that nothing uses."""

    def build(self, shape):
        self.scalar = self.add_weight((), "ones", aggregation="sum")
        self.unused = self.add_weight((2,), "ones")

    def call(self, x):
        return x * self.scalar


def one_replica(**options):
    return Mirrored(StrategySetup(variant="", spec=RunSpec(**options), devices=(HOST,)))


def trained(flat):
    strategy = one_replica()
    layers = keras.layers
    with strategy.scope():
        keras.utils.set_random_seed(0)
        # Spectral normalisation assigns to its own kernel at every step.
        normalised = layers.SpectralNormalization(layers.Dense(2))
        model = keras.Sequential([keras.Input([], dtype="int64"), layers.Embedding(4, 3)])
        model.add(Unusual())
        model.add(normalised)
        step = step_for(strategy, model, flat=flat)
    start = model.get_weights()
    batches = open_batches(strategy, [tf.data.Dataset.range(3).batch(1, True).repeat()])
    step.trace(batches)
    for _ in range(3):
        step(batches)
    step.weights.publish()
    return start, model.get_weights()


@pytest.mark.parametrize(("bytes_per_pack", "packs"), [(0, 1), (300, 4), (1, 6)])
def test_packs_and_checkpoints_keep_each_weight_in_its_aligned_place(bytes_per_pack, packs):
    shapes = [(3,), (8, 16), (), (4, 4, 4), (5, 7), (192,)]
    arrays = [np.random.default_rng(n).random(shape, np.float32) for n, shape in enumerate(shapes)]
    variables = [tf.Variable(np.zeros_like(array)) for array in arrays]
    weights = FlatWeights(variables, one_replica(bytes_per_pack=bytes_per_pack))
    sent = weights.pack(arrays)
    assert [pack.shape for pack in sent] == weights.pack_shapes
    assert len(sent) == packs
    (flat,) = (tensor.numpy() for tensor in weights.unpack(sent))
    np.testing.assert_equal(weights.split([flat]), arrays)
    np.testing.assert_equal(weights.join(arrays), [flat])
    starts = [flat.tolist().index(array.flat[0]) for array in arrays if array.size % 64 == 0]
    assert starts == [0, 128, 192]


def test_unusual_layers_end_with_the_same_weights():
    (start, expected), (_, found) = trained(flat=False), trained(flat=True)
    assert len(found) == 6
    for before, wanted, after in zip(start, expected, found, strict=True):
        assert np.abs(wanted - before).max() > 1e-3
        np.testing.assert_allclose(after, wanted, atol=1e-5)


NORMALISED = """
import keras
from keras import layers

def build():
    hidden = layers.SpectralNormalization(layers.Dense(8, "tanh"))
    return keras.Sequential([keras.Input((6, 6, 1)), layers.Flatten(), hidden, layers.Dense(10)])
"""


@pytest.mark.slow
def test_a_store_keeps_what_a_layer_does_to_its_own_weights(tmp_path):
    (tmp_path / "mine.py").write_text(NORMALISED)
    flags = f"scale --model {tmp_path}/mine.py:build --strategy central-storage --devices 1,2"
    flags += " --global-batch-size 8 --steps 3 --repeats 1 --no-figures --save-weights"
    tfdist(flags, tmp_path / "w.npz", out=tmp_path)
    assert distance(*map(load, tmp_path.glob("w-*.npz"))) < 1e-5
