"""Collect the measurements that the scaling model is fitted to."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfdist.analysis.allreduce import Link
from tfdist.analysis.equal_work import scaling_key
from tfdist.analysis.point import Point
from tfdist.analysis.prediction.inference import Observation, Posterior, size_gap
from tfdist.analysis.prediction.model import Overlap, SeriesFacts, Size
from tfdist.analysis.prediction.run_noise import Spread, pooled_spread, run_noise
from tfdist.analysis.prediction.setbacks import Setbacks, setbacks_by_series
from tfdist.spec.families.topology import ring_traffic
from tfdist.spec.strategies import options_obeyed, resolve_strategy
from tfdist.util.grouping import grouped

ASSUMED_DEVICES_PER_NODE = 8
MAX_OBSERVATIONS = 12
"""More observations would slow the fit, and say nothing new of sizes far from them."""
ENOUGH_OBSERVATIONS = 6
"""Related series add observations up to this many, or else _LEAST_RELATED."""
_LEAST_RELATED = 2
_MOST_RELATED = 50

_BYTES_PER_PARAMETER = 4
_MIN_PACK_BYTES = 2**20
# The backward pass is about two thirds of the compute time, and the first pack needs some of it.
_BACKWARD_WINDOW = (0.35, 0.65)
# A worker that runs one op at a time seldom starts a transfer before its last gradient.
_SERIAL_WINDOW = (0.0, 0.1)
_NO_OVERLAP = Overlap((0.0, 0.0))


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Evidence holds everything that the predictions for one series rest on."""

    points: Sequence[Point]
    """These are the measured points of the series, in order of size."""
    observations: Sequence[Observation]
    """These come from `points` and from related series, which differ only in batch or length."""
    facts: SeriesFacts
    devices_per_node: int | None
    """This is None if every device is taken to share one machine."""
    node_size_assumed: bool
    images: float
    """This counts the images in a step of the largest point, in the observations' unit of batch."""
    posterior: Posterior
    spread: Spread
    """This is how much the repeats of all `points` vary."""
    setbacks: Setbacks

    @property
    def last(self) -> Point:
        return self.points[-1]

    def on_nodes_of(self, devices: int | None) -> "Evidence":
        """Return this evidence for machines that hold this many devices, if that is known."""
        return replace(self, devices_per_node=devices, node_size_assumed=False) if devices else self

    def size(self, devices: int) -> Size:
        """Return the nodes and the batch per device that the series would have on `devices`."""
        nodes = math.ceil(devices / (self.devices_per_node or devices))
        sharing = devices if self.last.mode == "strong" else self.last.devices
        return Size(devices, nodes, _largest_share(self.last, self.images, sharing))

    def images_at(self, devices: int) -> float:
        """Return the global batch that the series would have on `devices`."""
        strong = self.last.mode == "strong"
        return self.images if strong else self.images / self.last.devices * devices


def gather_evidence(
    points: Sequence[Point],
    links: Sequence[Link] = (),
    *,
    devices_per_node: int | None = None,
    parameters: int | None = None,
    others: Sequence[Point] = (),
) -> list[Evidence]:
    """Return the evidence for each series that has a measured speed.

    `parameters` is the model's size, for outside tables, which do not state it. `others` count
    only for the memory that they needed.
    """
    measured = [point for point in points if point.images_per_second and point.step_sample]
    setbacks = setbacks_by_series(points, others)
    related = {key: _nearby(group) for key, group in grouped(measured, scaling_key).items()}
    return [
        _evidence(
            series,
            related[scaling_key(series[-1])],
            setbacks[name],
            links,
            devices_per_node,
            parameters,
        )
        for name, series in grouped(measured, lambda point: point.series).items()
    ]


def _nearby(related: Sequence[Point]) -> list[Point]:
    """Keep, of very many related points, one in each doubling of the batch at each size."""
    if len(related) <= _MOST_RELATED:
        return list(related)
    places = grouped(
        related,
        lambda p: (p.devices, p.nodes, p.threads, (p.global_batch_size or 0).bit_length()),
    )
    return [alike[0] for alike in places.values()]


def _evidence(
    series: Sequence[Point],
    related: Sequence[Point],
    setbacks: Setbacks,
    links: Sequence[Link],
    per_node: int | None,
    parameters: int | None,
) -> Evidence:
    last, spread = series[-1], pooled_spread(series)
    threads = {point.threads for point in series}
    shared = any(point.shared_cores for point in series)
    comparable = [p for p in related if p.threads in threads and (shared or not p.shared_cores)]
    strategy_links = [link for link in links if link.devices > 1 and link.is_for(last)]
    intra_node, inter_node = (
        max(
            (link for link in strategy_links if (link.nodes > 1) == crosses),
            key=lambda link: link.devices,
            default=None,
        )
        for crosses in (False, True)
    )
    per_node = per_node or _node_size(series, comparable, inter_node, shared)
    assumed = per_node is None and not shared
    per_node = ASSUMED_DEVICES_PER_NODE if assumed else per_node
    # The series' points come last, so that they replace related points of the same size.
    by_size = {_size(point, per_node): point for point in (*comparable, *series)}
    own = [_size(point, per_node) for point in series]
    observations = [_observation(by_size[size], size, spread) for size in _thin_out(by_size, own)]
    gradient_bytes = _gradient_bytes(last, parameters)
    facts = SeriesFacts(
        on_cpus=last.device_type == "cpu",
        shared_cores=shared,
        measured_jitter=_measured_jitter(comparable),
        gradient_bytes=gradient_bytes,
        traffic=_traffic(last),
        overlap=_overlap(series, gradient_bytes),
        intra_node=intra_node,
        inter_node=inter_node,
    )
    return Evidence(
        points=series,
        observations=observations,
        facts=facts,
        devices_per_node=per_node,
        node_size_assumed=assumed,
        images=_images_per_step(last),
        posterior=Posterior(facts, observations),
        spread=spread,
        setbacks=setbacks,
    )


