"""Carry messages between a controller and an agent, as lines of JSON over ssh's or srun's pipes."""

import hashlib
import inspect
import json
import os
import select
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter
from pydantic.errors import PydanticUserError

from tfdist.spec.version import __version__
from tfdist.util.processes import Stopwatch

PING_SECONDS = 1.0
# With the time to end workers, this keeps a dropped connection within 30 s.
SILENCE_SECONDS = 20.0
# Login scripts print what they like, so only what follows this is a message.
_MARK = b"\x1etfdist "

Message = dict[str, Any]


class SilenceError(Exception):
    """The other side has not even pinged."""


class Wire:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._writing = threading.Lock()
        self._closed = threading.Event()
        self._pinger = threading.Thread(target=self._ping, daemon=True)
        self._pinger.start()

    def send(self, message: Message) -> None:
        """Send a message. This never raises or outlasts `close`; a fault shows in `receive`."""
        data = memoryview(_MARK + json.dumps(message).encode() + b"\n")
        with self._writing:
            while data and not self._closed.is_set():
                try:
                    if _ready(self._outgoing, select.POLLOUT):
                        data = data[os.write(self._outgoing, data[: select.PIPE_BUF]) :]
                except OSError:
                    return

    def receive(self, first_seconds: float = SILENCE_SECONDS) -> Iterator[Message]:
        """Yield messages until either side closes, or raise SilenceError."""
        unfinished, silence, limit = bytearray(), Stopwatch(), first_seconds
        while not self._closed.is_set():
            if not _ready(self._incoming, select.POLLIN):
                if silence.seconds() > limit:
                    raise SilenceError(f"it was silent for {limit:g} s")
                continue
            if not (piece := os.read(self._incoming, 2**16)):
                return
            unfinished += piece
            silence = Stopwatch()
            if b"\n" in piece:
                *lines, unfinished = unfinished.split(b"\n")
                for line in lines:
                    if _MARK in line:
                        limit = SILENCE_SECONDS
                        if message := json.loads(line.partition(_MARK)[2]):
                            yield message

    def close(self) -> None:
        """Stop writing, so that the caller may close the outgoing pipe."""
        self._closed.set()
        with self._writing:
            pass

    def _ping(self) -> None:
        while not self._closed.wait(PING_SECONDS):
            self.send({})


def _ready(descriptor: int, event: int) -> bool:
    poller = select.poll()  # select() cannot take the descriptors of a few hundred hosts.
    poller.register(descriptor, event)
    return bool(poller.poll(PING_SECONDS * 1000))


@cache
def adapters(method: Callable[..., Any]) -> tuple[list[TypeAdapter[Any]], TypeAdapter[Any]]:
    """Return the JSON converters for a method's arguments, and the one for its result."""
    hints = get_type_hints(method)
    _, *arguments = inspect.signature(method).parameters  # The first is the node's Service.
    return [_adapter(hints[name]) for name in arguments], _adapter(hints["return"])


def _adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(
            hint, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
        )
    except PydanticUserError:  # A model brings its own configuration.
        return TypeAdapter(hint)


@cache
def source_version() -> str:
    """Identify this very code, since two checkouts of one version may not understand each other."""
    digest, package = hashlib.sha256(), Path(__file__).parents[2]
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__} (source {digest.hexdigest()[:8]})"
