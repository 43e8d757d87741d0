"""What the points of a series, and of its kin, tell the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tfdist.analysis.equal_work import scaling_key
from tfdist.analysis.grouping import grouped
from tfdist.analysis.point import Point
from tfdist.analysis.prediction.inference import Observation, Posterior
from tfdist.analysis.prediction.link import Link
from tfdist.analysis.prediction.model import Facts, Overlap, Size
from tfdist.spec.strategies import options_obeyed, resolve_strategy

ASSUMED_DEVICES_PER_NODE = 8
MAX_OBSERVATIONS = 12
"""More would add time, and nothing about sizes far from them."""

_BYTES_PER_PARAMETER = 4
_MIN_PACK_BYTES = 2**20
# The backward pass is about two thirds of the compute time, and the first pack needs some of it.
_BACKWARD = (0.35, 0.65)
# A worker that runs one op at a time seldom starts a transfer before its last gradient.
_SELDOM = (0.0, 0.1)
_NONE = Overlap((0.0, 0.0))
# A run's usual noise, which counts as two more repeats.
_NOISE, _CPU_NOISE = 0.01, 0.03


@dataclass(frozen=True, kw_only=True)
class Evidence:
    points: Sequence[Point]
    """The measured points of one series, in order of size."""
    observations: Sequence[Observation]
    """With those of series that differ only in batch size or length."""
    facts: Facts
    devices_per_node: int | None
    """None where every device is taken to share one machine."""
    node_size_assumed: bool
    images: float
    """In a step of the largest point, in the unit of the observations' batches."""

    @property
    def last(self) -> Point:
        return self.points[-1]

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.facts, self.observations)

    def size(self, devices: int) -> Size:
        nodes = math.ceil(devices / (self.devices_per_node or devices))
        sharing = devices if self.last.mode == "strong" else self.last.devices
        return Size(devices, nodes, self.images / sharing)


def gather_evidence(
    points: Sequence[Point],
    links: Sequence[Link] = (),
    *,
    devices_per_node: int | None = None,
    parameters: int | None = None,
) -> list[Evidence]:
    """For each series with a measured speed. `parameters` is for tables, which do not state it."""
    measured = [point for point in points if point.images_per_second and point.step_sample]
    kin = grouped(measured, scaling_key)
    return [
        _evidence(series, kin[scaling_key(series[-1])], links, devices_per_node, parameters)
        for series in grouped(measured, lambda point: point.series).values()
    ]


def _evidence(
    series: Sequence[Point],
    kin: Sequence[Point],
    links: Sequence[Link],
    per_node: int | None,
    parameters: int | None,
) -> Evidence:
    last = series[-1]
    threads = {point.threads for point in series}
    shared = any(point.shared_cores for point in series)
    akin = [p for p in kin if p.threads in threads and (shared or not p.shared_cores)]
    own_links = [link for link in links if link.devices > 1 and link.is_for(last)]
    inside, across = (
        max(
            (link for link in own_links if (link.nodes > 1) == crosses),
            key=lambda link: link.devices,
            default=None,
        )
        for crosses in (False, True)
    )
    per_node = per_node or _node_size(series, akin, across, shared)
    assumed = per_node is None and not shared
    per_node = ASSUMED_DEVICES_PER_NODE if assumed else per_node
    # The series' own points come last, so that they replace their kin of the same size.
    seen = {(one := _observe(p, per_node)).size: one for p in (*akin, *series)}
    size = _gradient_bytes(last, parameters)
    return Evidence(
        points=series,
        observations=_thinned(list(seen.values()), _images(last) / last.devices),
        facts=Facts(
            on_cpus=last.device_type == "cpu",
            shared_cores=shared,
            unsteadiness=_unsteadiness(akin),
            gradient_bytes=size,
            overlap=_overlap(series, size),
            inside=inside,
            across=across,
        ),
        devices_per_node=per_node,
        node_size_assumed=assumed,
        images=_images(last),
    )


