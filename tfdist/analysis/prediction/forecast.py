"""Predict the speed of each series at other sizes, or say why it cannot be predicted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfdist.analysis.allreduce import Link
from tfdist.analysis.point import Point
from tfdist.analysis.prediction.evidence import Evidence, gather_evidence
from tfdist.analysis.prediction.model import Size
from tfdist.analysis.prediction.run_noise import one_more_run
from tfdist.analysis.prices.hardware import room_for
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.statistics import Estimate
from tfdist.spec.strategies import AUTO, families_across_nodes, resolve_strategy
from tfdist.util.errors import InputError
from tfdist.util.tracking import Track, untracked
from tfdist.util.wording import counted

MAX_DEVICES = 100_000
MAX_SERIES = 500
FAR = 8
"""Beyond this multiple of the largest measured size, a prediction is called a rough guide."""
BYTES_PER_GIGABIT = 1e9 / 8
TIME_TO_THROUGHPUT = (
    "Times in a known unit give one: with --dataset-size if they are of epochs, or with "
    "--columns batch_size=N if of steps."
)

_NOTES_KEPT = ("noisy", "fallback", "threads", "substituted", "input")


@dataclass(frozen=True, kw_only=True)
class Prediction:
    basis: Point
    """This is the point that was measured at this size, or else the series' largest."""
    devices: int
    nodes: int
    devices_per_node: int | None
    global_batch_size: int | None
    link_gbps: float | None
    """This is the speed assumed between nodes, or None for the network as it is."""
    measured: bool
    """If this size was run, the value is its measurement and the interval is for one more run."""
    images_per_second: Estimate
    """This is the predicted throughput, with its 80% predictive interval."""
    baseline_devices: int
    efficiency: Estimate
    compute_share: float
    communication_share: float
    crosses_unmeasured_boundary: bool
    notes: tuple[str, ...]

    @property
    def series(self) -> str:
        return self.basis.series

    @property
    def step_seconds(self) -> Estimate | None:
        batch = self.global_batch_size
        return self.images_per_second.into(batch) if batch else None

    def as_point(self) -> Point:
        """Return `basis` with the predicted size, batch and speed, and what `auto` would run."""
        basis = self.basis
        ran = basis.effective_strategy
        if basis.strategy == AUTO and not self.measured:
            ran = resolve_strategy(AUTO, clustered=self.nodes > 1).name
        return basis.but(
            effective_strategy=ran,
            devices=self.devices,
            nodes=self.nodes,
            workers=basis.workers and basis.workers * self.devices // basis.devices,
            devices_per_node=self.devices_per_node,
            unevenly_placed=basis.unevenly_placed and self.measured,
            global_batch_size=self.global_batch_size,
            images_per_second=self.images_per_second,
        )


@dataclass(frozen=True)
class Refusal:
    """A Refusal says why a series is not predicted at these device counts, and what to do."""

    series: str
    devices: tuple[int, ...]
    cause: str
    fix: str


@dataclass(frozen=True)
class Outlook:
    predictions: list[Prediction]
    refusals: list[Refusal]
    evidence: list[Evidence]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for one in self.predictions for note in one.notes))


def predict(
    points: Sequence[Point],
    devices: Sequence[int],
    *,
    links: Sequence[Link] = (),
    link_gbps: Sequence[float] = (),
    devices_per_node: int | None = None,
    parameters: int | None = None,
    pricing: Pricing | None = None,
    others: Sequence[Point] = (),
    track: Track = untracked,
) -> Outlook:
    """Predict every series of `points`, such as `summarise(...).points`, at each of `devices`.

    `links` are used by the series of their strategy, so pass only those of the same machines.
    Each of `link_gbps` adds a prediction with that speed between nodes.
    Devices are packed as `devices_per_node` says, or else as the machine of `pricing` holds them.
    """
    check_request(devices, links, link_gbps)
    all_evidence = gather_evidence(
        points, links, devices_per_node=devices_per_node, parameters=parameters, others=others
    )
    check_series_count(len(all_evidence))
    predictions: list[Prediction] = []
    refused: dict[tuple[str, str, str], set[int]] = {}
    if pricing and not devices_per_node:
        all_evidence = [one.on_nodes_of(room_for(one.last, pricing)) for one in all_evidence]
    for evidence in track(all_evidence):
        for count in sorted(set(devices)):
            name, nodes = evidence.last.series, evidence.size(count).nodes
            for speed in (None, *sorted(set(link_gbps) if nodes > 1 else ())):
                if why := refusal_reason(evidence, count, speed):
                    refused.setdefault((name, *why), set()).add(count)
                else:
                    predictions.append(predict_size(evidence, count, speed))
    known = {evidence.last.series for evidence in all_evidence}
    for name, point in {p.series: p for p in points if p.series not in known}.items():
        why = "none of its runs measured a speed.", "See why with tfdist report, and run it again."
        if point.outside:
            why = "its table gives no throughput.", TIME_TO_THROUGHPUT
        refused[name, *why] = set(devices)
    refusals = [Refusal(name, tuple(sorted(at)), *why) for (name, *why), at in refused.items()]
    return Outlook(predictions, refusals, all_evidence)


