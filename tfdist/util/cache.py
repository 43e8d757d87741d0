"""Find the cache folder, and take turns at filling it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from tfdist.util.errors import TfdistError


@contextmanager
def locked_cache(path: Path, doing: str, say: Callable[[str], None]) -> Iterator[None]:
    """Hold the lock file `path`. A disk that is full or read-only becomes an error with a fix."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for another process that is {doing}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise TfdistError(
            f"{doing} failed at {error.filename or path.parent}: {error.strerror or error}.",
            "Set TFDIST_CACHE to a folder that you can write to and that has room.",
        ) from None


def cache_dir() -> Path:
    """Return the folder for prepared datasets and Horovod builds. `TFDIST_CACHE` moves it."""
    return Path(os.environ.get("TFDIST_CACHE") or user_cache_path("tfdist")).absolute()


def spare_folders() -> list[Path]:
    """Return the places, on other disks if possible, for a result that its own has no room for."""
    return [cache_dir() / "unsaved", Path(tempfile.gettempdir()), Path("/dev/shm")]