def _node_size(
    series: Sequence[Point], kin: Sequence[Point], across: Link | None, shared: bool
) -> int | None:
    last = series[-1]
    stating = [point for point in (*kin, *series) if point.devices_per_node]
    if stating:
        top = max(reversed(stating), key=lambda point: point.devices)
        # Its nodes may be partly filled, which a smaller point with fuller ones shows.
        filled = (math.ceil(point.devices / point.nodes) for point in stating)
        fitting = (size for size in filled if math.ceil(top.devices / size) == top.nodes)
        return max([top.devices_per_node or 1, *fitting])
    if across:
        return math.ceil(across.devices / across.nodes)
    if last.environment and last.threads and not shared:
        return max(last.environment.cpu_count // last.threads, last.devices)
    return None


def _images(point: Point) -> float:
    """In one step. A table with no batch sizes has steps of a made-up size, scaled as its own."""
    assert point.step_sample
    assert point.images_per_second
    return round(point.step_sample.mean * point.images_per_second.value)


def _observe(point: Point, per_node: int | None) -> Observation:
    step = point.step_sample
    assert step
    nodes = point.nodes
    if point.outside and not point.devices_per_node and per_node:
        nodes = math.ceil(point.devices / per_node)
    usual = _CPU_NOISE if point.device_type == "cpu" else _NOISE
    variance = (2 * usual**2 + (step.count - 1) * step.spread**2) / (step.count + 1)
    variance = max(variance, step.spread**2)  # Repeats that disagree overrule what is usual.
    size = Size(point.devices, nodes, _images(point) / point.devices)
    return Observation(size, step.mean, math.sqrt(variance / step.count))


def _unsteadiness(points: Sequence[Point]) -> float:
    """Pooled over the one-device points. One pair of repeats says too little."""
    steps = [point.step_sample for point in points if point.devices == 1 and point.step_sample]
    freedom = sum(step.count - 1 for step in steps)
    squares = sum((step.count - 1) * step.spread**2 for step in steps)
    return math.sqrt(squares / freedom) if freedom > 1 else 0.0


def _thinned(seen: list[Observation], batch: float) -> list[Observation]:
    """Drop, one at a time, the smaller of the two sizes that are most alike."""
    seen.sort(key=lambda one: (one.size.devices, one.size.nodes, one.size.batch == batch))
    seen = seen[:: -math.ceil(len(seen) / 200)][::-1]

    def gap(index: int) -> float:
        pairs = zip(seen[index].size, seen[index + 1].size, strict=True)
        return sum(abs(math.log(a / b)) for a, b in pairs)

    while len(seen) > MAX_OBSERVATIONS:
        del seen[min(range(1, len(seen) - 1), key=gap)]
    return seen


def _gradient_bytes(point: Point, parameters: int | None) -> float | None:
    # Without a batch size a table has no step time to set the transfer against.
    count = point.trainable_parameters or (parameters if point.global_batch_size else None)
    asked = point.settings.get("compression") == "fp16"
    halved = asked and "compression" in options_obeyed(point.strategy)
    return count and count * _BYTES_PER_PARAMETER / (2 if halved else 1)


def _overlap(series: Sequence[Point], size: float | None) -> Overlap | None:
    """As tfdist's own step does it: see "Overlap" in docs/performance.md."""
    last = series[-1]
    spec = last.spec
    if spec is None or size is None:
        return None
    if last.xla or spec.accumulate > 1 or spec.num_packs or spec.bytes_per_pack == 0:
        return _NONE
    if "bytes_per_pack" in resolve_strategy(spec.strategy, clustered=True).options:
        packs = max(int(size // (spec.bytes_per_pack or max(size // 4, _MIN_PACK_BYTES))), 1)
    else:
        packs = 10  # Sent singly, and fused as they come.
    serial = last.device_type == "cpu" and last.inter_op_threads == 1
    return Overlap(_SELDOM if serial and not last.overlap else _BACKWARD, packs)
