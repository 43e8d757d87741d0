"""Let a controller read and write files on a node that shares no disk with it."""

import os
import uuid
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class FileState:
    name: str
    size: int
    stamp: int

    @property
    def grows(self) -> bool:
        """Say whether it is appended to, like a log or TensorBoard file. Others appear whole."""
        return self.name.endswith(".log") or ".tfevents." in self.name


class RunFiles(AbstractContextManager["RunFiles"]):
    """RunFiles gives access to the folder of the run that is open."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[str, BinaryIO] = {}
        self._received: set[FileState] = set()

    def files(self) -> list[FileState]:
        """List the files that were written here, but not unfinished ones, which are hidden."""
        found = []
        for path in sorted(self._folder.rglob("*")):
            with suppress(FileNotFoundError):
                if path.is_file() and not path.name.startswith("."):
                    found.append(self._state(path))
        return [file for file in found if file not in self._received]

    def read(self, file: FileState, offset: int) -> bytes:
        """Return the chunk at `offset`. A file that is replaced meanwhile is read to its end."""
        if offset == 0 and (earlier := self._open.pop(file.name, None)):
            earlier.close()
        if file.name not in self._open:
            self._open[file.name] = (self._folder / file.name).open("rb")
        return os.pread(self._open[file.name].fileno(), CHUNK_BYTES, offset)

    def write(self, name: str, chunk: bytes, *, last: bool) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(chunk)
        if last:
            self._received.add(self._state(path))

    def __exit__(self, *_: object) -> None:
        for file in self._open.values():
            file.close()

    def _state(self, path: Path) -> FileState:
        stat = path.stat()
        return FileState(str(path.relative_to(self._folder)), stat.st_size, stat.st_mtime_ns)


class CodeReceiver:
    """This writes the files that `keep_copy` lacked, atomically, since nodes may share a cache."""

    def __init__(self) -> None:
        self._suffix = f".{uuid.uuid4().hex}.partial"

    def write(self, target: Path, chunk: bytes, *, last: bool) -> None:
        partial = target.with_name(target.name + self._suffix)
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("ab") as file:
            file.write(chunk)
        if last:
            partial.replace(target)
