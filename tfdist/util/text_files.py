"""Read a text file as editors and spreadsheets really save it."""

import json
import os
import re
from pathlib import Path

from charset_normalizer import from_bytes

from tfdist.util.errors import InputError

MIB = 2**20
ZIP_MAGIC = b"PK\x03\x04"
_WORKBOOK_MAGIC = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
# Joining files leaves byte-order marks and DOS's end-of-file marks in the middle.
_FILE_MARKS = re.compile("[\ufeff\x1a]")


def read_text(path: Path, kind: str, max_bytes: int = MIB) -> str:
    """Read a text file. `kind` is what messages call it, such as "host file"."""
    return decoded_text(read_bytes(path, kind, max_bytes), str(path), kind)


def read_bytes(path: Path, kind: str, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            # A read reserves all that it asks for. A pipe has no size to go by.
            size = os.fstat(file.fileno()).st_size or max_bytes
            content = file.read(min(size, max_bytes) + 1)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}.", "Check its name and its permissions."
        ) from None
    check_size(path, kind, len(content), max_bytes)
    return content


def check_size(path: Path, kind: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(
            f"{path} is over the limit of {max_bytes // MIB:,} MiB for a {kind}.",
            "Check that it is the right file, and keep only what you need.",
        )


def decoded_text(content: bytes, where: str, kind: str) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, and make every line ending "\\n"."""
    save_again = f"Save the {kind} as plain text in UTF-8."
    if content.startswith(_WORKBOOK_MAGIC):
        raise InputError(f"{where} is a workbook or an archive, not text.", save_again)
    text = _decoded(content)
    if text is None or "\0" in text:
        raise InputError(f"{where} is not text in UTF-8, UTF-16 or Windows-1252.", save_again)
    return _FILE_MARKS.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def _decoded(content: bytes) -> str | None:
    # Names and numbers are not prose, and scoring them as a language garbles some valid UTF-8.
    # With a sample of one character, what counts is whether the whole file decodes. The library
    # alone cannot tell short UTF-16 with no byte-order mark from the other encodings.
    encodings = [json.detect_encoding(content).removesuffix("-sig"), "cp1252"]
    match = from_bytes(content, steps=1, chunk_size=1, threshold=100, cp_isolation=encodings).best()
    return None if match is None else str(match)
