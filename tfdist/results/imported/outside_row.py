"""Define the result that a row of an outside table, or a run in a benchmark's log, becomes."""

from dataclasses import dataclass
from pathlib import Path

MAX_COUNT = 10**9
RATE_RANGE = (1e-6, 1e12)


@dataclass(frozen=True)
class Pace:
    """A Pace is a speed that is not given in images, as the inverse of a time."""

    value: float
    per_step: bool
    """If so, it counts steps. Otherwise it counts epochs, or whole runs of equal work."""


@dataclass(frozen=True, kw_only=True)
class OutsideRow:
    """An OutsideRow is one result from elsewhere. What its file does not say is None."""

    path: Path
    number: int
    devices: int
    images_per_second: float | None = None
    pace: Pace | None = None
    step_seconds: float | None = None
    epoch_seconds: float | None = None
    train_seconds: float | None = None
    wall_seconds: float | None = None
    epochs: float | None = None
    accuracy: float | None = None
    top5_accuracy: float | None = None
    nodes: int | None = None
    devices_per_node: int | None = None
    series: str | None = None
    parts: tuple[str, ...] = ()
    """These name its table and its column, where the file has several."""
    program: str | None = None
    """The logs of one program form series together, since each often holds one size."""
    mode: str | None = None
    batch_size: int | None = None
    global_batch_size: int | None = None
    strategy: str | None = None
    framework: str | None = None
    model: str | None = None
    dataset: str | None = None
    precision: str | None = None
    hardware: str | None = None
    source: str | None = None
    unread: tuple[tuple[str, str], ...] = ()
    """These are the heading and text of each cell in a column that tfdist does not know."""
    notes: tuple[str, ...] = ()
    """These say what was assumed in reading it."""
