import numpy as np
import pytest

from tfdist.data.example_order import Shard
from tfdist.data.feed import ArrayFeed
from tfdist.data.synthetic import SyntheticFeed
from tfdist.data.synthetic_pool import POOL_BYTES
from tfdist.spec.prepared_data import SPLITS, DataSummary, PreparedData, array_paths
from tfdist.spec.run_spec import RunSpec

SHARD = Shard(global_batch_size=8, replicas=1, replica_ids=range(1))


def array_feed(folder, **options):
    """Example i is filled with the value i % 256 and has the label i % 10."""
    numbers = np.arange(4000)
    for split in SPLITS:
        images, labels = array_paths(folder, split)
        np.save(
            images, np.broadcast_to(numbers[:, None, None, None], (4000, 16, 16, 1)).astype("u1")
        )
        np.save(labels, (numbers % 10).astype(np.int32))
    sizes = {"shape": (16, 16, 1), "classes": 10, "train_size": 4000, "test_size": 4000}
    summary = DataSummary(**sizes, fingerprint="test")
    prepared = PreparedData(
        name="mnist", folder=folder, mean=(2,), std=(4,), origin="", **summary.model_dump()
    )
    return ArrayFeed(RunSpec(epochs=1, **options), summary, prepared)


def test_images_travel_as_bytes_and_stay_out_of_the_graph(tmp_path):
    import tensorflow as tf

    feed = array_feed(tmp_path, augment="crop-flip")
    dataset = feed.training(SHARD, seed=0)
    assert dataset.element_spec[0] == tf.TensorSpec((8, 16, 16, 1), tf.uint8)
    read = tf.function(lambda indices: feed.read("train", indices, None))
    graph = read.get_concrete_function(tf.TensorSpec([8], tf.int32)).graph
    assert graph.as_graph_def().ByteSize() < 10_000  # the images are a megabyte


def test_validation_is_normalised_and_resized_but_never_augmented(tmp_path):
    feed = array_feed(tmp_path, augment="crop-flip", image_size=20)
    payload, _ = next(iter(feed.evaluation(SHARD)))
    images, labels = feed.decode("test", payload)
    expected = np.broadcast_to(((np.arange(8) - 2) / 4)[:, None, None, None], (8, 20, 20, 1))
    np.testing.assert_allclose(images, expected)
    assert labels.numpy().tolist() == list(range(8))


@pytest.mark.parametrize("shape", [(5, 9, 2), (224, 224, 3)])
def test_synthetic_data_takes_any_shape_within_a_small_pool(shape):
    summary = DataSummary(shape=shape, classes=7, train_size=10**6, test_size=9, fingerprint="")
    feed = SyntheticFeed(RunSpec(), summary)
    images, labels = feed.decode("train", next(iter(feed.training(SHARD, seed=0))))
    assert images.shape == (8, *shape)
    assert set(labels.numpy()) <= set(range(7))
    assert feed._pools["train"][0].numpy().nbytes <= POOL_BYTES
