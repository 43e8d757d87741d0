"""Read the binary batches in which CIFAR-10 and CIFAR-100 are published."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfdist.data.sources.example_checks import check_count, check_labels
from tfdist.data.sources.unpack import RawFile
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.prepared_data import Examples, Split
from tfdist.util.errors import InputError

PICKLE_MAGIC = b"\x80"  # This is far above any label that a binary batch can start with.


@dataclass(frozen=True)
class CifarFiles:
    archive: str
    train: tuple[str, ...]
    test: tuple[str, ...]
    label_bytes: int  # CIFAR-100 puts a coarse label before the one that is trained on.


FILES = {
    "cifar10": CifarFiles(
        archive="cifar-10-binary.tar.gz",
        train=tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
        test=("test_batch.bin",),
        label_bytes=1,
    ),
    "cifar100": CifarFiles(
        archive="cifar-100-binary.tar.gz", train=("train.bin",), test=("test.bin",), label_bytes=2
    ),
}


def file_names(info: DatasetInfo) -> tuple[str, ...]:
    return FILES[info.name].train + FILES[info.name].test


def refuse_other_formats(info: DatasetInfo, where: Path, seen: Collection[str]) -> None:
    # The pickled batches have the same names, less the suffix.
    batches = any(name.removesuffix(".bin") in seen for name in file_names(info))
    archive = FILES[info.name].archive.partition("-binary")[0]
    if batches or any(
        name.startswith((f"{archive}-python", f"{archive}-batches-py")) for name in seen
    ):
        raise _pickled(info, str(where))


def read(info: DatasetInfo, files: Mapping[str, RawFile]) -> dict[Split, Examples]:
    def read_split(names: tuple[str, ...], published: int) -> Examples:
        batches = [_read_batch(info, files[name], published // len(names)) for name in names]
        images, labels = zip(*batches, strict=True)
        return np.concatenate(images), np.concatenate(labels)

    return {
        "train": read_split(FILES[info.name].train, info.train_size),
        "test": read_split(FILES[info.name].test, info.test_size),
    }


def _read_batch(info: DatasetInfo, file: RawFile, published: int) -> Examples:
    if file.content.startswith(PICKLE_MAGIC):
        raise _pickled(info, file.where)
    label_bytes = FILES[info.name].label_bytes
    record_bytes = label_bytes + math.prod(info.shape)
    count, left_over = divmod(len(file.content), record_bytes)
    if left_over:
        raise InputError(
            f"{file.where} is truncated or is not from {info.name}: its {len(file.content):,} "
            f"bytes are not a whole number of {record_bytes:,}-byte records.",
            f"Unpack {FILES[info.name].archive} again, or give --data-dir the archive itself.",
        )
    check_count(info, file.where, count, published)
    records = np.frombuffer(file.content, np.uint8).reshape(count, record_bytes)
    labels = records[:, label_bytes - 1].astype(np.int32)
    check_labels(info, file.where, labels)
    height, width, channels = info.shape
    planes = records[:, label_bytes:].reshape(count, channels, height, width)
    return planes.transpose(0, 2, 3, 1), labels


def _pickled(info: DatasetInfo, where: str) -> InputError:
    return InputError(
        f"{where} holds the Python version of {info.name}, and loading a pickle can run any code.",
        f"Download the binary version, {FILES[info.name].archive}, from the same page.",
    )
