"""Check an image before training, so that no worker ever meets one that it cannot decode."""

import hashlib
import io
import os
import re
import stat
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tfdist.data.listing import Item

MAX_BYTES = 2**28
MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
# TensorFlow and Pillow decode these alike. The rest is converted once, into the cache.
_READ_AS_IT_IS = {"JPEG": ("L", "RGB"), "MPO": ("L", "RGB"), "PNG": ("L", "RGB", "RGBA")}
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L")
_PNG_END = b"\0\0\0\0IEND\xae\x42\x60\x82"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_PROGRESSIVE, _SCAN, _END = 0xC2, 0xDA, 0xD9
_SEGMENTS = {0xC0, 0xC1, _PROGRESSIVE, 0xC4, _SCAN, 0xDB, 0xDD, *range(0xE0, 0xF0), 0xFE}
_STATISTICS_SIZE = (224, 224)  # A JPEG is decoded at no more than it takes to cover this.


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A Checked holds what decoding an image has shown."""

    digest: bytes
    length: int
    size: tuple[int, int]  # These are the upright height and width.
    grey: bool
    histogram: NDArray[np.int64]  # It has a row each for red, green and blue.
    converted: bytes | None


def check_image(item: Item) -> Checked | str:
    """Return what is in the image, or the reason why it cannot be read."""
    if item.fault:
        return item.fault
    try:
        content = _read(item.path) if item.content is None else item.content
        return _decode(content) if content else "it is empty"
    except UnidentifiedImageError:
        return f"it is damaged, or not one of {', '.join(FORMATS)}"
    except Exception as error:  # Pillow's decoders raise many kinds.
        return str(getattr(error, "strerror", None) or error or type(error).__name__)


def _read(path: str) -> bytes:
    status = os.stat(path)  # noqa: PTH116
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a file")
    if status.st_size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 2**20} MiB")
    return Path(path).read_bytes()


def _open(content: bytes) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(content), formats=[name for name in FORMATS if name in Image.OPEN])


def _decode(content: bytes) -> Checked:
    image = _open(content)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"its {width}×{height} pixels are over the limit of {MAX_PIXELS:,}")
    if image.format == "PNG":
        _open(content).verify()  # TensorFlow tests the checksums, which loading does not.
    grey = image.mode in _GREY_MODES
    jpeg = image.format in ("JPEG", "MPO")
    turned = False
    with suppress(SyntaxError, ValueError, struct.error):  # Bad metadata does not spoil the pixels.
        turned = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    # Pillow stops reading at the last pixel, and TensorFlow fails on damage after it.
    unfinished = not (_jpeg_ends_well(content) if jpeg else _PNG_END in content)
    converted = None
    if turned or unfinished or image.mode not in _READ_AS_IT_IS.get(image.format or "", ()):
        image.load()
        # It turns the pixels, and only then rewrites the metadata, which odd tags can fail.
        with suppress(SyntaxError, ValueError, TypeError, struct.error):
            ImageOps.exif_transpose(image, in_place=True)
        image = _eight_bits(image, grey)
        width, height = image.size
        converted = _encode(image, jpeg)
    else:
        image.draft(None, _STATISTICS_SIZE)
    levels = np.array(image.histogram(), np.int64).reshape(-1, 256)
    return Checked(
        digest=hashlib.sha256(content).digest(),
        length=len(converted or content),
        size=(height, width),
        grey=grey,
        histogram=levels[[0, 0, 0] if grey else [0, 1, 2]],
        converted=converted,
    )


def _jpeg_ends_well(content: bytes) -> bool:
    """Tell whether a JPEG's usual segments lead to its end marker."""
    position, progressive, last = 2, False, 0
    while found := _JPEG_MARKER.search(content, position):
        marker = found[0][1]
        if marker not in _SEGMENTS or (last == _SCAN and not progressive):
            return marker == _END
        progressive |= marker == _PROGRESSIVE
        position = found.end() + int.from_bytes(content[found.end() : found.end() + 2])
        last = marker
    return False


def _eight_bits(image: Image.Image, grey: bool) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        return Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, whose range is unknown")
    image.info.clear()  # Transparency is dropped, as TensorFlow drops an alpha channel.
    return image.convert("L" if grey else "RGB")


def _encode(image: Image.Image, jpeg: bool) -> bytes:
    """Encode a converted image. Photographs stay JPEGs, or they would fill the cache."""
    buffer = io.BytesIO()
    if jpeg:
        image.save(buffer, "JPEG", quality=95, subsampling=0)
    else:
        image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
