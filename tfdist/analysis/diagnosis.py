"""Why each point is as fast as it is, and what to try next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfdist.analysis.advice import advice
from tfdist.analysis.breakdown import Breakdown
from tfdist.analysis.grouping import grouped
from tfdist.analysis.point import Point
from tfdist.util.wording import counted

NOTABLE_SHARE = 0.15
"""A loss, or an unexplained part, of less than this gets no words."""
FAR_SLOWER = 1.5
"""A worker that computes for this many times as long as the fastest is slow to communicate too."""
NAMES = {
    "compute": "compute",
    "communication": "communication",
    "input": "waiting for input",
    "straggler": "waiting for the slowest worker",
    "small_batch": "the smaller batch per device",
}


@dataclass(frozen=True)
class Diagnosis:
    point: Point
    breakdown: Breakdown
    small_batch_seconds: float | None
    """The part of compute that the series' smallest size would not spend on as many examples."""

    @property
    def small_batch_share(self) -> float | None:
        seconds = self.small_batch_seconds
        return seconds and seconds / self.breakdown.step_seconds

    @property
    def finding(self) -> str:
        """The largest part, and a flag to try against it or against the largest loss."""
        point, shares, part = self.point, self.breakdown.shares, self.breakdown.bottleneck
        overrun = self.breakdown.unexplained <= -NOTABLE_SHARE
        whole, step = (sum(shares.values()), "the controls' step") if overrun else (1, "the step")
        size = counted(point.nodes, "node") if point.nodes > 1 else counted(point.devices, "device")
        amount = _share(shares[part] / whole)
        text = f"{NAMES[part].capitalize()} takes {amount} of {step} at {size}"
        if part == "compute":
            losses = shares | {"compute": 0.0, "small_batch": self.small_batch_share or 0.0}
            loss = max(losses, key=losses.__getitem__)
            if (share := losses[loss] / whole) >= NOTABLE_SHARE:
                part = loss
                text += f", and the largest loss is {NAMES[loss]}, at {_share(share)}"
        return f"{text}; try {advice(part, point, self.breakdown)}."

    @property
    def notes(self) -> list[str]:
        return list(_notes(self))

    def row(self) -> dict[str, Any]:
        """The keys of the JSON output: never rename one."""
        point, parts = self.point, self.breakdown
        known = ("series", "strategy", "mode", "devices", "nodes", "workers", "batch_size")
        return {name: getattr(point, name) for name in known} | {
            "global_batch_size": point.global_batch_size,
            "repeats": parts.repeats,
            "step_seconds": parts.step_seconds,
            "bottleneck": parts.bottleneck,
            "shares": parts.shares,
            "unexplained_share": parts.unexplained,
            "small_batch_share": self.small_batch_share,
            "seconds": parts.seconds,
            "control_seconds": parts.controls,
            "worker_compute_seconds": parts.worker_compute,
            "finding": self.finding,
            "notes": self.notes,
        }


def diagnose(points: Sequence[Point]) -> list[Diagnosis]:
    """For each point that took controls."""
    measured = grouped((p for p in points if p.step_seconds), lambda point: point.series)
    return [
        Diagnosis(point, point.breakdown, _small_batch_seconds(point, series[0]))
        for series in measured.values()
        for point in series
        if point.breakdown
    ]


def _small_batch_seconds(point: Point, base: Point) -> float | None:
    # With shared cores or fewer threads, compute grows for another reason than the batch.
    alike = not (point.shared_cores or base.shared_cores) and point.threads == base.threads
    if not (point.mode == "strong" and alike and base.breakdown and point.breakdown):
        return None
    ideal = base.breakdown.seconds["compute"] * base.devices / point.devices
    return max(0.0, point.breakdown.seconds["compute"] - ideal) if point is not base else None


def _share(share: float) -> str:
    return "nearly all" if share > 0.97 else f"{share:.0%}"


def _notes(found: Diagnosis) -> Iterator[str]:
    point, unexplained = found.point, found.breakdown.unexplained
    if unexplained >= NOTABLE_SHARE:
        yield (
            "The timed steps were slower than the controls explain. The warm-up may have been too "
            "short (--warmup-steps), a disk's cache cold, or the machine busy."
        )
    elif unexplained <= -NOTABLE_SHARE:
        yield (
            "The controls were slower than the timed steps. The machine's speed changed, or the "
            "run was so short that input read ahead fed it (--steps)."
        )
    own = found.breakdown.worker_compute
    if found.breakdown.bottleneck == "communication" and max(own) >= FAR_SLOWER * min(own) > 0:
        yield (
            f"Worker {found.breakdown.slowest_worker} computes for {max(own) / min(own):.1f} times "
            "as long as the fastest. A slow worker also slows its part of the all-reduce, so look "
            "at it before the network."
        )
    if point.shared_cores:
        yield "The devices shared cores, so compute includes their waiting for one another."
    elif point.mode == "strong" and found.small_batch_seconds is None and not _is_base(point):
        yield (
            "To see the loss from the smaller batch, diagnose fewer --devices at the same global "
            "batch and --threads."
        )
    yield from (note.text for note in point.notes if note.kind in ("noisy", "warning"))


def _is_base(point: Point) -> bool:
    return point.devices == 1 or bool(point.speedup and point.devices == point.baseline_devices)
