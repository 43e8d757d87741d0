"""Choose a point's devices, workers, nodes and batch, and check that its strategy can run so."""

import math
from collections.abc import Sequence

from tfdist.launch.launcher import Target
from tfdist.launch.machine import Machine
from tfdist.launch.placement import fill_nodes, most_processes, spread
from tfdist.spec.cluster import Member
from tfdist.spec.families.topology import StrategyInfo
from tfdist.spec.layout import Layout
from tfdist.spec.loops.loop_registry import choose_loop
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import families_across_nodes, resolve_strategy
from tfdist.util.errors import InfeasibleError


def lay_out(spec: RunSpec, target: Target) -> tuple[StrategyInfo, Layout]:
    """Return the strategy and layout that `spec` asks for. `check_point` says if they can run."""
    device_type = target.machine.device_type(spec.device_type, spec.framework)
    member = target.member
    shares: list[int] = []
    if member:
        strategy = resolve_strategy(spec.strategy, clustered=member.processes > 1)
        nodes, workers, busiest = member.nodes, member.workers, member.local_processes
        servers, server_nodes = member.servers, member.server_nodes
        devices = _asked_devices(spec) or workers
        several = not strategy.topology.one_device_per_worker(device_type)
        if device_type == "gpu" and several and not _asked_devices(spec):
            devices *= _gpus_of_each(member, target.machine.gpu_count)
    else:
        slots = target.slots(device_type)
        devices, nodes = fill_nodes(spec, slots)
        strategy = resolve_strategy(spec.strategy, clustered=nodes > 1)
        workers = strategy.topology.count_workers(spec, device_type, devices, nodes)
        servers = strategy.topology.count_servers(spec)
        server_nodes = servers * spec.separate_servers
        shares = spread(spec, strategy.topology, device_type, devices, nodes, slots)
        counts = [math.ceil(share * workers / devices) for share in shares]
        busiest = most_processes(counts, servers, server_nodes)
    global_batch = spec.global_batch_size or (spec.batch_size or 0) * devices
    fits = not global_batch % devices or (
        choose_loop(spec, strategy).uneven_batches and global_batch > devices
    )
    return strategy, Layout(
        device_type=device_type,
        devices=devices,
        nodes=nodes,
        workers=workers,
        threads=spec.threads or target.default_threads(busiest),
        batch_size=math.ceil(global_batch / devices) if fits else None,
        global_batch_size=global_batch,
        servers=servers,
        server_nodes=server_nodes,
        fullest_node=max(shares, default=None),
        emptiest_node=min(shares, default=None),
    )


def _gpus_of_each(member: Member, visible: int) -> int:
    """Count each worker's GPUs. Those that it was given for itself are not divided again."""
    return max(1, min(member.gpus, visible) if member.gpus else visible // member.local_workers)


def _asked_devices(spec: RunSpec) -> int | None:
    if spec.devices is None and spec.nodes and spec.devices_per_node:
        return spec.nodes * spec.devices_per_node
    return spec.devices


def busiest_cpu_node(specs: Sequence[RunSpec], target: Target) -> int:
    """Return the most processes that any of these points puts on one node of CPU workers."""
    counts, slots = [1], target.slots("cpu")
    for spec in specs:
        strategy, layout = lay_out(spec, target)
        if layout.device_type == "cpu" and strategy.topology.one_device_per_worker("cpu"):
            workers = spread(spec, strategy.topology, "cpu", layout.devices, layout.nodes, slots)
            counts.append(most_processes(workers, layout.servers, layout.server_nodes))
    return max(counts)


def check_point(spec: RunSpec, strategy: StrategyInfo, layout: Layout, machine: Machine) -> None:
    """Raise InfeasibleError unless this point can run on nodes like `machine`."""
    _check_counts(spec, layout)
    _check_batch(layout)
    if layout.device_type == "gpu" and not machine.gpu_count:
        raise InfeasibleError(
            "GPUs were asked for, and this machine has none.",
            "Use --device-type cpu, or a machine with NVIDIA GPUs.",
        )
    if strategy.needs_nccl and layout.device_type != "gpu":
        raise InfeasibleError(
            f"{strategy.name} needs GPUs: NCCL does not run on CPUs.",
            f"Use --strategy {strategy.topology.name}, or a machine with NVIDIA GPUs.",
        )
    if strategy.needs_even_devices and layout.devices > 1 and layout.devices % 2:
        raise InfeasibleError(
            f"{strategy.name} silently drops the last replica's gradients "
            f"on {layout.devices} devices.",
            f"Use --devices {layout.devices - 1} or {layout.devices + 1}, or --strategy mirrored.",
        )
    if layout.nodes > 1 and not strategy.topology.spans_nodes:
        raise InfeasibleError(
            f"{strategy.name} works within one node, and {layout.devices} devices "
            f"need {layout.nodes}.",
            f"Use fewer --devices, or --strategy {families_across_nodes()} over several nodes.",
        )
    strategy.topology.check(spec, strategy, layout, machine.build_for(strategy.topology))


def _check_counts(spec: RunSpec, layout: Layout) -> None:
    devices, nodes, per_node = layout.devices, layout.nodes, spec.devices_per_node
    if devices < nodes or (per_node and not per_node * (nodes - 1) < devices <= per_node * nodes):
        each = f" of {per_node}" if per_node else ""
        raise InfeasibleError(
            f"{devices} devices do not fill {nodes} nodes{each}.",
            "Give either --devices, or --nodes with --devices-per-node.",
        )
    if devices % layout.workers:
        raise InfeasibleError(
            f"{devices} devices do not divide across {layout.workers} workers, "
            "and every worker must have the same number.",
            f"Use a multiple of {layout.workers} for --devices.",
        )


def _check_batch(layout: Layout) -> None:
    if layout.batch_size:
        return
    batch, devices = layout.global_batch_size, layout.devices
    below = batch // devices * devices
    batches = [size for size in (below, below + devices) if size]
    fewer = next(count for count in range(devices, 0, -1) if batch % count == 0)
    more = next((count for count in range(devices, 2 * devices + 1) if batch % count == 0), None)
    raise InfeasibleError(
        f"a global batch of {batch} does not divide across {devices} devices.",
        f"Use --global-batch-size {' or '.join(map(str, batches))}, "
        f"or --devices {fewer}{f' or {more}' if more else ''}.",
    )
