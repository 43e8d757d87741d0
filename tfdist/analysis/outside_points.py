"""Build points from the rows of outside tables."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from tfdist.analysis.caveats import MAX_SPREAD
from tfdist.analysis.point import Note, Point
from tfdist.analysis.statistics import Sample
from tfdist.results.outside_tables import OutsideRow
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined

Rows = list[OutsideRow]
ColumnReader = Callable[[OutsideRow], str | None]

_NO_MODE = Note("outside", "The table gives no mode, so weak scaling is assumed.")
_BATCH_IS_GLOBAL = Note(
    "outside", "The batch size is the same at every size, so it is read as the global batch."
)
_BATCH_GROWS = Note(
    "outside", "The batch size grows with the devices, so it is read as the global batch."
)
_BATCH_VARIES = Note(
    "outside", "The batch changes with the size, so this is not pure strong or weak scaling."
)
_NOISY = Note("noisy", f"Noisy: rows of one size vary in speed by more than {MAX_SPREAD:.0%}.")

# Rows that differ in their file, their series or these are never one series.
_NAMING_COLUMNS = [attrgetter(name) for name in ("framework", "strategy", "model", "mode")]
# These may follow the size, as "4xV100" does, so they split a series only where two rows of one
# size differ in them.
_SPLITTING_COLUMNS: tuple[ColumnReader, ...] = (
    lambda row: row.hardware,
    lambda row: row.dataset,
    lambda row: row.precision,
    lambda row: _batch_words(row),
    lambda row: row.source,
)


def outside_series(rows: Sequence[OutsideRow], taken: Collection[str]) -> list[list[Point]]:
    """Return the points of each series, in the tables' order, with labels that are not `taken`."""
    named: list[tuple[str, Rows]] = []
    for same_name in grouped(rows, lambda row: (row.path, row.series)).values():
        first = same_name[0]
        varying = [column for column in _NAMING_COLUMNS if len(set(map(column, same_name))) > 1]
        by_names = grouped(same_name, lambda row: tuple(column(row) for column in _NAMING_COLUMNS))
        for group in by_names.values():
            words = [column(group[0]) for column in varying]
            for part, more in _split(group, _SPLITTING_COLUMNS):
                label = joined(first.series or first.path.stem, *words, *more)
                named.append((label, part))

    uses = Counter([*taken, *(label for label, _ in named)])
    seen = Counter(taken)
    found = []
    for label, part in named:
        if uses[label] > 1:
            label += f" ({part[0].path.name})"
        seen[label] += 1
        found.append(_points(label + (f" ({seen[label]})" if seen[label] > 1 else ""), part))
    return found


def _split(rows: Rows, columns: Sequence[ColumnReader]) -> Iterator[tuple[Rows, list[str | None]]]:
    """Split `rows` by each column that differs within a size. Yield each part and its values."""
    sizes = grouped(rows, _size).values()
    for index, column in enumerate(columns):
        if any(len(set(map(column, same_size))) > 1 for same_size in sizes):
            for word, part in grouped(rows, column).items():
                for smaller, words in _split(part, columns[index + 1 :]):
                    yield smaller, [word, *words]
            return
    yield rows, []


def _batch_words(row: OutsideRow) -> str | None:
    if row.mode == "strong" and (row.global_batch_size or row.batch_size):
        return f"global batch {row.global_batch_size or (row.batch_size or 0) * row.devices}"
    if row.batch_size:
        return f"batch {row.batch_size}"
    return f"global batch {row.global_batch_size}" if row.global_batch_size else None


def _size(row: OutsideRow) -> tuple[int, int]:
    return row.devices, row.nodes or math.ceil(row.devices / (row.devices_per_node or row.devices))


def _points(label: str, rows: Rows) -> list[Point]:
    notes = [Note("outside", f"From {rows[0].path.name}: not measured by tfdist.")]
    several = len({row.devices for row in rows}) > 1
    batches = {row.batch_size for row in rows}
    mode = rows[0].mode
    only_batch = not any(row.global_batch_size for row in rows) and None not in batches
    fixed = mode == "strong" and len(batches) == 1
    grows = mode != "strong" and len({(row.batch_size or 0) / row.devices for row in rows}) == 1
    if several and only_batch and (fixed or grows):
        rows = [replace(row, batch_size=None, global_batch_size=row.batch_size) for row in rows]
        notes.append(_BATCH_IS_GLOBAL if fixed else _BATCH_GROWS)

    totals = [_global_batch(row) for row in rows]
    known = [(total, row.devices) for total, row in zip(totals, rows, strict=True) if total]
    fits = {
        "weak": len({total / devices for total, devices in known}) < 2,
        "strong": len({total for total, _ in known}) < 2,
    }
    if mode is None:
        mode = "strong" if fits["strong"] and not fits["weak"] else "weak"
        if all(fits.values()) and several:
            notes.append(_NO_MODE)
    if not fits[mode]:
        notes.append(_BATCH_VARIES)
    # Ratios of step times need only how a step's size goes with the device count. So where a row
    # has no batch, all follow the largest row that has one.
    total, devices = max(known, key=lambda pair: pair[1], default=(1, 1))

    def images(row: OutsideRow) -> float:
        if all(totals) and (batch := _global_batch(row)):
            return batch
        return total * row.devices / devices if mode == "weak" else total

    sizes = grouped(rows, _size)
    return [_point(label, mode, sizes[at], images(sizes[at][0]), notes) for at in sorted(sizes)]


def _global_batch(row: OutsideRow) -> int | None:
    return row.global_batch_size or (row.batch_size and row.batch_size * row.devices)


def _point(label: str, mode: str, rows: Rows, images: float, notes: list[Note]) -> Point:
    first = rows[0]
    devices, nodes = _size(first)
    total = _global_batch(first)
    step = Sample.of([images / row.images_per_second for row in rows])
    speed = step.as_time().into(images)
    # This keeps the table's figure exact, where inverting it twice would round it.
    if len(rows) == 1:
        speed = replace(speed, value=first.images_per_second)
    return Point(
        series=label,
        method=label,
        strategy_key=("outside", label),
        outside=True,
        source=first.source or first.path.name,
        strategy=first.strategy or first.framework or label,
        mode=mode,
        devices=devices,
        nodes=nodes,
        devices_per_node=first.devices_per_node
        or (math.ceil(devices / nodes) if first.nodes else None),
        batch_size=total // devices if total and not total % devices else None,
        global_batch_size=total,
        repeats=len(rows),
        images_per_second=speed,
        step_sample=step,
        step_seconds=speed.into(total) if total else None,
        model=first.model,
        dataset=first.dataset,
        device_model=first.hardware,
        precision=first.precision,
        notes=(*notes, *_pooling_notes(rows), *[_NOISY] * (step.spread > MAX_SPREAD)),
    )


def _pooling_notes(rows: Rows) -> Iterator[Note]:
    if len(rows) > 1:
        values = Counter(name for name, _ in {cell for row in rows for cell in row.unread})
        differing = sorted(name for name, count in values.items() if count > 1)
        text = "Rows of the same series and size are pooled as repeats"
        if differing:
            text += f", though they differ in {', '.join(differing)}. A series column parts them"
        yield Note("outside", f"{text}.")
