"""Recognise how options name the user's code. Only text is read, so a record opens anywhere."""

import re

from tfdist.util.errors import InputError

_FUNCTION = re.compile(r"(?!tfds:)(?!\d)\w+(\.\w+)*:(?!\d)\w+(\.\w+)*", re.IGNORECASE)
_FUNCTION_IN_FILE = re.compile(r"(.+\.py):((?!\d)\w+(?:\.\w+)*)")
_LONGEST_SLUG = 40


def is_function(name: str) -> bool:
    return bool(_FUNCTION.fullmatch(name)) and not file_and_function(name)


def file_and_function(name: str) -> tuple[str, str] | None:
    """Split FILE.py:function into its two parts, or return None for any other name."""
    match = _FUNCTION_IN_FILE.fullmatch(name.strip())
    return (match[1], match[2]) if match else None


def is_keras_file(name: str) -> bool:
    return name.endswith(".keras") and not is_function(name)


def is_users(name: str) -> bool:
    return is_function(name) or is_keras_file(name)


def refuse_near_miss(flag: str, name: str) -> None:
    """Explain the usual wrong ways to write pkg.module:function."""
    path, colon, _ = name.partition(":")
    if name.lower().startswith("tfds:") or is_keras_file(name):
        return
    if path.endswith(".py") or (colon and not is_function(name)):
        file = path if path.endswith(".py") else "FILE.py"
        raise InputError(
            f"{flag} cannot be {name!r}: it takes a module as Python imports it, or its file, "
            "and a function.",
            f"Write {file}:FUNCTION, or pkg.module:function.",
        )


def slug(name: str) -> str:
    """Return a short form of `name` that is safe in the name of a folder or a Slurm job."""
    last = name.rpartition("/")[2].removesuffix(".keras").removesuffix(".py")
    return re.sub(r"\W+", "_", last, flags=re.ASCII)[-_LONGEST_SLUG:]
