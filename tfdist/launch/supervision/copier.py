"""Bring a node's logs, checkpoints and outputs back while its run goes on."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path

from tfdist.launch.nodes.node import Node, NodeLostError
from tfdist.launch.nodes.node_files import CHUNK_BYTES, FileState
from tfdist.launch.nodes.service import Service
from tfdist.results.store import RunFolder
from tfdist.util.errors import TfdistError
from tfdist.util.files import atomic_write

PAUSE_SECONDS = 1.0
CHUNKS_IN_FLIGHT = 3  # These fill ssh's window, and are too few to delay other calls.


class _UnwantedError(Exception):
    """The file that is being copied is no longer worth waiting for."""


class Copier:
    """A Copier copies in a thread, so that a large checkpoint never holds up supervision."""

    def __init__(self, node: Node, folder: RunFolder, warn: Callable[[str], None]) -> None:
        self._node = node
        self._folder = folder.path
        self._checkpoint = folder.checkpoint.name
        self._wanted: Callable[[str], bool] = lambda _: True
        self._warn = warn
        self._appended: dict[str, int] = {}
        self._handled: set[FileState] = set()
        self._failed: set[str] = set()
        self._closing = threading.Event()
        self._done = threading.Event()
        threading.Thread(target=self._copy_until_closed, daemon=True).start()

    def forgo_checkpoint(self) -> None:
        self._wanted = lambda name: name != self._checkpoint

    def finish(self, kind: type[BaseException] | None, *_: object) -> None:
        """Wait for all that the node has written, or after a second Ctrl-C only for its logs."""
        if kind is KeyboardInterrupt:
            self._wanted = lambda _: False
        self._closing.set()
        try:
            self._done.wait()
        except KeyboardInterrupt:
            self.finish(KeyboardInterrupt)
            raise

    def _copy_until_closed(self) -> None:
        last = False
        try:
            while not last:
                last = self._closing.wait(PAUSE_SECONDS)
                for file in self._node.call(Service.files):
                    if file not in self._handled:
                        self._copy(file)
        except NodeLostError:
            return  # The supervisor reports it.
        finally:
            self._done.set()

    def _copy(self, file: FileState) -> None:
        target = self._folder / file.name
        self._handled = {seen for seen in self._handled if seen.name != file.name} | {file}
        try:
            if not target.resolve().is_relative_to(self._folder.resolve()):
                raise TfdistError("it lies outside the run's folder")
            if file.grows:
                self._append(file, target)
                return
            with atomic_write(target) as copy:
                copy.writelines(self._chunks(file))
        except _UnwantedError:
            return
        except NodeLostError:
            raise
        except (OSError, TfdistError) as error:
            if file.name not in self._failed:
                self._warn(f"{file.name} could not be copied from {self._node.name}: {error}")
            self._failed.add(file.name)

    def _chunks(self, file: FileState) -> Iterator[bytes]:
        offsets = itertools.count(0, CHUNK_BYTES)
        asked: deque[Future[bytes]] = deque()
        while self._wanted(file.name):
            while len(asked) < CHUNKS_IN_FLIGHT:
                asked.append(self._node.submit(Service.read, file, next(offsets)))
            if not (chunk := asked.popleft().result()):
                return
            yield chunk
        raise _UnwantedError

    def _append(self, file: FileState, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("ab") as copy:
            while (offset := self._appended.get(file.name, 0)) < file.size:
                if not (chunk := self._node.call(Service.read, file, offset)):
                    return
                self._appended[file.name] = offset + copy.write(chunk)
