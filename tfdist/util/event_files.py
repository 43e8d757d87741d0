"""Encode TensorBoard's event files, whose writers all need TensorFlow or TensorBoard installed.

A file is a TFRecord of `Event` protocol buffers, of which scalars need only five fields.
"""

import struct
import time
from collections.abc import Mapping
from ctypes import c_float

_CASTAGNOLI = 0x82F63B78
_CRC_OFFSET = 0xA282EAD8
_WORD = 2**32 - 1


def file_header() -> bytes:
    return _event(_nested(3, b"brain.Event:2"))


def scalars_event(step: int, scalars: Mapping[str, float]) -> bytes:
    values = (
        _nested(1, _nested(1, tag.encode()) + b"\x15" + bytes(c_float(value)))
        for tag, value in scalars.items()
    )
    return _event(b"\x10" + _varint(step) + _nested(5, b"".join(values)))


def _event(fields: bytes) -> bytes:
    message = b"\x09" + struct.pack("<d", time.time()) + fields
    return b"".join(part + _checksum(part) for part in (struct.pack("<Q", len(message)), message))


def _nested(field: int, content: bytes) -> bytes:
    return bytes([field << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])


def _checksum(content: bytes) -> bytes:
    crc = _WORD
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ _CASTAGNOLI * (crc & 1)
    crc ^= _WORD
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _CRC_OFFSET) & _WORD)
