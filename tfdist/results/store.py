"""Keep the results folder, which has a sub-folder for each run's record and logs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tfdist.results.reading import RECORD_NAME, read_record
from tfdist.results.record import RunRecord
from tfdist.util.cache import spare_folders
from tfdist.util.errors import InputError, TfdistError
from tfdist.util.files import atomic_write, expand_home


@dataclass(frozen=True)
class RunFolder:
    """A RunFolder names every file of one run."""

    path: Path

    @property
    def record(self) -> Path:
        return self.path / RECORD_NAME

    @property
    def launcher_log(self) -> Path:
        return self.path / "launcher.log"

    @property
    def redo(self) -> Path:
        """Return the path of a rerun's unfinished record. The earlier result stands meanwhile."""
        return self.path / "redo.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def timeline(self) -> Path:
        return self.path / "timeline.json"

    def profile(self, rank: int) -> Path:
        return self.path / "profile" / f"worker-{rank}"

    def output(self, option: str, path: Path) -> Path:
        """Return where the chief puts a file that it cannot write to `path`, as the user asked."""
        return self.path / f"{option}{path.suffix}"

    def remove_partial_files(self) -> None:
        """Remove what a process left behind that was killed in the middle of an atomic write."""
        for path in self.path.glob(".*.partial"):
            path.unlink(missing_ok=True)

    def worker_log(self, rank: int) -> Path:
        return self.path / f"worker-{rank}.log"

    def nccl_log(self, rank: int) -> Path:
        return self.path / f"nccl-{rank}.log"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = expand_home(root).absolute()

    @property
    def figures(self) -> Path:
        return self.root / "figures"

    @property
    def tuned_study(self) -> Path:
        return self.root / "tuned.toml"

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.root / "runs" / run_id)

    def create(self) -> None:
        try:
            (self.root / "runs").mkdir(parents=True, exist_ok=True)
            if not os.access(self.root / "runs", os.W_OK):
                raise PermissionError(0, "Permission denied")
        except OSError as error:
            raise InputError(
                f"results cannot be stored in {self.root}: {error.strerror}.",
                "Give --out a folder that you can write to.",
            ) from None

    def load(self, run_id: str) -> RunRecord | None:
        """Return the stored record, or None if there is none. A bad one raises InputError."""
        path = self.folder(run_id).record
        return read_record(path) if path.exists() else None

    def load_redo(self, run_id: str) -> RunRecord | None:
        with suppress(InputError):
            return read_record(self.folder(run_id).redo)
        return None

    def save(self, record: RunRecord, *, redo: bool = False) -> None:
        path = self.folder(record.id).redo if redo else self.folder(record.id).record
        content = record.model_dump_json(indent=1).encode() + b"\n"
        try:
            with atomic_write(path) as file:
                file.write(content)
        except OSError as error:
            rescued = _rescue(record, content) if record.finished else None
            raise TfdistError(
                f"{path} could not be written: {error.strerror}.",
                "Earlier runs are intact. Free some space, "
                + (f"move {rescued} there, " if rescued else "")
                + "then run the same command again.",
            ) from None

    def discard(self, run_id: str) -> None:
        shutil.rmtree(self.folder(run_id).path, ignore_errors=True)

    @contextmanager
    def lock(self, run_id: str | None = None) -> Iterator[None]:
        """Hold one run, or with no `run_id` the right to run a matrix in this folder."""
        folder = self.folder(run_id).path if run_id else self.root
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except NotImplementedError:
            pass  # Lustre and some NFS mounts have no locks, and records are atomic without them.
        except Timeout:
            raise InputError(
                f"another tfdist command is writing to {folder}.",
                "Wait for it to end, or give --out another folder.",
            ) from None
        try:
            yield
        finally:
            lock.release()


def _rescue(record: RunRecord, content: bytes) -> Path | None:
    """Keep a result that was paid for on any other disk."""
    for folder in spare_folders():
        with suppress(OSError):
            with atomic_write(path := folder / f"tfdist-{record.id}" / RECORD_NAME) as file:
                file.write(content)
            return path
    return None
