"""Expand and check users' paths, and write files without ever leaving half of one."""

import itertools
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tfdist.util.errors import InputError


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand ~ in a path. As in a shell, ~name is left as it is if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser would raise)


def find_file(name: str, folders: Iterable[Path | None], fix: str) -> Path:
    """Return the file `name` in the first of these folders that has it, or raise InputError."""
    places = list(dict.fromkeys(folder / expand_home(name) for folder in folders if folder))
    if found := next(filter(Path.is_file, places), None):
        return found
    raise InputError(f"there is no file {' or '.join(map(str, places))}.", fix)


def check_writable(path: Path, flag: str, *, is_folder: bool = False) -> None:
    """Refuse the value of `flag` now, if it could not be written once the work is done."""
    start = path.absolute() if is_folder else path.absolute().parent
    nearest = next(one for one in (start, *start.parents) if os.path.lexists(one))
    if path.is_dir() and not is_folder:
        reason = "it is a folder"
    elif not nearest.is_dir():
        reason = f"{nearest} is not a folder"
    elif not os.access(nearest, os.W_OK):
        reason = f"you may not write in {nearest}"
    else:
        return
    wanted = "a folder" if is_folder else "a file name in a folder"
    raise InputError(
        f"{path} cannot be written: {reason}.", f"Give {flag} {wanted} that you can write to."
    )


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write `path` so that readers see the old content or all of the new, even after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def atomic_copy(source: Path, path: Path) -> None:
    with source.open("rb") as content, atomic_write(path) as file:
        shutil.copyfileobj(content, file)


def set_aside(path: Path) -> Path:
    """Rename a file that is about to be replaced, so that it is kept, and return its new path."""
    names = (path.with_stem(f"{path.stem}-replaced-{number}") for number in itertools.count(1))
    return path.replace(next(name for name in names if not name.exists()))
