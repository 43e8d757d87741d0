"""Read the IDX files in which MNIST and Fashion-MNIST are published."""

import math
import struct
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfdist.data.sources.example_checks import (
    WRONG_FILES,
    check_count,
    check_identity,
    check_labels,
)
from tfdist.data.sources.unpack import COPY_AGAIN, RawFile
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.prepared_data import Examples, Split
from tfdist.util.errors import InputError

TRAIN_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte")
TEST_FILES = ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
UNSIGNED_BYTES = b"\0\0\x08"  # The magic number starts so. Its fourth byte counts dimensions.


def file_names(info: DatasetInfo) -> tuple[str, ...]:
    return TRAIN_FILES + TEST_FILES


def refuse_other_formats(info: DatasetInfo, where: Path, seen: Collection[str]) -> None:
    for name in sorted(seen):
        if "mnist" in name.lower() and name.lower().endswith((".pkl", ".pkl.gz", ".pickle")):
            raise InputError(
                f"{where} has {name}, and loading a pickle can run any code.",
                f"Supply Keras's {info.name}.npz, or the files {', '.join(file_names(info))}.",
            )


def read(info: DatasetInfo, files: Mapping[str, RawFile]) -> dict[Split, Examples]:
    train = _read_split(info, *(files[name] for name in TRAIN_FILES), published=info.train_size)
    test = _read_split(info, *(files[name] for name in TEST_FILES), published=info.test_size)
    check_identity(info, files[TRAIN_FILES[1]].where, train[1])
    return {"train": train, "test": test}


def _read_split(
    info: DatasetInfo, image_file: RawFile, label_file: RawFile, *, published: int
) -> Examples:
    images = _parse(image_file, "images", dimensions=3)
    labels = _parse(label_file, "labels", dimensions=1)
    if images.shape[1:] != info.shape[:2]:
        raise InputError(
            f"{image_file.where} holds images of {images.shape[1]}×{images.shape[2]}, "
            f"but those of {info.name} are {info.shape[0]}×{info.shape[1]}.",
            WRONG_FILES,
        )
    if len(images) != len(labels):
        raise InputError(
            f"{image_file.where} holds {len(images):,} images, "
            f"but {label_file.where} holds {len(labels):,} labels.",
            "Supply images and labels from the same copy of the dataset.",
        )
    check_count(info, image_file.where, len(images), published)
    check_labels(info, label_file.where, labels)
    return images[..., np.newaxis], labels.astype(np.int32)


def _parse(file: RawFile, holding: str, *, dimensions: int) -> NDArray[np.uint8]:
    if file.content[:4] != UNSIGNED_BYTES + bytes([dimensions]):
        raise InputError(
            f"{file.where} is not an IDX file of {holding}: it starts with "
            f"{file.content[:4].hex(' ')}, not 00 00 08 {dimensions:02x}.",
            "Check that each file has its original name, or download it again.",
        )
    header = struct.Struct(f">4x{dimensions}I")
    if len(file.content) < header.size:
        raise InputError(f"{file.where} is truncated within its header.", COPY_AGAIN)
    shape = header.unpack_from(file.content)
    expected = header.size + math.prod(shape)
    if len(file.content) != expected:
        fault = "truncated" if len(file.content) < expected else "too long"
        raise InputError(
            f"{file.where} is {fault}: it holds {len(file.content):,} bytes, "
            f"and the {shape[0]:,} {holding} in its header take {expected:,}.",
            COPY_AGAIN,
        )
    if 0 in shape:
        raise InputError(f"{file.where} holds no {holding}.", COPY_AGAIN)
    return np.frombuffer(file.content, np.uint8, offset=header.size).reshape(shape)
