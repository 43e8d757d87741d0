"""Get at the bytes of original files, whatever compression or archive they came in."""

import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tfdist.util.errors import InputError

COPY_AGAIN = "Download or copy the file again."
ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar(\.(gz|xz|bz2))?)$", re.IGNORECASE)
GZIP_MAGIC = b"\x1f\x8b"
MAX_GZIP_LAYERS = 2  # Some servers compress a .gz again on the way.
_DAMAGE = (
    EOFError,
    ValueError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class RawFile:
    where: str  # Messages call it this.
    content: bytes


def plain_name(name: str) -> str:
    """Return `name` without what varies between copies: letter case, punctuation and `.gz`."""
    return re.sub(r"[^a-z0-9]", "", name.lower().removesuffix(".gz"))


def read_file(path: Path, max_bytes: int) -> RawFile:
    with _reading(str(path)), path.open("rb") as stream:
        return read_stream(stream, str(path), max_bytes)


def read_stream(stream: IO[bytes], where: str, max_bytes: int) -> RawFile:
    """Read at most `max_bytes` of content, unzipping it if it is gzip under any name."""
    with _reading(where):
        content = stream.read(max_bytes + 1)
        for _ in range(MAX_GZIP_LAYERS):
            if content.startswith(GZIP_MAGIC) and len(content) <= max_bytes:
                content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(
            f"{where} holds over {max_bytes:,} bytes, more than any file of this dataset.",
            "Check --dataset and --data-dir.",
        )
    if not content:
        raise InputError(f"{where} is empty.", COPY_AGAIN)
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{where} is a Git LFS pointer, not the data.", "Run `git lfs pull`.")
    if content[:100].lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise InputError(f"{where} is a web page that a failed download saved.", COPY_AGAIN)
    return RawFile(where, content)


@contextmanager
def open_archive(
    source: Path | IO[bytes], where: str = ""
) -> Iterator[Iterator[tuple[str, IO[bytes]]]]:
    """Give the name and content of each file in a tar or zip archive, writing nothing to disk."""
    where = where or str(source)
    with _reading(where):
        if isinstance(source, Path) and tarfile.is_tarfile(source):
            with tarfile.open(source) as tar:
                yield ((m.name, f) for m in tar if m.isfile() and (f := tar.extractfile(m)))
                # gzip verifies its checksum only at the very end, which tar never reaches.
                while tar.fileobj and tar.fileobj.read(2**20):
                    pass
        elif zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as zipped:
                yield ((m.filename, zipped.open(m)) for m in zipped.infolist() if not m.is_dir())
        else:
            raise InputError(
                f"{where} is neither a folder nor a whole tar or zip archive.",
                "Give --data-dir the folder that holds the files, or copy the archive again.",
            )


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{where} is truncated or damaged ({error}).", COPY_AGAIN) from None
    except (OSError, RuntimeError) as error:  # zipfile raises the second for encrypted members.
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{where} cannot be read: {reason}.", "Check its permissions, or copy it again."
        ) from None
