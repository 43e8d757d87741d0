import keras
import pytest
import tensorflow as tf
from keras import layers

from tfdist.analysis.prices.gpu_specs import gpu_specs
from tfdist.analysis.shortlist.roofline import Roofline
from tfdist.analysis.shortlist.trainings import KnownTraining
from tfdist.models.build import build_model
from tfdist.models.dissect import training_flops
from tfdist.models.step_footprint import model_footprint


def footprint(shape, *steps, **options):
    x = first = keras.Input(shape, **options)
    for step in steps:
        x = step(x)
    spec = tf.TensorSpec((options.get("batch_size", 1), *shape), first.dtype)
    return model_footprint(keras.Model(first, x), spec)


def held(step, batch, xla=False):
    return step.memory(batch, xla=xla)["activations"] + step.gradient_bytes


def test_a_deep_stack_holds_each_layers_output_once():
    step = footprint((100,), *(layers.Dense(100, "relu") for _ in range(50)))
    assert step.flops == 2 * 100 * 100 * (3 * 50 - 1)
    assert (step.products, step.product_values) == (50, 5000)
    assert held(step, 10_000) == pytest.approx(10_000 * 4 * 5000, rel=0.05)
    # At a batch of one, the peak is at the end, when all the gradients exist.
    assert held(step, 1) == pytest.approx(4 * 50 * 10_100, rel=0.01)


def test_attention_scores_are_held_and_counted():
    def attend(x):
        return layers.LayerNormalization()(x + layers.MultiHeadAttention(8, 8)(x, x))

    step = footprint((2048, 64), attend, attend, layers.GlobalAveragePooling1D())
    scores = 32 * 8 * 2048 * 2048 * 4
    for xla in (False, True):  # The backward pass holds one or two more for a time.
        assert 3 * scores <= held(step, 32, xla) < 4.2 * scores
    assert step.flops == pytest.approx(
        2 * 6 * (2 * 2048 * 2048 * 64 + 4 * 2048 * 64 * 64), rel=0.02
    )


def test_a_loop_counts_for_every_trip():
    short, long = (footprint((steps, 16), layers.LSTM(64)) for steps in (100, 200))
    assert long.flops == pytest.approx(200 * 2 * 4 * 64 * (3 * 64 + 2 * 16), rel=0.07)
    assert held(long, 512) == pytest.approx(2 * held(short, 512), rel=0.05)
    assert held(long, 512) > 512 * 200 * 5 * 64 * 4  # These are four gates and the cell.


def test_pairs_of_examples_grow_with_the_square_of_the_batch():
    step = footprint(
        (8,), layers.Dense(8), layers.Lambda(lambda x: tf.matmul(x, x, transpose_b=True))
    )
    assert held(step, 20_000) == pytest.approx(4 * held(step, 10_000), rel=0.01)


def test_a_model_of_a_fixed_batch_is_traced_at_that_batch():
    fixed = footprint((5, 4), layers.GRU(8, stateful=True), batch_size=3)
    assert fixed.flops == footprint((5, 4), layers.GRU(8)).flops


def test_frozen_layers_need_no_gradients_and_hold_nothing():
    frozen = [layers.Dense(100, "relu", trainable=False) for _ in range(50)]
    step = footprint((100,), *frozen, layers.Dense(100))
    assert (step.flops, step.gradient_bytes) == (2 * 100 * 100 * 52, 4 * 10_100)
    assert held(step, 10_000) < 4 * 10_000 * 400


def test_a_compiled_optimizer_brings_its_own_state():
    model = keras.Sequential([keras.Input((1000,)), layers.Dense(1000)])
    model.compile("adam")
    step = model_footprint(model, tf.TensorSpec((1, 1000)))
    assert step.optimizer_bytes == pytest.approx(2 * 4 * 1_001_000, abs=100)


def test_the_largest_batch_fits_and_the_next_does_not():
    step = footprint((100,), layers.Dense(300, "relu"), layers.Dense(10))
    largest = step.largest_batch(1e7)
    fitting, larger = (sum(step.memory(n, xla=True).values()) for n in (largest, largest + 1))
    assert fitting <= 1e7 < larger
    assert step.largest_batch(1000) == 0


@pytest.mark.parametrize("name", ["convnet", "resnet20"])
def test_a_worker_counts_a_built_in_models_operations_as_its_trace_does(name):
    model = build_model(name, (16, 16, 3), 10)
    assert training_flops(model) == model_footprint(model, tf.TensorSpec((1, 16, 16, 3))).flops


def test_a_model_of_embeddings_alone_is_as_slow_as_its_update():
    step = footprint((1,), layers.Embedding(10**6, 100), dtype="int32")
    training = KnownTraining(series="", precision="tf32", batch_size=8, footprint=step)
    speed = Roofline(training.demand, []).speed(gpu_specs()["T4"], 8, "tf32")
    # Weights, gradients and momentum take 400 MB each, and are read and written at 320 GB/s.
    assert step.flops == 0
    assert speed.low < 8 / (2.4 / 320) < speed.high