def _node_size(
    series: Sequence[Point], related: Sequence[Point], inter_node: Link | None, shared: bool
) -> int | None:
    """Return how many devices one node holds, or None if nothing shows it."""
    last = series[-1]
    stating = [point for point in (*related, *series) if point.devices_per_node]
    if stating:
        largest = max(reversed(stating), key=lambda point: point.devices)
        # Its nodes may be partly filled, which a smaller point with fuller ones shows.
        filled = (math.ceil(point.devices / point.nodes) for point in stating)
        fitting = (size for size in filled if math.ceil(largest.devices / size) == largest.nodes)
        return max([largest.devices_per_node or 1, *fitting])
    if inter_node:
        return math.ceil(inter_node.devices / inter_node.nodes)
    if last.environment and last.threads and not shared:
        return max(last.environment.cpu_count // last.threads, last.devices)
    return None


def _images_per_step(point: Point) -> float:
    """Return the images in one step. For a table with no batch sizes the unit is arbitrary."""
    assert point.step_sample
    assert point.images_per_second
    return round(point.step_sample.mean * point.images_per_second.value)


def _largest_share(point: Point, images: float, devices: int) -> float:
    """Return the batch of the device that a step waits for."""
    return math.ceil(images / devices) if point.uneven_batches else images / devices


def _size(point: Point, per_node: int | None) -> Size:
    nodes = point.nodes
    if point.outside and not point.devices_per_node and per_node:
        nodes = math.ceil(point.devices / per_node)
    return Size(point.devices, nodes, _largest_share(point, _images_per_step(point), point.devices))


def _observation(point: Point, size: Size, spread: Spread) -> Observation:
    step, noise = point.step_sample, run_noise(point, spread)
    assert step
    return Observation(size, step.mean, noise / math.sqrt(step.count), noise)


def _measured_jitter(points: Sequence[Point]) -> float:
    """Return the step time's pooled coefficient of variation over the one-device points.

    It is 0 with under two degrees of freedom, since one pair of repeats says too little.
    """
    spread = pooled_spread({p.run_ids or id(p): p for p in points if p.devices == 1}.values())
    return spread.value if spread.freedom > 1 else 0.0


def _thin_out(sizes: Collection[Size], own: Sequence[Size]) -> list[Size]:
    """Keep the series' `own` sizes, and a few of related series that differ most from those.

    Of too many of its own, the smaller of the two closest is dropped again and again.
    """
    kept = sorted(set(own))
    kept = kept[:: -math.ceil(len(kept) / 200)][::-1]
    while len(kept) > MAX_OBSERVATIONS:
        del kept[min(range(1, len(kept) - 1), key=lambda i: size_gap(kept[i], kept[i + 1]))]
    others = sorted(set(sizes) - set(own))
    if not others:
        return kept
    places = np.log(others)
    gaps = np.abs(places[:, None] - np.log(kept)).sum(2).min(1)
    for _ in range(min(len(others), max(ENOUGH_OBSERVATIONS - len(kept), _LEAST_RELATED))):
        kept.append(others[farthest := int(gaps.argmax())])
        gaps = np.minimum(gaps, np.abs(places - places[farthest]).sum(1))
    return sorted(kept)


def _gradient_bytes(point: Point, parameters: int | None) -> float | None:
    # Without a batch size a table has no step time to set the transfer against.
    count = point.trainable_parameters or (parameters if point.global_batch_size else None)
    asked = point.settings.get("compression") == "fp16"
    halved = asked and "compression" in options_obeyed(point.strategy)
    return count and count * _BYTES_PER_PARAMETER / (2 if halved else 1)


def _traffic(point: Point) -> Callable[[int], float]:
    if point.outside:
        return ring_traffic
    return resolve_strategy(point.strategy, clustered=True).topology.traffic


def _overlap(series: Sequence[Point], gradient_bytes: float | None) -> Overlap | None:
    """Return the overlap of tfdist's own step. "Overlap" in docs/reference/trainer.md says why."""
    last = series[-1]
    spec = last.spec
    if spec is None or gradient_bytes is None:
        return None
    at_once = last.loop and not last.loop.can_overlap(spec, last.loop_settings)
    if at_once or spec.num_packs or spec.bytes_per_pack == 0:
        return _NO_OVERLAP
    if "bytes_per_pack" in resolve_strategy(spec.strategy, clustered=True).options:
        pack_bytes = spec.bytes_per_pack or max(gradient_bytes // 4, _MIN_PACK_BYTES)
        packs = max(int(gradient_bytes // pack_bytes), 1)
    else:
        # The gradients are sent singly, and fused as they come.
        packs = 10
    serial = last.device_type == "cpu" and last.inter_op_threads == 1
    return Overlap(_SERIAL_WINDOW if serial and not last.overlap else _BACKWARD_WINDOW, packs)
