"""Find values that fit a record's schema, but that no run can have measured."""

from collections.abc import Iterator

from tfdist.results.record import RunRecord

MAX_COUNT = 10**15
MIN_SECONDS, MAX_SECONDS = 1e-12, 1e12


def impossible_value(record: RunRecord) -> str:
    """Name a value that would stop a report with an overflow or a division by zero, if any."""
    for name, count, least in _counts(record):
        if count is not None and not least <= count <= MAX_COUNT:
            return f"{name} is out of range"
    for name, seconds in _durations(record):
        if seconds is not None and not 0 <= seconds <= MAX_SECONDS:
            return f"{name} is out of range"
    for window in record.windows:
        times = window.worker_seconds
        # Throughput divides by the longest, unless that is 0.
        if not times or min(times) < 0 or 0 < max(times) < MIN_SECONDS or max(times) > MAX_SECONDS:
            return "windows.worker_seconds is out of range"
    return ""


def _counts(record: RunRecord) -> Iterator[tuple[str, int | None, int]]:
    """Yield the name, the value and the least possible value of each count."""
    for name in ("devices", "nodes", "workers", "batch_size", "global_batch_size"):
        yield f"layout.{name}", getattr(record.layout, name), 1
    if record.data:
        yield "data.train_size", record.data.train_size, 0 if record.spec.uses_fit else 1
    yield "script_epochs", record.script_epochs, 0
    yield "script_batch_size", record.script_batch_size, 0
    if record.closing:
        yield "closing.peak_memory_bytes", record.closing.peak_memory_bytes, 0
        yield "closing.peak_gpu_memory_bytes", record.closing.peak_gpu_memory_bytes, 0
    for reduction in record.reductions:
        yield "reductions.size_bytes", reduction.size_bytes, 1
    for window in record.windows:
        yield "windows.steps", window.steps, 1
        yield "windows.examples", window.examples, 0
    for epoch in record.epochs:
        divides = epoch.val_correct is not None or epoch.val_top5_correct is not None
        yield "epochs.val_examples", epoch.val_examples, int(divides)
        for name in ("epoch", "step", "val_correct", "val_top5_correct"):
            yield f"epochs.{name}", getattr(epoch, name), 0


def _durations(record: RunRecord) -> Iterator[tuple[str, float | None]]:
    yield "lost_seconds", record.lost_seconds
    yield "startup_seconds", sum(map(abs, record.startup_seconds.values()))
    for attempt in record.attempts:
        yield "attempts.wall_seconds", attempt.wall_seconds
    for epoch in record.epochs:
        yield "epochs.wall_seconds", epoch.wall_seconds
        yield "epochs.evaluation_seconds", epoch.evaluation_seconds
