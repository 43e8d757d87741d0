"""Whether a strategy can run correctly on a layout, found before any process starts."""

from tfdist.launch.machine import Machine
from tfdist.spec.families.topology import StrategyInfo
from tfdist.spec.layout import Layout
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import families_across_nodes
from tfdist.util.errors import InfeasibleError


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
