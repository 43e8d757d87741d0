"""Hash facts into a short name. Stored identifiers are made of these, so it may never change."""

import hashlib
import json
from typing import Any


def digest(facts: Any, length: int) -> str:
    """Return a hash of `length` hexadecimal digits, for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:length]