def check_series_count(count: int) -> None:
    if count > MAX_SERIES:
        raise InputError(
            f"there are {count:,} series, and at most {MAX_SERIES} are predicted at once.",
            "Choose some with --series TEXT.",
        )


def check_request(
    devices: Sequence[int], links: Sequence[Link], link_gbps: Sequence[float]
) -> None:
    for count in devices:
        if not 1 <= count <= MAX_DEVICES:
            raise InputError(f"--devices cannot be {count}.", f"Give 1 to {MAX_DEVICES:,}.")
    for speed in link_gbps:
        if not 1e-3 <= speed <= 1e5:
            raise InputError(
                f"--link-gbps cannot be {speed:g}.", "Give gigabits per second, such as 25 or 0.2."
            )
    for link in links:
        if not (0 < link.bus_bytes_per_second < math.inf and 0 <= link.latency_seconds < math.inf):
            raise InputError(
                f"the all-reduce measurement of {link.strategy} has no usable speed.",
                "Measure it again with tfdist allreduce.",
            )


def refusal_reason(
    evidence: Evidence, devices: int, link_gbps: float | None
) -> tuple[str, str] | None:
    """Return the cause and the fix if the evidence cannot support a prediction of this size."""
    last, facts, size = evidence.last, evidence.facts, evidence.size(devices)
    if setback := evidence.setbacks.reason(devices, size.nodes, evidence.images_at(devices)):
        return setback
    if last.spec and last.spec.asynchronous:
        return (
            f"{last.strategy} is asynchronous, and the model of scaling is that of an all-reduce.",
            "Measure the sizes that matter with tfdist scale.",
        )
    if link_gbps and not facts.gradient_bytes:
        return (
            "another link speed needs the size of the gradients and the time of a step.",
            "Give --parameters N, and a batch_size column in the table.",
        )
    if not link_gbps and measured_point(evidence, size):
        return None
    batch = last.global_batch_size
    any_share = last.outside or last.uneven_batches
    if last.mode == "strong" and batch and (devices > batch if any_share else batch % devices):
        return (
            f"a global batch of {batch:,} does not divide across that many devices.",
            "Ask for a count that divides it, or measure weak scaling with --batch-size.",
        )
    strategy = None if last.outside else resolve_strategy(last.strategy, clustered=size.nodes > 1)
    if strategy and strategy.needs_even_devices and devices > 1 and devices % 2:
        return f"{last.strategy} needs an even number of devices.", "Ask for an even count."
    if strategy and not strategy.topology.spans_nodes and size.nodes > 1:
        return (
            f"{last.strategy} works within one node, which holds {evidence.devices_per_node}.",
            f"Measure --strategy {families_across_nodes()}, or give a larger --devices-per-node.",
        )
    sizes = [one.size for one in evidence.observations]
    link = facts.gradient_bytes and (facts.inter_node if size.nodes > 1 else facts.intra_node)
    if len({one.devices for one in sizes}) < 2 and not (link or link_gbps):
        more = f"{last.devices},{2 * last.devices},{4 * last.devices}"
        where = "across nodes" if size.nodes > 1 else "within a node"
        return (
            f"it was measured only on {counted(last.devices, 'device')}: too few points.",
            f"Add rows for at least two device counts, such as {more}. Or give nccl-tests' output "
            "for the link, with --parameters N and a batch size."
            if last.outside
            else f"Run tfdist scale with the same options and --devices {more}, "
            f"or measure the link {where} with tfdist allreduce.",
        )
    if all(one.batch == sizes[0].batch != size.batch for one in sizes):
        half = max(round(sizes[0].batch / 2), 1)
        return (
            "strong scaling shrinks each device's batch, and only one batch size was measured.",
            f"Run tfdist train with the same options and --devices 1 --batch-size {half}.",
        )
    return None


