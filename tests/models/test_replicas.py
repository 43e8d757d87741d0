"""The tuned model on two virtual devices, which only a fresh process can create."""

import os
import subprocess
import sys

import pytest

from tests.models.tunings import choose_tuning


def compare_statistics_on_two_replicas():
    import keras
    import numpy as np
    import tensorflow as tf

    from tfdist.models.build import build_model

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    shards = np.random.default_rng(0).normal(size=(2, 4, 8, 8, 3)).astype("float32")
    x = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(shards[context.replica_id_in_sync_group])
    )

    def statistics(kernels):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = build_model("resnet20", (8, 8, 3), 10, kernels=kernels)
        forward = tf.function(lambda x: model(x, training=True), autograph=False)
        tf.function(lambda: strategy.run(forward, (x,)), autograph=False)()
        moving = [weight.value for weight in model.non_trainable_weights]
        return np.hstack([strategy.experimental_local_results(weight) for weight in moving])

    tuned = statistics("tuned")
    assert not np.allclose(tuned[0], tuned[1])
    np.testing.assert_allclose(tuned, statistics("stock"), atol=1e-4)
    compare_dropout_masks(strategy)


def compare_dropout_masks(strategy):
    import keras
    import numpy as np
    import tensorflow as tf

    from tfdist.models.custom_layers import ReplicaDropout
    from tfdist.models.tuned_model import TunedModel

    def network(xla, rank=0):
        x, dropout = keras.Input([400]), ReplicaDropout(0.5, seed=1)
        dropout.rank = rank
        model = TunedModel(inputs=x, outputs=dropout(x))
        assert model(tf.ones((1, 400))).numpy().min() == 1
        return tf.function(
            lambda: model(tf.ones((1, 400)), training=True), jit_compile=xla, autograph=False
        )

    for xla in (False, True):
        with strategy.scope():
            forward = network(xla)
        # Given the compiled function itself, `run` would compile all replicas into one.
        step = tf.function(lambda f=forward: strategy.run(lambda: f()), autograph=False)
        masks = np.vstack([part for _ in range(2) for part in step().values])
        assert len(np.unique(masks, axis=0)) == 4
        assert set(masks.ravel()) == {0, 2}
        assert abs(masks.mean() - 1) < 0.1
        # Horovod's rank 1 has no strategy, and drops what replica 1 does.
        np.testing.assert_array_equal(network(xla, rank=1)()[0], masks[1])


@pytest.mark.slow
def test_each_replica_keeps_its_own_statistics_and_dropout_masks():
    tuning = choose_tuning("cpu", "tuned", "auto")
    result = subprocess.run(
        [sys.executable, __file__],
        env=os.environ | tuning.environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    compare_statistics_on_two_replicas()
