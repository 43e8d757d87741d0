"""Read the copies of a small dataset that people have: Keras's .npz and Kaggle's CSV files."""

import io
import math
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from tfdist.data.listing import held_out_count
from tfdist.data.sources.example_checks import WRONG_FILES, check_count, check_labels
from tfdist.data.sources.split_names import VALIDATING, role_of, with_role
from tfdist.data.sources.unpack import COPY_AGAIN, RawFile, open_archive, plain_name, read_stream
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.prepared_data import Examples, Split
from tfdist.util.csv_file import CsvFile
from tfdist.util.errors import InputError
from tfdist.util.text_files import decoded_text

BYTES_PER_PIXEL = 8
"""A copy may take this many times the published bytes, as text or in a wider type."""
_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_COPY = re.compile(r"(?P<stem>[^.].*?)\.(?P<kind>npz|csv|tsv)(\.gz)?", re.IGNORECASE)
_ROLE = re.compile(r"train(ing)?|test(ing)?|val(id(ation)?)?|small|784")
_LABEL = re.compile(r"labels?|class|target|digit|y")
_ROW_NUMBER = re.compile(r"|index|unnamed: 0|((image|img|row)_?)?id")
_NUMBER = re.compile(r"\d+([.,]\d*)?")


def choose_copy(info: DatasetInfo, names: Collection[str], *, named: bool = False) -> list[str]:
    """Return the one .npz file, or the training CSV file and any test one, or else nothing.

    Unless the user `named` them, they count only if they bear no other dataset's name.
    """
    ours = {"", *map(plain_name, (info.name, *info.aliases))}
    tables = []
    for name in sorted(names):
        found = _COPY.fullmatch(PurePosixPath(name).name)
        if found and (named or _dataset_in(found["stem"]) in ours):
            if found["kind"].lower() == "npz":
                return [name]
            tables.append((found["stem"], name))
    if info.shape[2] > 1:  # A row of pixels does not say how its colours are ordered.
        return []
    tables = [one for one in tables if _dataset_in(one[0])] or tables
    whole = [name for stem, name in tables if named or not role_of(stem)]
    if not (train := with_role(tables, "train") or whole):
        return []
    return [train[0], *[name for role in VALIDATING for name in with_role(tables, role)][:1]]


def _dataset_in(stem: str) -> str:
    return _ROLE.sub("", plain_name(stem))


def read_copy(
    info: DatasetInfo, files: Mapping[str, RawFile], limit: int, note: Callable[[str], None]
) -> dict[Split, Examples]:
    """Read the files that `choose_copy` has named, in its order."""
    (name, first), *others = files.items()
    if ".npz" in name.lower():
        return _read_npz(info, first, limit)
    if not (train := _read_pixels(info, first, info.train_size + info.test_size)):
        raise InputError(f"{first.where} has pixels and no labels.", "Supply the training file.")
    for _, file in others:
        if test := _read_pixels(info, file, info.test_size):
            return {"train": train, "test": test}
        note(f"{file.where} is not used: it has no labels")
    if (count := len(train[1])) < 2:
        raise InputError(f"{first.where} holds only one example.", WRONG_FILES)
    # A file of the whole dataset has the published test examples at its end.
    held = info.test_size if count == info.train_size + info.test_size else held_out_count(count)
    note(f"there is no test split, so the last {held:,} of the {count:,} rows are held out")
    images, labels = train
    return {"train": (images[:-held], labels[:-held]), "test": (images[-held:], labels[-held:])}


def _read_npz(info: DatasetInfo, file: RawFile, limit: int) -> dict[Split, Examples]:
    arrays = {}
    with open_archive(io.BytesIO(file.content), file.where) as members:
        for member, stream in members:
            if (name := member.lower().removesuffix(".npy")) in _ARRAYS:
                arrays[name] = _load(read_stream(stream, f"{member} in {file.where}", limit))
    if missing := [name for name in _ARRAYS if name not in arrays]:
        raise InputError(
            f"{file.where} lacks {', '.join(missing)}.",
            f"Save it as Keras does, with the arrays {', '.join(_ARRAYS)}.",
        )
    sizes: dict[Split, int] = {"train": info.train_size, "test": info.test_size}
    return {
        split: _examples(
            info, f"x_{split} in {file.where}", arrays[f"x_{split}"], arrays[f"y_{split}"], most
        )
        for split, most in sizes.items()
    }


