"""TFRecords written by TensorFlow itself, and by tensorflow-datasets."""

import gzip
import json
import os
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.data.image_files import class_files, contents, encoded, picture, validation
from tests.data.original_files import offline, write  # noqa: F401
from tfdist.data.prepare import find_prepared, prepare_dataset
from tfdist.data.sources import tfds_source
from tfdist.spec.run_spec import make_spec
from tfdist.study.workloads import summarise_data
from tfdist.util.errors import InputError

# The real script, with one more dataset registered, whose images are generated.
SCRIPT = """\
import numpy as np, tensorflow_datasets as tfds
from tfdist.data.sources import tfds_export
class Tiles(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name="small"), tfds.core.BuilderConfig(name="big")]
    code_path = tfds.core.Path(tfds_export.__file__)
    def _info(self):
        features = {
            "photo": tfds.features.Image(),
            "kind": tfds.features.ClassLabel(names=["dark", "mid", "light"]),
            "parity": tfds.features.ClassLabel(num_classes=2),
        }
        features, keys = tfds.features.FeaturesDict(features), ("photo", "kind")
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=keys)
    def _split_generators(self, manager):
        sizes = {"train": 9, "validation": 3, "test": 5}
        return {name: self._generate_examples(size) for name, size in sizes.items()}
    def _generate_examples(self, size):
        for n in range(size):
            photo = np.full((8, 8, 3), n % 3 * 100, "u1")
            yield n, {"photo": photo, "kind": n % 3, "parity": n % 2}
tfds_export.main()
"""


def write_shard(path, examples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for image, label in examples:
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(image)
            example.features.feature["image/class/label"].int64_list.value.append(label)
            example.features.feature["image/object/bbox/xmin"].float_list.value.extend([0.5, 1])
            writer.write(example.SerializeToString())


def jpeg(number):
    return encoded(picture(number, (300, 240)), "JPEG")


@pytest.fixture
def classic(tmp_path):
    folder = tmp_path / "in"
    write_shard(folder / "train/train-00000-of-00003", [(jpeg(0), 1), (jpeg(1)[:900], 2)])
    write_shard(
        folder / "train/train-00001-of-00003", [(jpeg(2), 1000), (encoded(picture(3)), 130)]
    )
    write_shard(folder / "validation-00000-of-00001", [(jpeg(4), 1000), (jpeg(5), 1)])
    return folder


def test_classic_shards_are_read_by_offset_with_labels_from_0(classic):
    said = []
    data = prepare_dataset("imagenet2012", classic, said.append)
    assert contents(data, "train") == {jpeg(0): "0", jpeg(2): "999", encoded(picture(3)): "129"}
    assert (data.shape, data.classes) == ((224, 224, 3), 1000)
    assert validation(data, image_size=16)[1] == [999, 0]
    for part in ("2 of its 3 shards", "record 2 of train-00000-of-00003", "3 of 1,281,167"):
        assert part in "\n".join(said)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, path.stat().st_size - 9), "is truncated"),
        (lambda path: path.write_bytes(gzip.compress(path.read_bytes())), "is compressed"),
        (lambda path: path.write_bytes(bytes(32)), "not a TFRecord file"),
        (lambda path: write_shard(path, [(jpeg(0), 0)]), "labels from 0 to 1000"),
    ],
)
def test_bad_shards_are_refused(classic, damage, message):
    damage(classic / "train/train-00000-of-00003")
    with pytest.raises(InputError, match=message):
        prepare_dataset("imagenet2012", classic, print)


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (3, "is damaged"),
        ({"type": "a.ClassLabel", "content": {"num_classes": float("inf")}}, "is damaged"),
        ({"type": "a.ClassLabel", "content": {"num_classes": 10**12}}, "takes 2 to 100,000"),
    ],
)
def test_a_bad_description_is_refused(tmp_path, label, message):
    features = {"type": "", "content": {"image": {"type": "a.Image"}, "label": label}}
    files = {
        "dataset_info.json": b'{"name": "tiles"}',
        "features.json": json.dumps(features).encode(),
    }
    with pytest.raises(InputError, match=message):
        prepare_dataset("tfds:tiles", write(tmp_path / "in", files), print)


def test_imagenet_may_be_class_folders_and_is_never_downloaded(tmp_path):
    folder = write(tmp_path / "in", class_files(4, "train/") | class_files(2, "val/"))
    assert prepare_dataset("imagenet2012", folder, print).train_size == 4
    assert find_prepared("imagenet2012", None) is None
    assert summarise_data(make_spec({"dataset": "imagenet2012"}), None).train_size == 1_281_167
    with pytest.raises(InputError, match=r"(?s)cannot be downloaded.*train-00000-of-01024"):
        prepare_dataset("imagenet2012", None, print)


def test_the_names_of_tfds_datasets():
    names = ["Oxford-Flowers102", "tfds:my_own", "imagenette/160px-v2", "tfds:mnist"]
    expected = ["tfds:oxford_flowers102", "tfds:my_own", "tfds:imagenette/160px-v2", "mnist"]
    assert [make_spec({"dataset": name}).dataset for name in names] == expected
    for name in ("cifar11", "tfds:../up", "tfds:", "a" * 300):
        with pytest.raises(InputError, match="no dataset named"):
            make_spec({"dataset": name})


@pytest.mark.slow
def test_a_tfds_dataset_is_prepared_by_name_and_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds_source, "SCRIPT", (sys.executable, "-c", SCRIPT))
    data = prepare_dataset("tfds:tiles", None, print)
    assert (data.train_size, data.test_size, data.shape) == (9, 3, (8, 8, 3))
    assert set(contents(data, "train").values()) == {"dark", "mid", "light"}
    images, labels = validation(data)
    np.testing.assert_allclose(images.mean(axis=(1, 2, 3)), np.array(labels) * 100, atol=1e-3)
    named = prepare_dataset("tfds:tiles/small", tmp_path / "tfds", print)
    assert named.fingerprint == data.fingerprint
    with pytest.raises(InputError, match="does not hold tfds:tiles/big"):
        prepare_dataset("tfds:tiles/big", tmp_path / "tfds", print)
