"""Find the image and label in each record of a TFRecord file, without TensorFlow.

TensorFlow's reader would not say where in the file an image lies, which the index needs.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfdist.data.images import MAX_BYTES
from tfdist.data.listing import Item
from tfdist.data.sources.unpack import COPY_AGAIN, GZIP_MAGIC
from tfdist.spec.prepared_data import Split
from tfdist.util.errors import InputError

_HEADER = struct.Struct("<Q4x")  # It holds the record's length, and that number's checksum.
_CHECKSUM_BYTES = 4
_VARINT, _BYTES = 0, 2
_BYTES_LIST, _INT64_LIST = 1, 3

Span = tuple[int, int]


def read_shard(path: Path, split: Split, image_key: str, label_key: str) -> Iterator[Item]:
    for number, (offset, record) in enumerate(_records(path), start=1):
        name = f"record {number:,} of {path.name}"
        try:
            features = dict(_features(record))
            if missing := [key for key in (image_key, label_key) if key not in features]:
                raise InputError(
                    f"{name} has no {missing[0]}. It has {', '.join(features) or 'nothing'}.",
                    "Check --dataset and --data-dir.",
                )
            start, stop = _descend(record, features[image_key], (_BYTES_LIST, 1))
            label, _ = _varint(record, _descend(record, features[label_key], (_INT64_LIST, 1))[0])
        except (LookupError, ValueError):
            yield Item(name=name, path=str(path), split=split, label="", fault="it is damaged")
            continue
        yield Item(
            name=name,
            path=str(path),
            split=split,
            label=str(label),
            content=record[start:stop],
            offset=offset + start,
            fault="it has no label" * (label >= 2**63),  # Such a number is negative.
        )


def _records(path: Path) -> Iterator[tuple[int, bytes]]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while header := file.read(_HEADER.size):
            offset = file.tell()
            (length,) = _HEADER.unpack(header.ljust(_HEADER.size, b"\xff"))
            # A download that never finished may be all zeros, which read as empty records.
            if not any(header) or length > min(size - offset - _CHECKSUM_BYTES, MAX_BYTES):
                if offset == _HEADER.size and header.startswith(GZIP_MAGIC):
                    raise InputError(
                        f"{path} is compressed, so its records cannot be read one at a time.",
                        "Decompress the shards with gunzip.",
                    )
                raise InputError(f"{path} is truncated, or is not a TFRecord file.", COPY_AGAIN)
            yield offset, file.read(length)
            file.seek(_CHECKSUM_BYTES, os.SEEK_CUR)


def _features(record: bytes) -> Iterator[tuple[str, Span]]:
    """Yield the key and extent of each feature of a tf.train.Example."""
    for _, entry in _fields(record, _descend(record, (0, len(record)), (1,))):
        parts = dict(_fields(record, entry))
        yield record[slice(*parts[1])].decode(), parts[2]


def _descend(record: bytes, span: Span, numbers: Sequence[int]) -> Span:
    for number in numbers:
        span = dict(_fields(record, span))[number]
    return span


def _fields(record: bytes, span: Span) -> Iterator[tuple[int, Span]]:
    """Yield the number and extent of each field of a protocol buffer message."""
    position, end = span
    while position < end:
        tag, start = _varint(record, position)
        value, position = _varint(record, start)
        if tag & 7 == _BYTES:
            start, position = position, position + value
        if tag & 7 not in (_VARINT, _BYTES) or position > end:
            raise ValueError("not a tf.train.Example")
        yield tag >> 3, (start, position)


def _varint(record: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        byte = record[position + count]
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("not a number")
