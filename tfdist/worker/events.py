"""Workers report to their supervisor in events, which are lines of JSON appended to a file."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, get_args

from pydantic import BaseModel, Field

from tfdist.results.diagnostics import ControlRound, Reduction, Usage
from tfdist.results.record import Closing, Effective, Epoch, FailureKind, Window
from tfdist.spec.layout import Layout
from tfdist.util.errors import TfdistError


class RunFailedError(TfdistError):
    """One of a run's self-checks found it wrong."""

    def __init__(self, kind: FailureKind, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.kind = kind


class Started(BaseModel):
    pid: int


class Loaded(BaseModel):
    """A GPU worker has loaded these versions."""

    cuda_libraries: dict[str, str]


class Networked(BaseModel):
    """NCCL has chosen its network."""

    network: str
    warning: str | None = None


class Joined(BaseModel):
    """This worker has joined all its peers."""


class Phase(BaseModel):
    name: str
    seconds: float


class Resumed(BaseModel):
    """Training goes on from a checkpoint, which also held what was measured up to it."""

    step: int
    windows: list[Window]
    epochs: list[Epoch]


class Saved(BaseModel):
    """A checkpoint is on the chief's disk."""

    step: int


class Kept(BaseModel):
    """The file of this option could not be written where it was asked for, and lies at `place`."""

    option: str
    place: str


class Measured(BaseModel):
    """The result is checked and saved. What follows, such as --diagnose's steps, cannot fail it."""

    closing: Closing


class Notice(BaseModel):
    """A Notice is something that the user should know, and that does not stop the run."""

    text: str


class Failure(BaseModel):
    kind: FailureKind
    reason: str | None = None
    """This is None when only the log can say why."""
    time: float = Field(default_factory=time.time)

    @classmethod
    def out_of_memory(cls, layout: Layout) -> Self:
        return cls(
            kind="out_of_memory",
            reason=f"a batch of {layout.batch_size} per device does not fit in memory. "
            "Use a smaller batch, more devices under strong scaling, or --precision fp16 on GPUs.",
        )

    @classmethod
    def disk_full(cls, where: object) -> Self:
        return cls(
            kind="disk_full",
            reason=f"there is no room left for {where}. Free some, then run the command again.",
        )


# Closing is a worker's last event when all went well.
Event = (
    Started
    | Loaded
    | Networked
    | Joined
    | Phase
    | Effective
    | Resumed
    | Window
    | Epoch
    | ControlRound
    | Reduction
    | Usage
    | Saved
    | Kept
    | Measured
    | Notice
    | Closing
    | Failure
)
_TYPES: dict[str, type[Event]] = {kind.__name__: kind for kind in get_args(Event)}


class EventWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.folder = path.parent
        """This is scratch space, which is removed after the attempt."""
        self.ticks = 0
        self.waiting_for: str | None = None

    def tick(self) -> None:
        """Call this at every step of any kind. A run that stops ticking is taken to hang."""
        self.ticks += 1

    @contextmanager
    def patience(self, what: str | None) -> Iterator[None]:
        """Mark work that may take far longer than a step, such as "compiling", or None for none."""
        before, self.waiting_for = self.waiting_for, what
        try:
            yield
        finally:
            self.tick()
            self.waiting_for = before

    def send(self, event: Event) -> None:
        with self._path.open("a") as file:
            file.write(f"{type(event).__name__} {event.model_dump_json()}\n")

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time a part of start-up. Parts of one name add up."""
        start = time.perf_counter()
        yield
        self.send(Phase(name=name, seconds=time.perf_counter() - start))


def parse_event(line: str) -> Event:
    name, _, body = line.partition(" ")
    return _TYPES[name].model_validate_json(body)


class EventReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read(self) -> list[str]:
        """Return the lines that have been written whole since the last call."""
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            text = file.read()
        whole = text[: text.rfind(b"\n") + 1]
        self._offset += len(whole)
        return [line.decode() for line in whole.splitlines()]


class Pulse(BaseModel):
    """A Pulse is a worker's sign of life, which one of its threads rewrites twice a second."""

    beat: int = 0
    ticks: int = 0
    waiting_for: str | None = None

    def write(self, path: Path) -> None:
        partial = path.with_suffix(".new")
        partial.write_text(self.model_dump_json())
        partial.replace(path)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
