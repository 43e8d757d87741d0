"""Small folders of images, and how the feeds read them."""

import io
import json

import numpy as np
from PIL import Image

from tfdist.data import index
from tfdist.data.choose_feed import feed_for
from tfdist.data.example_order import Shard
from tfdist.spec.run_spec import RunSpec
from tfdist.study.workloads import summarise_data


def picture(number, size=(12, 12)):
    """Smooth, so that JPEG keeps it, and different for each number."""
    coarse = np.random.default_rng(number).integers(256, size=(3, 3, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BILINEAR)


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def class_files(count=20, prefix="", first=0, size=(12, 12)):
    """Even numbers are cats, and odd ones dogs."""
    return {
        f"{prefix}{('cat', 'dog')[n % 2]}/{n:03}.png": encoded(picture(n, size))
        for n in range(first, first + count)
    }


def feed_of(prepared, **options):
    spec = RunSpec(dataset=prepared.name, epochs=1, **options)
    return feed_for(spec, summarise_data(spec, prepared), prepared)


def alone(batch):
    return Shard(global_batch_size=batch, replicas=1, replica_ids=range(1))


def pixels(prepared, images):
    return np.asarray(images) * prepared.std + prepared.mean


def validation(prepared, **options):
    """The whole split, with normalisation undone."""
    feed = feed_of(prepared, **options)
    payload, _ = next(iter(feed.evaluation(alone(prepared.test_size))))
    images, labels = feed.decode("test", payload)
    return pixels(prepared, images), labels.numpy().tolist()


def contents(data, split):
    size = data.train_size if split == "train" else data.test_size
    files, _, labels = index.Index(data.folder, split).fetch(np.arange(size))
    names = json.loads((data.folder / index.CLASSES).read_text())
    return {file: names[label] for file, label in zip(files, labels, strict=True)}
