"""MNIST as Keras caches it and as Kaggle ships it."""

import gzip
import io
import zipfile

import numpy as np
import pytest

from tests.data.original_files import examples, idx_files, offline, pairs, write  # noqa: F401
from tfdist.data.prepare import prepare_dataset
from tfdist.util.errors import InputError

TRAIN, TEST = examples(30), examples(12)
PIXELS = [f"pixel{n}" for n in range(784)]


def npz(**changes):
    arrays = {
        "x_train": TRAIN[0][..., 0],
        "y_train": TRAIN[1],
        "x_test": TEST[0][..., 0],
        "y_test": TEST[1],
    }
    np.savez_compressed(
        file := io.BytesIO(), **{k: v for k, v in (arrays | changes).items() if v is not None}
    )
    return file.getvalue()


def csv(split, header=("label", *PIXELS), row=lambda n, label, pixels: [label, *pixels], sep=","):
    cells = (
        row(n, label, image.ravel()) for n, (image, label) in enumerate(zip(*split, strict=True))
    )
    return "".join(f"{sep.join(map(str, line))}\n" for line in [header, *cells] if line).encode()


def both(prefix="mnist_", ending=".csv", change=lambda content: content, **options):
    return {
        f"{prefix}{name}{ending}": change(csv(split, **options))
        for name, split in (("train", TRAIN), ("test", TEST))
    }


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def prepare(folder, said=None, name="mnist"):
    return prepare_dataset(name, folder, print if said is None else said.append)


COPIES = {
    "Keras": ({"datasets/mnist.npz": npz(), "datasets/imdb.npz": b"?"}, ""),
    "the file itself": (
        {"digits.npz": npz(x_test=TEST[0].reshape(-1, 784).astype(float))},
        "digits.npz",
    ),
    "Kaggle": (both(), ""),
    "the training file": (both(""), "train.csv"),
    "no header": (both(ending=".csv.gz", change=gzip.compress, header=()), ""),
    "Excel": (
        both(
            sep=";",
            change=lambda c: f"Digits\n\n{c.decode()};;\n".replace("\n", "\r\n").encode("utf-16"),
        ),
        "",
    ),
    "pandas": (
        both(
            header=("", *range(784), "class"), row=lambda n, label, pixels: [n, *pixels / 1, label]
        ),
        "",
    ),
    "the label last": (both(header=(), row=lambda n, label, pixels: [*pixels, label]), ""),
    "a column of text": (
        both(header=("label", *PIXELS, "by"), row=lambda n, label, pixels: [label, *pixels, "me"]),
        "",
    ),
    "an archive": ({"archive.zip": zipped(both())}, "archive.zip"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_is_the_same_data_as_the_original_files(tmp_path, copy):
    files, inside = COPIES[copy]
    original = prepare(write(tmp_path / "idx", idx_files()))
    assert prepare(write(tmp_path / "in", files) / inside).fingerprint == original.fingerprint


def test_the_competitions_test_file_has_no_labels(tmp_path):
    test = csv(TEST, ("ImageId", *PIXELS), lambda n, label, pixels: [n % 10, *pixels])
    folder = write(tmp_path / "in", {"train.csv": csv(TRAIN), "test.csv": test})
    for _ in range(2):
        data = prepare(folder, said := [])
        assert "Note: there is no test split, so the last 3 of the 30 rows are held out" in said
    assert pairs(*data.load("test")) == pairs(TRAIN[0][27:], TRAIN[1][27:])


FAULTS = {
    "lacks y_test": {"mnist.npz": npz(y_test=None)},
    "not whole numbers from 0 to 255": {"mnist.npz": npz(x_train=TRAIN[0] / 255)},
    "not a plain array": {"mnist.npz": npz(y_train=np.array([{}] * 30))},
    "and 29 labels": {"mnist.npz": npz(y_train=TRAIN[1][1:])},
    "more than any file": {"mnist.npz": zipped({"x_train.npy": gzip.compress(bytes(2**20)) * 512})},
    "whole tar or zip": {"mnist.npz": npz()[:-100]},
    "belongs to fashion_mnist": {
        "mnist.npz": npz(y_train=np.array([9, 0, 0, 3, 0, 2, 7, 2, 5, 5] * 3))
    },
    "example 30 is cut short": {"train.csv": csv(TRAIN)[:-100]},
    "not a table of pixels": {"train.csv": csv(TRAIN) + b"one,two\n"},
    "no row of 784 pixels": {"train.csv": b"id,label\n1,2\n"},
    "does not hold mnist": both("fashion-mnist_"),
    "loading a pickle": {"mnist.pkl.gz": b"?"},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_copy_is_refused(tmp_path, message):
    with pytest.raises(InputError, match=message):
        prepare(write(tmp_path / "in", FAULTS[message]))
