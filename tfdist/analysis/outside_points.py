"""Build points from the rows of outside tables."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from tfdist.analysis.caveats import MAX_SPREAD
from tfdist.analysis.outside_series import (
    OutsideSeries,
    Rows,
    global_batch,
    size_of,
    sort_into_series,
)
from tfdist.analysis.point import Note, Point
from tfdist.analysis.statistics import Estimate, Sample, sample_of
from tfdist.results.imported.column_choice import columns_flag
from tfdist.results.imported.outside_row import OutsideRow
from tfdist.util.grouping import grouped
from tfdist.util.wording import listed

SHORTER_STEP = 0.9
"""Under weak scaling a step does not shrink to this share of its time as devices are added."""

_NO_MODE = Note(
    "outside",
    "The table gives no mode, so weak scaling is assumed. Otherwise give --columns mode=strong.",
)
_STEPS_SHORTEN = Note(
    "outside",
    "Steps get shorter as devices are added, so they are read as strong scaling. If they are not, "
    "give --columns mode=weak.",
)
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


def outside_series(rows: Sequence[OutsideRow], taken: Collection[str]) -> list[list[Point]]:
    """Return the points of each series, in the tables' order, with labels that are not `taken`."""
    return list(map(_points, sort_into_series(rows, taken)))


def _points(series: OutsideSeries) -> list[Point]:
    rows = series.rows
    files = listed(dict.fromkeys(row.path.name for row in rows))
    said = (f"From {files}: not measured by tfdist.", *series.notes)
    notes = [
        Note("outside", t) for t in dict.fromkeys((*said, *(n for r in rows for n in r.notes)))
    ]
    several = len({row.devices for row in rows}) > 1
    batches = {row.batch_size for row in rows}
    mode = rows[0].mode or _mode_by_steps(rows)
    no_global = not any(row.global_batch_size for row in rows)
    only_batch = no_global and None not in batches
    if not mode and len(batches) == 1 and no_global and _steps_shorten(rows):
        mode = "strong"
        notes.append(_STEPS_SHORTEN)
    fixed = mode == "strong" and len(batches) == 1
    grows = mode != "strong" and len({(row.batch_size or 0) / row.devices for row in rows}) == 1
    if several and only_batch and (fixed or grows):
        rows = [replace(row, batch_size=None, global_batch_size=row.batch_size) for row in rows]
        notes.append(_BATCH_IS_GLOBAL if fixed else _BATCH_GROWS)

    totals = [global_batch(row) for row in rows]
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
        if all(totals) and (batch := global_batch(row)):
            return batch
        return total * row.devices / devices if mode == "weak" else total

    sizes = grouped(rows, size_of)
    return [
        _timed(_point(series.label, mode, sizes[at], notes), sizes[at], images(sizes[at][0]))
        for at in sorted(sizes)
    ]


def _mode_by_steps(rows: Rows) -> str | None:
    """Tell strong scaling by an epoch that has as many steps at every size."""
    steps = {
        r.devices: r.epoch_seconds / r.step_seconds
        for r in rows
        if r.epoch_seconds and r.step_seconds
    }
    level = len(steps) > 1 and min(steps.values()) > SHORTER_STEP * max(steps.values())
    return "strong" if level and not any(row.global_batch_size for row in rows) else None


def _steps_shorten(rows: Rows) -> bool:
    paces = sorted((r.devices, r.pace.value) for r in rows if r.pace and r.pace.per_step)
    return any(size > paces[0][0] and paces[0][1] < SHORTER_STEP * pace for size, pace in paces)


def _point(label: str, mode: str, rows: Rows, notes: list[Note]) -> Point:
    first = rows[0]
    devices, nodes = size_of(first)
    total = global_batch(first)
    wall = _time(row.wall_seconds for row in rows)
    epochs = {row.epochs for row in rows}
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
        step_seconds=_time(row.step_seconds for row in rows),
        epoch_seconds=_time(row.epoch_seconds for row in rows),
        train_seconds=_time(row.train_seconds for row in rows),
        wall_seconds=wall.value if wall else None,
        wall_time=wall,
        epochs_run=first.epochs if len(epochs) == 1 else None,
        val_accuracy=_fraction(row.accuracy for row in rows),
        val_top5_accuracy=_fraction(row.top5_accuracy for row in rows),
        model=first.model,
        dataset=first.dataset,
        device_model=first.hardware,
        precision=first.precision,
        notes=(*notes, *_pooling_notes(rows)),
    )


def _timed(point: Point, rows: Rows, images: float) -> Point:
    """Add the speed. Without the size of an epoch or a step, a time gives only a relative one."""

    def rate(row: OutsideRow) -> float:
        by_pace = row.pace.value * (images if row.pace.per_step else 1) if row.pace else 0
        return row.images_per_second or by_pace

    if not (rates := list(filter(None, map(rate, rows)))):
        return point
    total = point.global_batch_size
    step = Sample.of([images / one for one in rates])
    # This keeps a table's figure exact, where inverting it twice would round it.
    speed = replace(step.as_time().into(images), value=statistics.harmonic_mean(rates))
    point = point.but(
        step_sample=step, notes=(*point.notes, *[_NOISY] * (step.spread > MAX_SPREAD))
    )
    timed = [row for row in rows if rate(row)]
    by_step = total and all(row.pace and row.pace.per_step and row.step_seconds for row in timed)
    if not (by_step or all(row.images_per_second for row in timed)):
        return point.but(relative_speed=speed)
    step_seconds = speed.into(total) if total else point.step_seconds
    return point.but(images_per_second=speed, step_seconds=step_seconds)


def _time(values: Iterable[float | None]) -> Estimate | None:
    return sample.as_time() if (sample := sample_of(values)) else None


def _fraction(values: Iterable[float | None]) -> Estimate | None:
    return sample.as_fraction() if (sample := sample_of(values)) else None


def _pooling_notes(rows: Rows) -> Iterator[Note]:
    if len(rows) > 1:
        values = Counter(name for name, _ in {cell for row in rows for cell in row.unread})
        differing = sorted(name for name, count in values.items() if count > 1)
        text = "Rows of the same series and size are pooled as repeats"
        if differing:
            text += f", though they differ in {', '.join(differing)}"
            text += f". To part them, give {columns_flag([('series', differing[0])])}"
        yield Note("outside", f"{text}.")
