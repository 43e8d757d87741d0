"""Pool the repeats of all-reduce benchmarks, and fit a latency and a bandwidth to each."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from tfdist.analysis.caveats import STAND_IN, shared_cores
from tfdist.analysis.labels import name_series
from tfdist.analysis.point import Point
from tfdist.analysis.prices.gpu_specs import find_gpu
from tfdist.analysis.series import find_series
from tfdist.results.imported.nccl_output import NcclRun
from tfdist.results.record import RunRecord
from tfdist.spec.families.topology import Topology, ring_traffic
from tfdist.spec.strategies import resolve_strategy
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined, size_name

LATENCY_SIZES = 3
"""The latency is read from this many of the smallest message sizes."""
MIN_TRANSFER_SHARE = 0.5
"""If transfer takes a smaller share of the largest message's time, the bandwidth is noise."""
NCCL_TESTS = "nccl-tests"
MAX_LATENCY_BYTES = 2**16
"""A larger message's time is not the latency."""


@dataclass(frozen=True)
class Link:
    """A Link is the fitted all-reduce of one strategy at one size, as prediction uses it."""

    strategy: str
    """This is NCCL_TESTS for NCCL itself, whichever strategy calls it."""
    devices: int
    nodes: int
    latency_seconds: float
    bus_bytes_per_second: float

    def seconds(self, size_bytes: float) -> float:
        """Return the time of one all-reduce of this many bytes."""
        traffic = ring_traffic if self.strategy == NCCL_TESTS else _topology(self.strategy).traffic
        sent = traffic(self.devices) * size_bytes
        return self.latency_seconds + sent / self.bus_bytes_per_second

    def is_for(self, point: Point) -> bool:
        """Return whether the strategy of `point` sums its gradients in this way."""
        if self.strategy == NCCL_TESTS:
            return point.outside or _uses_nccl(point, clustered=self.nodes > 1)

        def name(asked: str) -> str:
            strategy = resolve_strategy(asked, clustered=self.nodes > 1)
            return strategy.topology.explicit_name(
                strategy.name, point.device_type, point.controller
            )

        return not point.outside and name(self.strategy) == name(point.strategy)


@dataclass(frozen=True, kw_only=True)
class MessageTiming:
    size_bytes: int
    tensors: int
    gradients: bool
    """The message had this size and these tensors, and may have been the model's gradients."""
    seconds: float
    """This is the median of each repeat's rounds, averaged over the repeats."""
    algorithm_bytes_per_second: float
    bus_bytes_per_second: float
    """These are size / time, and that × 2(n − 1)/n for n devices."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A Benchmark holds the pooled all-reduce timings of one strategy at one size."""

    series: str
    devices: int
    nodes: int
    device_model: str | None
    record: RunRecord | None
    """This is one of the repeats, which stands for their settings. nccl-tests leaves none."""
    repeats: int
    timings: tuple[MessageTiming, ...]
    latency_seconds: float | None
    bus_bytes_per_second: float | None
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.series}, {size_name(self.devices, self.nodes)}"

    @property
    def link(self) -> Link | None:
        record, strategy = self.record, NCCL_TESTS
        if not self.bus_bytes_per_second or (record and not record.effective):
            return None
        if record and record.effective:
            name, collective = record.effective.strategy, record.effective.collective.name
            strategy = _topology(name).explicit_name(name, record.layout.device_type, collective)
        latency = self.latency_seconds or 0.0
        return Link(strategy, self.devices, self.nodes, latency, self.bus_bytes_per_second)


def pool_benchmarks(records: Iterable[RunRecord]) -> list[Benchmark]:
    all_series = find_series(record for record in records if record.spec.allreduce_bytes)
    labels = name_series(all_series).labels
    return [
        _pool(joined(label.method, label.context), repeats)
        for series, label in zip(all_series, labels, strict=True)
        for repeats in series.by_size()
    ]


def nccl_benchmarks(runs: Iterable[NcclRun]) -> list[Benchmark]:
    """Return a benchmark for each run. Its figures are those that nccl-tests itself prints."""
    found, seen = [], Counter[Hashable]()
    for run in runs:
        factor = ring_traffic(run.devices)
        timings = tuple(_timing(size, seconds, factor) for size, seconds in run.times)
        smallest, largest = timings[0], timings[-1]
        latency = smallest.seconds if smallest.size_bytes <= MAX_LATENCY_BYTES else None
        shows_rate = (latency or 0) <= (1 - MIN_TRANSFER_SHARE) * largest.seconds
        notes = [
            "From nccl-tests, and not measured by tfdist. The latency is the time of the smallest "
            "message, and the bandwidth that of the largest.",
            *["No message was small enough to show the latency. Add -b 8."] * (not latency),
            *["The messages were too small to show the bandwidth. Raise -e."] * (not shows_rate),
        ]
        seen[key := (run.path.name, run.devices, run.nodes)] += 1
        found.append(
            Benchmark(
                series=run.path.name + (f" ({seen[key]})" if seen[key] > 1 else ""),
                devices=run.devices,
                nodes=run.nodes,
                device_model=run.gpu,
                record=None,
                repeats=1,
                timings=timings,
                latency_seconds=latency,
                bus_bytes_per_second=largest.bus_bytes_per_second if shows_rate else None,
                notes=tuple(notes),
            )
        )
    return found


