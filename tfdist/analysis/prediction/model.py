"""Model the time of one training step as a sum of physical terms.

    step = compute(batch) × waiting for the slowest + the part of the all-reduce that is not hidden

A few points cannot determine these terms, so each has a prior, written as a function of a standard
normal latent variable. The priors are orders of magnitude, and were not fitted to data.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdist.analysis.allreduce import Link
from tfdist.spec.families.topology import ring_traffic

Array = NDArray[Any]
FLOAT = np.float32
"""Single precision is far finer than any measurement, and twice as fast."""


class Size(NamedTuple):
    devices: int
    nodes: int
    batch: float
    """This is the batch per device. Only its ratio to other batches matters."""


@dataclass(frozen=True)
class Overlap:
    """An Overlap says how much of the all-reduce can run during the backward pass."""

    window: tuple[float, float]
    """These bound the share of the compute time that follows the first gradients."""
    packs: int = 4
    """Gradients are sent in this many packs, the last of them after the backward pass."""


@dataclass(frozen=True, kw_only=True)
class SeriesFacts:
    """SeriesFacts holds what is known of a series besides its step times."""

    on_cpus: bool = False
    shared_cores: bool = False
    measured_jitter: float = 0.0
    """This is the coefficient of variation of one device's step time between runs."""
    gradient_bytes: float | None = None
    traffic: Callable[[int], float] = ring_traffic
    """This is the family's `Topology.traffic`. An outside table is taken to be of a ring."""
    overlap: Overlap | None = None
    intra_node: Link | None = None
    """This is the all-reduce benchmark within one node, and `inter_node` that across nodes."""
    inter_node: Link | None = None


class Latents(NamedTuple):
    """Each latent variable holds a standard normal value for each sample."""

    fixed_share: Array
    jitter: Array
    intra_bandwidth: Array
    intra_latency: Array
    inter_bandwidth: Array
    inter_latency: Array
    latency_growth: Array
    congestion: Array
    host_limit: Array
    window: Array
    messages: Array
    wire_efficiency: Array
    residual_scale: Array


class StepTimes(NamedTuple):
    """Each array holds seconds, with a row for each size and a column for each sample."""

    seconds: Array
    compute: Array
    communication: Array
    """This is the part of the all-reduce that overlap does not hide."""


def latents_of(normals: Array) -> Latents:
    return Latents(*normals)


def step_times(
    z: Latents,
    facts: SeriesFacts,
    anchor: tuple[Size, float],
    sizes: Sequence[Size],
    link_bytes_per_second: float | None = None,
) -> StepTimes:
    """Return the modelled step times at `sizes`.

    `anchor` is a measured size with its seconds, which sets the scale of the compute time.
    """
    size, seconds = anchor
    unit = np.full_like(z.jitter, seconds)
    for _ in range(3 if size.devices > 1 else 0):
        unit = unit * seconds / _step_times_at(z, facts, unit, size.batch, [size], None).seconds[0]
    return _step_times_at(z, facts, unit, size.batch, sizes, link_bytes_per_second)


def _step_times_at(
    z: Latents,
    facts: SeriesFacts,
    unit: Array,
    batch: float,
    sizes: Sequence[Size],
    assumed_link: float | None,
) -> StepTimes:
    """Return the step times, given that one device computes for `unit` seconds at `batch`."""
    devices, nodes, batches = np.array(sizes, FLOAT).T[..., None]
    per_node, relative_batch = np.ceil(devices / nodes), batches / batch
    # Kernel launches and the update cost the same at any batch: about a tenth of a usual step.
    fixed = 1 / (1 + np.exp(2.2 - 1.2 * z.fixed_share))
    compute = unit * (fixed + (1 - fixed) * relative_batch)
    # The slowest of n devices is about sqrt(2 ln n) standard deviations late.
    default_jitter = 0.03 if facts.on_cpus else 0.01
    # A device that is noisy alone is noisy in a group. Measuring it halves the prior's width.
    noisy = facts.measured_jitter > default_jitter
    jitter = _log_normal(max(facts.measured_jitter, default_jitter), 0.5 if noisy else 1, z.jitter)
    busy = compute * (1 + jitter * np.sqrt(2 * np.log(devices)))
    transfer = _all_reduce_seconds(z, facts, unit, devices, nodes, assumed_link)
    exposed = transfer - _overlapped_seconds(z, facts.overlap, transfer, compute)
    # A host feeds only so many devices. Most are built with room to spare, unlike shared cores.
    capacity, sigma = (2, 0.7) if facts.shared_cores else (32, 1.0)
    host = unit * relative_batch * (per_node - 1) / _log_normal(capacity, sigma, z.host_limit)
    seconds = busy + exposed
    if facts.shared_cores:
        return StepTimes(seconds + host, compute, exposed)
    return StepTimes(
        seconds * np.sqrt(np.sqrt(1 + np.square((host / seconds) ** 2))), compute, exposed
    )


