"""Original files, as people have them and as they go wrong."""

import gzip
import pickle
import zipfile

import numpy as np
import pytest

from tests.data.original_files import (
    cifar10_files,
    cifar100_files,
    cifar_batch,
    cifar_examples,
    debian_files,
    examples,
    idx,
    idx_files,
    offline,  # noqa: F401
    pairs,
    tar_gz,
    write,
)
from tfdist.data.prepare import prepare_dataset
from tfdist.util.errors import InputError

IMAGES = "train-images-idx3-ubyte"
LABELS = "train-labels-idx1-ubyte"
GOOD = idx_files()
BATCHES = cifar10_files()


def prepare(name, data_dir):
    return prepare_dataset(name, data_dir, print)


def each(files, name=str, content=bytes):
    return {name(key): content(value) for key, value in files.items()}


IDX_LAYOUTS = {
    "plain": GOOD,
    "gz": each(GOOD, "{}.gz".format, gzip.compress),
    "gzip under a plain name": each(GOOD, content=gzip.compress),
    "plain under a gz name": each(GOOD, "{}.gz".format),
    "gzip twice": each(GOOD, "{}.gz".format, lambda raw: gzip.compress(gzip.compress(raw))),
    "dotted": each(GOOD, lambda name: name.replace("-idx", ".idx")),
    "upper case": each(GOOD, lambda name: f"{name}.gz".upper(), gzip.compress),
    "sub-folder": each(GOOD, "fashion_mnist/{}".format),
    "torchvision": each(GOOD, "FashionMNIST/raw/{}".format)
    | each(idx_files(examples(5)), "MNIST/raw/{}".format),
    "zalando's repository": each(GOOD, "data/fashion/{}".format),
    "sub-folder beside another dataset": idx_files(examples(5))
    | each(GOOD, "fashion-mnist/{}".format),
    "a folder per file": each(GOOD, "{0}/{0}".format),
    "macOS metadata": GOOD | each(GOOD, "._{}".format, lambda _: b"\0\5\x16\7"),
    "archive": {"fashion-mnist.tgz": tar_gz({f"._{IMAGES}": b"\0\5"} | GOOD, ".")},
}


@pytest.mark.parametrize("layout", IDX_LAYOUTS)
def test_idx_layouts(tmp_path, layout):
    data = prepare("fashion_mnist", write(tmp_path / "in", IDX_LAYOUTS[layout]))
    assert pairs(*data.load("train")) == pairs(*examples(30))
    assert pairs(*data.load("test")) == pairs(*examples(12))


def test_a_zip_of_compressed_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        for name, content in IDX_LAYOUTS["gz"].items():
            archive.writestr(name, content)
    assert pairs(*prepare("mnist", tmp_path / "archive.zip").load("train")) == pairs(*examples(30))


CIFAR_ARCHIVE = {"cifar-10-binary.tar.gz": tar_gz(BATCHES, "cifar-10-batches-bin")}
PICKLES = each(BATCHES, lambda name: name.removesuffix(".bin"), lambda _: pickle.dumps({}, 2))
PICKLE_ARCHIVE = {"cifar-10-python.tar.gz": tar_gz(PICKLES, "cifar-10-batches-py")}


@pytest.mark.parametrize(
    ("files", "inside"),
    [
        (BATCHES, ""),
        (each(BATCHES, "{}.gz".format, gzip.compress), ""),
        (each(BATCHES, "cifar-10-binary/cifar-10-batches-bin/{}".format), ""),
        (CIFAR_ARCHIVE | PICKLE_ARCHIVE | each(PICKLES, "cifar-10-batches-py/{}".format), ""),
        (CIFAR_ARCHIVE, "cifar-10-binary.tar.gz"),
        (each(CIFAR_ARCHIVE, content=gzip.decompress), ""),
    ],
)
def test_cifar10_layouts(tmp_path, files, inside):
    data = prepare("cifar10", write(tmp_path / "in", files) / inside)
    assert pairs(*data.load("train")) == pairs(*cifar_examples(20))
    assert pairs(*data.load("test")) == pairs(*cifar_examples(6))


def test_cifar100_trains_on_the_fine_label(tmp_path):
    data = prepare(
        "cifar100", write(tmp_path, each(cifar100_files(), "cifar-100-binary/{}".format))
    )
    assert pairs(*data.load("train")) == pairs(*cifar_examples(20, 100))


