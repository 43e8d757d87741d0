"""Which points did the same work, so that their time and cost may be compared."""

from collections.abc import Hashable, Sequence

from tfdist.analysis.point import Note, Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.util.wording import counted

_SIZE_OF_EXAMPLE = ("image_size", "input_shape", "classes")


def task(point: Point) -> Hashable:
    """What is being learned. Accuracies compare only within one task."""
    sizes = (str(point.settings.get(name)) for name in _SIZE_OF_EXAMPLE)
    return point.model, point.dataset, point.train_examples, *sizes


def task_name(point: Point, others: list[Point]) -> str:
    """Words for what tells the task of `point` from those of `others`."""

    def words(point: Point) -> list[str]:
        sizes = {name.replace("_", " "): point.settings.get(name) for name in _SIZE_OF_EXAMPLE}
        return [
            point.model or "",
            point.dataset or "",
            counted(point.train_examples, "example") if point.train_examples else "",
            *(f"{name} {size}" if size else "" for name, size in sizes.items()),
        ]

    topics = zip(words(point), *map(words, others), strict=True)
    return ", ".join(own for own, *theirs in topics if own and set(theirs) - {own, ""})


def one_of_each_task(points: list[Point]) -> list[Point]:
    return list({task(point): point for point in points}.values())


def work(point: Point) -> Hashable:
    """Equal between points whose `time` and `cost` are for the same work, found the same way."""
    return task(point), point.augment_copies or 1, length(point)


def length(point: Point) -> str:
    epochs = counted(point.epochs or point.projected_epochs or 0, "epoch")
    return f"{epochs}, measured" if point.epochs else f"projected to {epochs}"


def time(point: Point) -> Estimate | None:
    return _of(point, point.train_seconds, point.projected_train_seconds)


def cost(point: Point) -> Estimate | None:
    return _of(point, point.cost_usd, point.projected_cost_usd)


def gpu_hours(point: Point) -> Estimate | None:
    return _of(point, point.gpu_hours, point.projected_gpu_hours)


def _of(point: Point, measured: Estimate | None, projected: Estimate | None) -> Estimate | None:
    """None for a run that stopped early, which did less than it is named for."""
    if not point.epochs:
        return projected
    return measured if (point.epochs_run or point.epochs) >= point.epochs else None


def trained(points: Sequence[Point]) -> list[Point]:
    """Those with something to say of accuracy, if only that they diverged within one epoch."""
    return [
        point
        for point in points
        if any(curve.best_accuracy is not None for curve in point.curves)
        or (point.epochs and point.diverged)
    ]


def time_to_target(point: Point) -> Estimate | None:
    return point.wall_seconds_to_target if reached(point) else None


def cost_to_target(point: Point) -> Estimate | None:
    return point.cost_usd_to_target if reached(point) else None


def reached(point: Point) -> bool:
    """Whether every repeat reached the target, and none went on to diverge."""
    return bool(point.target_reached) and point.status == "ok" and not point.diverged


def spending(summary: Summary) -> tuple[str, str, numbers.Show]:
    """The key, name and format of what a run spends: dollars, or with no price device time."""
    if summary.pricing:
        return "cost_usd", "cost", numbers.dollars
    return "gpu_hours", hours_name(summary.points), numbers.significant


def hours_name(points: Sequence[Point]) -> str:
    return "device-hours" if any(point.device_type == "cpu" for point in points) else "GPU-hours"


def needs_saying(note: Note, summary: Summary) -> bool:
    """People are shown device-hours on CPUs, so only a price per GPU-hour needs explaining."""
    return note.kind != "cpu_hours" or summary.pricing.per_gpu_hour is not None
