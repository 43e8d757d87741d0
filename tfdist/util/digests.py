"""Hash facts and files. Stored identifiers are made of these hashes, so they may never change."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def digest(facts: Any, length: int) -> str:
    """Return a hash of `length` hexadecimal digits, for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:length]


def file_digest(path: Path) -> str:
    """Return a hash of the file's content, or an empty string if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