def _load(file: RawFile) -> NDArray[np.generic]:
    try:
        array = np.lib.format.read_array(io.BytesIO(file.content), allow_pickle=False)
    except Exception as error:  # The header is Python's syntax, and its parsers raise many kinds.
        raise InputError(f"{file.where} is not a plain array ({error}).", COPY_AGAIN) from None
    if array.dtype.kind not in "uif" or not array.ndim:
        raise InputError(f"{file.where} is not an array of numbers.", WRONG_FILES)
    return array


def _read_pixels(info: DatasetInfo, file: RawFile, most: int) -> Examples | None:
    """Read a row for each image, or return None if the rows have no labels."""
    import pandas as pd

    pixels, text = math.prod(info.shape), decoded_text(file.content, file.where, "table of pixels")
    opening = CsvFile(Path(file.where), text).opening
    wide = ((d, [row for row in opening(d) if len(row.cells) >= pixels]) for d in ",;\t| ")
    delimiter, rows = next((found for found in wide if found[1]), ("", []))
    numeric = [[i for i, cell in enumerate(row.cells) if _NUMBER.fullmatch(cell)] for row in rows]
    # pandas gives unnamed columns the headings 0, 1, 2 and so on, which no image has as pixels.
    is_header = bool(rows) and (len(numeric[0]) < pixels or str(pixels - 1) in rows[0].cells[-3:])
    starts = (at for at in range(is_header, len(rows)) if len(numeric[at]) >= pixels)
    if (start := next(starts, None)) is None:
        raise InputError(f"{file.where} has no row of {pixels} pixels.", WRONG_FILES)
    header = rows[0].cells if is_header else []
    try:
        frame = pd.read_csv(
            io.StringIO(text),
            sep=delimiter,
            header=None,
            skiprows=rows[start].number - 1,
            usecols=numeric[start],
            skipinitialspace=True,
            decimal="," if delimiter == ";" else ".",
            dtype=np.float32,
            comment="#",
            nrows=2 * most,
        )
    except ValueError as error:
        raise InputError(
            f"{file.where} is not a table of pixels: {str(error).strip()}.",
            f"Each row needs a label and {pixels} numbers from 0 to 255.",
        ) from None
    frame = frame.dropna(how="all")
    names = ["".join(header[i : i + 1]).lower() for i in map(int, frame.columns)]
    kept = [i for i, name in enumerate(names) if not header or not _ROW_NUMBER.fullmatch(name)]
    if len(kept) == pixels:
        return None
    if not kept:
        raise InputError(f"{file.where} holds no examples.", WRONG_FILES)
    table = frame.to_numpy()
    # The label is first or last. Unless a heading tells, the other is a pixel of the background.
    ends = [i for i in (kept[0], kept[-1]) if _LABEL.fullmatch(names[i])] or [kept[0], kept[-1]]
    label = max(ends, key=lambda i: (table[:, i].max() < info.classes, len(np.unique(table[:, i]))))
    return _examples(
        info, file.where, table[:, [i for i in kept if i != label]], table[:, label], most
    )


def _examples(
    info: DatasetInfo,
    where: str,
    images: NDArray[np.generic],
    labels: NDArray[np.generic],
    most: int,
) -> Examples:
    check_count(info, where, len(images), most)
    shapes = {info.shape, *([info.shape[:2], (math.prod(info.shape),)] * (info.shape[2] == 1))}
    if images.shape[1:] not in shapes or labels.size != len(images):
        raise InputError(
            f"{where} holds images of shape {images.shape} and {labels.size:,} labels, but those "
            f"of {info.name} are {info.shape}, with one label each.",
            WRONG_FILES,
        )
    with np.errstate(invalid="ignore"):
        as_bytes, as_classes = images.astype(np.uint8), labels.astype(np.int32).ravel()
    exact = (as_bytes == images).reshape(len(images), -1).all(1) & (as_classes == labels.ravel())
    if not exact.all():
        raise InputError(
            f"{where}: example {exact.argmin() + 1:,} is cut short, or is not whole numbers from "
            "0 to 255.",
            "Supply the pixels as they were published. tfdist scales them itself.",
        )
    check_labels(info, where, as_classes)
    return as_bytes.reshape(-1, *info.shape), as_classes