def links_for(
    points: Sequence[Point], benchmarks: Sequence[Benchmark], warn: Callable[[str], None]
) -> list[Link]:
    """Return the links that prediction may use for all of `points`, the plainest settings first."""
    links = []
    for one in sorted(
        benchmarks, key=lambda b: len(b.record.spec.settings()) if b.record else math.inf
    ):
        link = one.link
        if one.record and not (link and any(map(link.is_for, points))):
            continue
        if why := _unlike(one.record, points) if one.record else _nccl_unlike(one, points):
            size = size_name(one.devices, one.nodes)
            warn(f"the all-reduce of {one.series} on {size} is not used: {why}")
        elif link:
            links.append(link)
    return links


def _unlike(record: RunRecord, points: Sequence[Point]) -> str | None:
    """Return why a benchmark says nothing of the machines that `points` ran on."""
    machine = record.environment
    machines = [point.environment for point in points if point.environment and point.repeats]
    if any((m.hardware, m.switches) != (machine.hardware, machine.switches) for m in machines):
        return "some runs had other hardware or variables. Try --series."
    if shared_cores([record]) and not any(point.shared_cores for point in points):
        return "its devices shared cores, and those of the runs did not."
    return "measure the link without --compression." if record.spec.compression != "none" else None


def _nccl_unlike(benchmark: Benchmark, points: Sequence[Point]) -> str | None:
    if not (link := benchmark.link):
        return "its messages were too small to show the bandwidth."
    if not (served := list(filter(link.is_for, points))):
        return "no series here sums its gradients through NCCL."
    gpu = find_gpu(benchmark.device_model or "")
    if gpu and any(find_gpu(point.device_model or "") not in (gpu, None) for point in served):
        return f"some runs had other GPUs than its {benchmark.device_model}. Try --series."
    return None


def _uses_nccl(point: Point, *, clustered: bool) -> bool:
    strategy = resolve_strategy(point.strategy, clustered=clustered)
    ran = point.device_type == "gpu" and point.effective_collective in ("nccl", "none")
    return ran and strategy.topology.uses_nccl(strategy.name)


def _timing(
    size_bytes: int, seconds: float, bus_factor: float, tensors: int = 1, gradients: bool = False
) -> MessageTiming:
    return MessageTiming(
        size_bytes=size_bytes,
        tensors=tensors,
        gradients=gradients,
        seconds=seconds,
        algorithm_bytes_per_second=size_bytes / seconds,
        bus_bytes_per_second=bus_factor * size_bytes / seconds,
    )


def _topology(strategy: str) -> Topology:
    return resolve_strategy(strategy, clustered=True).topology


def fit(times: Sequence[tuple[int, float]]) -> tuple[float, float | None]:
    """Fit time = latency + size / rate to sorted (size, time) pairs, and return latency and rate.

    One regression would let the noise of the largest messages drown the latency. So the rate is the
    least-squares one, which they dominate, and the latency is what it leaves of the smallest.
    """
    latency, slope = min(seconds for _, seconds in times), 0.0
    if len(times) <= LATENCY_SIZES:
        return latency, None
    for _ in range(20):
        slope = sum(n * (t - latency) for n, t in times) / sum(n * n for n, _ in times)
        left = statistics.median(t - n * slope for n, t in times[:LATENCY_SIZES])
        latency = max(left, 0.0)
    size, seconds = times[-1]
    return latency, 1 / slope if size * slope >= MIN_TRANSFER_SHARE * seconds else None


def _failure_note(record: RunRecord) -> str:
    """Return why a run did not succeed, without the lines of the log that may follow the reason."""
    reason = (record.reason or "").partition(", and ends:")[0]
    return f"{record.status.capitalize()}: {reason}"


def _pool(series: str, repeats: Sequence[RunRecord]) -> Benchmark:
    ok = [record for record in repeats if record.status == "ok"]
    # What a failed run got to was checked too, and is shown where there is nothing better.
    record = ok[0] if ok else max(repeats, key=lambda record: len(record.reductions))
    devices = record.layout.devices
    bus_factor = _topology(record.spec.strategy).traffic(devices)
    timed = devices > 1 and not record.environment.stand_in
    measured = (one for repeat in ok or [record] for one in repeat.reductions if timed)
    timings = []
    for same_size in grouped(measured, lambda one: (one.gradients, one.size_bytes)).values():
        first = same_size[0]
        seconds = statistics.fmean(statistics.median(one.seconds) for one in same_size)
        timings.append(
            _timing(first.size_bytes, seconds, bus_factor, first.tensors, first.gradients)
        )
    times = sorted((one.size_bytes, one.seconds) for one in timings if not one.gradients)
    latency, rate = fit(times) if ok and times else (None, None)
    notes = [_failure_note(repeat) for repeat in repeats if repeat.status != "ok"]
    if ok and devices == 1:
        notes.append("One device has nothing to sum.")
    elif record.environment.stand_in:
        notes.append(STAND_IN.text)
    elif ok and rate is None:
        notes.append("The messages were too small to show the bandwidth. Raise --max-size.")
    if effective := record.effective:
        notes += effective.warnings
        if effective.shared_cores:
            notes.append("The devices shared cores, which slows the all-reduce.")
    if record.spec.compression == "fp16":
        notes.append("Sizes are before fp16 compression, so half as many bytes were sent.")
    return Benchmark(
        series=series,
        devices=devices,
        nodes=record.layout.nodes,
        device_model=record.environment.device_model,
        record=record,
        repeats=len(ok),
        timings=tuple(timings),
        latency_seconds=latency,
        bus_bytes_per_second=rate and bus_factor * rate,
        notes=tuple(dict.fromkeys(notes)),
    )