def _all_reduce_seconds(
    z: Latents,
    facts: SeriesFacts,
    unit: Array,
    devices: Array,
    nodes: Array,
    assumed_link: float | None,
) -> Array:
    """Return the time of an all-reduce.

    The family's traffic crosses the slowest link, and each hop adds latency.
    """
    payload = facts.gradient_bytes
    hops = np.ceil(devices / nodes) - 1
    wait = unit * _log_normal(0.002, 1.5, z.intra_latency) * hops
    # These are the seconds to send the payload once within a node. The prior spans PCIe to NVLink,
    # or memory copies.
    if payload:
        prior = payload / _log_normal(1e9 if facts.on_cpus else 2e10, 1.2, z.intra_bandwidth)
    else:
        prior = unit * _log_normal(0.03, 1.3, z.intra_bandwidth)
    slowest = prior
    if payload and (link := facts.intra_node):
        slowest = payload / _log_normal(link.bus_bytes_per_second, 0.1, z.intra_bandwidth)
        wait = _messages(z) * link.latency_seconds * hops / (link.devices - 1)
    if nodes.max() > 1:
        inter, inter_wait = _between_nodes(z, facts, unit, prior, devices, nodes, assumed_link)
        # A measurement across nodes already includes the links within them.
        if assumed_link or not facts.inter_node:
            inter = np.maximum(inter, slowest * (hops > 0))
        slowest, wait = np.where(nodes > 1, inter, slowest), wait + (nodes > 1) * inter_wait
    traffic = np.array([[facts.traffic(int(count))] for count in devices[:, 0]], FLOAT)
    seconds: Array = traffic * slowest + wait
    return seconds


def _between_nodes(
    z: Latents,
    facts: SeriesFacts,
    unit: Array,
    within: Array,
    devices: Array,
    nodes: Array,
    assumed_link: float | None,
) -> tuple[Array, Array]:
    """Return the seconds to send the payload once between nodes, and the latency of all hops."""
    payload, base_nodes = facts.gradient_bytes, 2
    # Latency grows with the hops in a ring, and far more slowly in a tree.
    growth = 0.4 + 0.6 * _uniform(z.latency_growth)
    wait = unit * _log_normal(0.01, 1.5, z.inter_latency) * _power(nodes - 1, growth)
    # The prior spans 10 to 100 Gbit/s.
    if payload:
        once = payload / _log_normal(1e9 if facts.on_cpus else 2.5e9, 1.3, z.inter_bandwidth)
    else:
        once = within * _log_normal(3, 1.1, z.inter_bandwidth)
    if payload and (link := facts.inter_node):
        once = payload / _log_normal(link.bus_bytes_per_second, 0.1, z.inter_bandwidth)
        hop_factor = _power((devices - 1) / (link.devices - 1), growth)
        wait, base_nodes = _messages(z) * link.latency_seconds * hop_factor, link.nodes
    if payload and assumed_link:  # Protocols and copies take their share of a link's rated speed.
        once = payload / (assumed_link * (0.55 + 0.4 * _uniform(z.wire_efficiency)))
    # More nodes share more switches.
    congestion = _power(np.maximum(nodes / base_nodes, 1), _log_normal(0.05, 0.9, z.congestion))
    return once * congestion, wait


def _messages(z: Latents) -> Array:
    return _log_normal(2, 0.5, z.messages)


def _overlapped_seconds(
    z: Latents, overlap: Overlap | None, transfer: Array, compute: Array
) -> Array:
    """Return the part of `transfer` that runs during the backward pass."""
    # An unknown trainer may overlap anything from none to all of the backward pass.
    if overlap is None:
        window, packs = np.maximum(_uniform(z.window) - 1 / 3, 0), 4
    else:
        (least, most), packs = overlap.window, overlap.packs
        window = least + (most - least) * _uniform(z.window)
    hidden: Array = np.minimum(transfer * (1 - 1 / packs), window * compute)
    return hidden


def _log_normal(median: float, sigma: float, z: Array) -> Array:
    """Map `z` to a log-normal value: 68% lie within a factor of exp(`sigma`) of `median`."""
    return median * np.exp(sigma * z)


def _power(bases: Array, exponents: Array) -> Array:
    """Raise a column of bases to each sample's exponent. Bases of 0 and 1 need no work."""
    powers = np.repeat(bases, len(exponents), axis=1)
    for row, (base,) in enumerate(bases.tolist()):
        if base not in (0, 1):
            powers[row] = np.exp(math.log(base) * exponents)
    return powers


def _uniform(z: Array) -> Array:
    """Map `z` evenly onto 0 to 1. This logistic curve is within 0.01 of the normal law's."""
    share: Array = 1 / (1 + np.exp(-1.702 * z))
    return share
