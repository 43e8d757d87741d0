"""Choose how a report shows what runs spend: in dollars, or in device time if there is no price."""

from collections.abc import Sequence

from tfdist.analysis.point import Note, Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers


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
