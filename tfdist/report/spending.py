"""Choose how a report shows what runs spend: in dollars, or in device time if there is no price."""

from collections.abc import Sequence

from tfdist.analysis.point import Note, Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.tables import Column, number


def spending(summary: Summary) -> tuple[str, str, numbers.Show]:
    """Return the row key, the name and the format of the quantity that a run spends."""
    if summary.pricing:
        return "cost_usd", "cost", numbers.dollars
    return "gpu_hours", hours_name(summary.points), numbers.significant


def hours_name(points: Sequence[Point]) -> str:
    return "device-hours" if any(point.device_type == "cpu" for point in points) else "GPU-hours"


def needs_saying(note: Note, summary: Summary) -> bool:
    """Return whether to show `note`. CPU hours need explaining only under a price per GPU-hour."""
    return note.kind != "cpu_hours" or summary.pricing.per_gpu_hour is not None


def epoch_time_columns(summary: Summary) -> list[Column]:
    """Return a column for an epoch's time if a table gives one, which may be its only time."""
    given = any(point.outside and point.epoch_seconds for point in summary.points)
    return [number("epoch_seconds", "Time per\nepoch", numbers.duration)] if given else []