def predict_size(evidence: Evidence, devices: int, link_gbps: float | None = None) -> Prediction:
    """Predict one size, for which `refusal_reason` must have returned None."""
    size, first = evidence.size(devices), evidence.points[0]
    forecast = evidence.posterior.forecast(size, link_gbps and link_gbps * BYTES_PER_GIGABIT)
    images = evidence.images_at(devices)
    speed = forecast.step_seconds.into(images)
    same = None if link_gbps else measured_point(evidence, size)
    if same:
        speed = one_more_run(same, evidence.spread)
    crossed = evidence.facts.inter_node or any(one.size.nodes > 1 for one in evidence.observations)
    unmeasured_boundary = size.nodes > 1 and not crossed
    assert first.images_per_second
    return Prediction(
        basis=same or evidence.last,
        devices=devices,
        nodes=size.nodes,
        devices_per_node=evidence.devices_per_node,
        global_batch_size=(
            same.global_batch_size if same else evidence.last.global_batch_size and round(images)
        ),
        link_gbps=link_gbps,
        measured=same is not None,
        images_per_second=speed,
        baseline_devices=first.devices,
        efficiency=speed.times(first.devices / devices / first.images_per_second.value),
        compute_share=forecast.compute_share,
        communication_share=forecast.communication_share,
        crosses_unmeasured_boundary=unmeasured_boundary,
        notes=tuple(dict.fromkeys(_notes(evidence, size, unmeasured_boundary, same is not None))),
    )


def measured_point(evidence: Evidence, size: Size) -> Point | None:
    for point in evidence.points:
        unplaced = point.outside and not point.devices_per_node
        if point.devices == size.devices and (unplaced or point.nodes == size.nodes):
            return point
    return None


def _notes(
    evidence: Evidence, size: Size, unmeasured_boundary: bool, measured: bool
) -> Iterator[str]:
    facts = evidence.facts
    if facts.shared_cores:
        yield (
            "The devices shared cores, so this shows overhead on those cores, and not the "
            "speed-up of more hardware."
        )
    yield from (n.text for point in evidence.points for n in point.notes if n.kind in _NOTES_KEPT)
    if evidence.node_size_assumed and size.nodes > 1:
        yield f"A node is assumed to hold {evidence.devices_per_node} devices: --devices-per-node."
    if measured:
        return
    if unmeasured_boundary:
        yield (
            "Nothing measured crosses a node boundary, so the interval is wider, and a slow "
            "network could fall below it. Run on two nodes, or tfdist allreduce across them."
        )
    if facts.gradient_bytes and (link := facts.inter_node if size.nodes > 1 else facts.intra_node):
        yield (
            f"It uses the all-reduce measured on {counted(link.devices, 'device')} and "
            f"{counted(link.nodes, 'node')}: {link.bus_bytes_per_second / 1e6:,.1f} MB/s."
        )
    elif facts.inter_node if size.nodes > 1 else facts.intra_node:
        yield "The all-reduce measurement is not used: that takes --parameters and a batch size."
    sizes = [one.size for one in evidence.observations]
    if len({one.devices for one in sizes}) == 2:
        yield "It rests on only two device counts. A third would show how the loss grows."
    if size.devices > FAR * max(one.devices for one in sizes):
        yield f"This is over {FAR} times the largest size measured: take it as a rough guide."
    if size.batch < min(one.batch for one in sizes) / 2:
        yield (
            "Each device's batch is under half the smallest measured. "
            "One device at that batch would narrow the interval."
        )
    if size.batch > max(one.batch for one in sizes):
        yield "Each device's batch is larger than any measured, and may not fit in memory."
