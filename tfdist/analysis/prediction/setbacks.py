"""Rule out the sizes that would fail as a measured one did: out of memory, or diverging."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfdist.analysis.equal_work import memory_key
from tfdist.analysis.point import Point
from tfdist.results.record import FAILURES_THAT_ARE_RESULTS
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted


@dataclass(frozen=True)
class Setbacks:
    """Setbacks holds the results that limit the sizes of one series."""

    series: Sequence[Point]
    alike: Sequence[Point]
    """These points of any series need as much memory for an example, and some ran out of it."""

    def reason(self, devices: int, nodes: int, global_batch: float) -> tuple[str, str] | None:
        """Return the cause and the fix if this size is bound to fail."""
        for point in self.series:
            here = (point.devices, point.nodes) == (devices, nodes)
            if here and point.failure_kind in FAILURES_THAT_ARE_RESULTS:
                cause = f"that size was run, and ended as {point.failure_kind}."
                return cause, "See why with tfdist report."
            if here and point.status == "ok":
                return None
        return self._out_of_memory(devices, global_batch) or self._diverged(global_batch)

    def _out_of_memory(self, devices: int, global_batch: float) -> tuple[str, str] | None:
        own = self.series[-1]
        needed = _held(own, global_batch / devices)
        fitted = [
            point.devices
            for point in self.alike
            if point.method == own.method and point.status == "ok" and not point.out_of_memory
            if _held(point) >= needed
        ]
        for failed in self.alike:
            if not failed.out_of_memory or _held(failed) > needed:
                continue
            # Where as much has fitted, the strategy or the number of devices was the cause.
            is_by_size = failed.method == own.method and max(fitted, default=0) < failed.devices
            if not fitted or (is_by_size and failed.devices <= devices):
                return (
                    f"a batch of {failed.batch_size:,} per device ran out of memory on "
                    f"{counted(failed.devices, 'device')}, and this needs as much or more.",
                    "Use a smaller batch, or --accumulate.",
                )
        return None

    def _diverged(self, global_batch: float) -> tuple[str, str] | None:
        trained = max((_batch(p) for p in self.series if p.status == "ok"), default=0)
        for point in self.series:
            if point.failure_kind == "diverged" and trained < _batch(point) <= global_batch:
                return (
                    f"a global batch of {_batch(point):,} diverged, and this is no smaller.",
                    "Use strong scaling, or another learning rate.",
                )
        return None


def setbacks_by_series(
    points: Sequence[Point], others: Sequence[Point] = ()
) -> dict[str, Setbacks]:
    every = [*points, *others]
    anywhere = any(point.out_of_memory for point in every)
    by_memory = grouped((p for p in every if anywhere and p.spec), memory_key)
    found = {}
    for name, series in grouped(points, lambda point: point.series).items():
        code = {None, *(point.code_digest for point in series)}
        alike = by_memory.get(memory_key(series[-1]), []) if anywhere else []
        found[name] = Setbacks(series, [point for point in alike if point.code_digest in code])
    return found


def _batch(point: Point) -> int:
    return point.global_batch_size or 0


def _held(point: Point, batch: float | None = None) -> float:
    """Count the examples that a device holds at once, at its own batch or at `batch`."""
    examples = (batch or _batch(point) / point.devices) * (point.augment_copies or 1)
    return examples / int(point.settings.get("accumulate", 1))
