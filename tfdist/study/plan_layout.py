"""Choose a point's devices, workers, nodes and batch, and check that its strategy can run so."""

import math
from collections.abc import Sequence

from tfdist.launch.launcher import Target
from tfdist.launch.placement import fill_nodes, spread
from tfdist.spec.cluster import Member
from tfdist.spec.families.topology import StrategyInfo
from tfdist.spec.layout import Layout
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import resolve_strategy


def lay_out(spec: RunSpec, target: Target) -> tuple[StrategyInfo, Layout]:
    """Return the strategy and layout that `spec` asks for. `check_point` says if they can run."""
    device_type = target.machine.device_type(spec.device_type)
    member = target.member
    if member:
        strategy = resolve_strategy(spec.strategy, clustered=member.workers > 1)
        nodes, workers, busiest = member.nodes, member.workers, member.local_workers
        devices = _asked_devices(spec) or workers
        several = not strategy.topology.one_device_per_worker(device_type)
        if device_type == "gpu" and several and not _asked_devices(spec):
            devices *= _gpus_of_each(member, target.machine.gpu_count)
    else:
        slots = target.slots(device_type)
        devices, nodes = fill_nodes(spec, slots)
        strategy = resolve_strategy(spec.strategy, clustered=nodes > 1)
        workers = strategy.topology.count_workers(spec, device_type, devices, nodes)
        fullest = max(spread(spec, strategy.topology, device_type, devices, nodes, slots))
        busiest = math.ceil(fullest * workers / devices)
    global_batch = spec.global_batch_size or (spec.batch_size or 0) * devices
    return strategy, Layout(
        device_type=device_type,
        devices=devices,
        nodes=nodes,
        workers=workers,
        threads=spec.threads or target.default_threads(busiest),
        batch_size=None if global_batch % devices else global_batch // devices,
        global_batch_size=global_batch,
    )


def _gpus_of_each(member: Member, visible: int) -> int:
    """Count each worker's GPUs. Those that it was given for itself are not divided again."""
    return max(1, min(member.gpus, visible) if member.gpus else visible // member.local_workers)


def _asked_devices(spec: RunSpec) -> int | None:
    if spec.devices is None and spec.nodes and spec.devices_per_node:
        return spec.nodes * spec.devices_per_node
    return spec.devices


def busiest_cpu_node(specs: Sequence[RunSpec], target: Target) -> int:
    """Return the most CPU workers that any of these points puts on one node."""
    counts, slots = [1], target.slots("cpu")
    for spec in specs:
        strategy, layout = lay_out(spec, target)
        if layout.device_type == "cpu" and strategy.topology.one_device_per_worker("cpu"):
            counts += spread(spec, strategy.topology, "cpu", layout.devices, layout.nodes, slots)
    return max(counts)