def flip(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


IDX_FAULTS = {
    "is truncated:": (IMAGES, GOOD[IMAGES][:-1]),
    "truncated within its header": (IMAGES, GOOD[IMAGES][:9]),
    "is too long": (LABELS, GOOD[LABELS] + b"\n"),
    "truncated or damaged": (IMAGES, gzip.compress(GOOD[IMAGES])[:-20]),
    "CRC": (IMAGES, flip(gzip.compress(GOOD[IMAGES]), 5000)),
    "is empty": (LABELS, b""),
    "holds no labels": (LABELS, idx([])),
    "not an IDX file of images": (IMAGES, GOOD[LABELS]),
    "29 labels": (LABELS, idx([0] * 29)),
    "example 29 the label 10": (LABELS, idx([0] * 29 + [10])),
    "images of 32×32": (IMAGES, idx(np.zeros((30, 32, 32)))),
    "4,294,967,295 images": (IMAGES, GOOD[IMAGES][:4] + b"\xff" * 4 + GOOD[IMAGES][8:]),
    "more than any file": (IMAGES, gzip.compress(bytes(2**20)) * 4096),
    "web page": (IMAGES, b"\n<!DOCTYPE html><title>403</title>"),
    "Git LFS": (IMAGES, b"version https://git-lfs.github.com/spec/v1\n"),
    "belongs to fashion_mnist": (LABELS, idx([9, 0, 0, 3, 0, 2, 7, 2, 5, 5] * 3)),
}


@pytest.mark.parametrize("message", IDX_FAULTS)
def test_a_faulty_idx_file_is_named(tmp_path, message):
    name, content = IDX_FAULTS[message]
    with pytest.raises(InputError, match=message) as caught:
        prepare("mnist", write(tmp_path, GOOD | {name: content}))
    assert str(tmp_path / name) in caught.value.cause


def test_training_files_in_place_of_test_files_are_refused(tmp_path):
    too_many = (np.zeros((10_001, 28, 28, 1)), np.zeros(10_001))
    with pytest.raises(InputError, match=r"t10k-images.* holds 10,001 examples"):
        prepare("mnist", write(tmp_path, idx_files(test=too_many)))


CIFAR_FAULTS = {
    "batch_3.bin is truncated": BATCHES | {"data_batch_3.bin": BATCHES["data_batch_3.bin"][:-7]},
    "is not from cifar10": BATCHES | {"test_batch.bin": cifar100_files()["test.bin"]},
    "test_batch.bin gives example 0 the label 10": BATCHES
    | {"test_batch.bin": cifar_batch(cifar_examples(1)[0], [10])},
    "lacks data_batch_2.bin, which": {k: v for k, v in BATCHES.items() if "2" not in k},
    "tar.gz lacks data_batch_1.bin": {"cifar10.tar.gz": tar_gz(cifar100_files(), "x")},
    "tar.gz is truncated": each(CIFAR_ARCHIVE, content=lambda raw: raw[: len(raw) // 2]),
    "tar.gz is .*CRC": each(CIFAR_ARCHIVE, content=lambda raw: flip(raw, len(raw) - 6)),
    "nor a whole tar": each(CIFAR_ARCHIVE, content=lambda _: b"Not found"),
    "different content": {"cifar10.tgz": tar_gz(BATCHES | {"old/test_batch.bin": b"1"}, "x")},
}


@pytest.mark.parametrize("message", CIFAR_FAULTS)
def test_a_faulty_cifar_file_is_named(tmp_path, message):
    with pytest.raises(InputError, match=message):
        prepare("cifar10", write(tmp_path, CIFAR_FAULTS[message]))


@pytest.mark.parametrize(
    "files",
    [
        PICKLE_ARCHIVE,
        each(PICKLES, "cifar-10-batches-py/{}".format),
        each(PICKLES, "{}.bin".format),
        each(PICKLES, "datasets/cifar-10-batches-py-target/cifar-10-batches-py/{}".format),
        each(PICKLES, "downloads/old/copy/{}".format),
        each(PICKLE_ARCHIVE, "downloads/{}".format),
    ],
)
def test_pickled_cifar_is_refused_with_the_file_to_get(tmp_path, files):
    with pytest.raises(InputError, match=r"(?s)Python version.*cifar-10-binary\.tar\.gz"):
        prepare("cifar10", write(tmp_path, files))


def test_another_datasets_folder_is_not_taken_for_this_one(tmp_path):
    with pytest.raises(InputError, match="does not hold mnist"):
        prepare("mnist", write(tmp_path, each(GOOD, "FashionMNIST/raw/{}".format)))


def test_the_real_fashion_mnist_is_read_and_is_not_accepted_as_mnist():
    data = prepare("fashion_mnist", debian_files())
    assert np.bincount(data.load("train")[1]).tolist() == [6000] * 10
    assert data.test_size == 10_000
    # The widely quoted normalisation constants.
    assert (data.mean[0] / 255, data.std[0] / 255) == pytest.approx((0.2860, 0.3530), abs=1e-4)
    with pytest.raises(InputError, match="belongs to fashion_mnist, not to mnist"):
        prepare("mnist", debian_files())


def test_a_damaged_name_in_a_zip_archive_is_damage(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "mnist.zip", "w") as archive:
        archive.writestr("données", b"")
    path.write_bytes(path.read_bytes().replace("é".encode(), b"\xff\xff"))
    with pytest.raises(InputError, match="truncated or damaged"):
        prepare("mnist", path)
