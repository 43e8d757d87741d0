"""A script that does everything which needs tensorflow-datasets, so that no other process does.

`download NAME DATA_DIR` prepares a dataset in a TFDS data folder.
`export VERSION_DIR FOLDER` reads a prepared one, without writing to it, into .npy files.
"""

import functools
import sys
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import registered
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.core.utils import gcs_utils

from tfdist.spec.prepared_data import SPLITS, array_paths

CONNECT_TIMEOUT_SECONDS = 5
SILENCE_TIMEOUT_SECONDS = 20


def download(name: str, data_dir: str) -> None:
    # TFDS has no settings for these. Left alone it waits for ever on a firewall that drops
    # packets, and retries a refused connection for over three minutes.
    downloader.MAX_RETRIES = 1
    downloader._open_url = functools.partial(
        downloader._open_url, timeout=(CONNECT_TIMEOUT_SECONDS, SILENCE_TIMEOUT_SECONDS)
    )
    name, _, config = name.partition("/")
    # Not `tfds.builder`, which looks for a name that it does not know on the network.
    builder = registered.imported_builder_cls(name)(data_dir=data_dir, config=config or None)
    features = builder.info.features
    kinds = [type(feature) for feature in getattr(features, "values", list)()]
    if not {tfds.features.Image, tfds.features.ClassLabel} <= set(kinds):
        raise ValueError(f"{name} is not a dataset of images with class labels.")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )


def export(version_dir: str, folder: str) -> None:
    builder = tfds.builder_from_directory(version_dir)
    for split in SPLITS:
        if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:  # has no tf.data reader
            examples = list(builder.as_data_source(split))
            columns = {key: np.stack([one[key] for one in examples]) for key in ("image", "label")}
        else:
            columns = tfds.as_numpy(builder.as_dataset(split, batch_size=-1))
        expected = builder.info.splits[split].num_examples
        if len(columns["label"]) != expected:
            sys.exit(f"The {split} split has {len(columns['label'])} of {expected} examples.")
        images, labels = array_paths(Path(folder), split)
        np.save(images, columns["image"])
        np.save(labels, columns["label"].astype(np.int32))


def main() -> None:
    gcs_utils._is_gcs_disabled = True  # offline, each bucket look-up stalls for a minute
    tfds.disable_progress_bar()
    action, *arguments = sys.argv[1:]
    {"download": download, "export": export}[action](*arguments)


if __name__ == "__main__":
    main()
