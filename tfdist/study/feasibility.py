"""Whether a strategy can run correctly on a layout, found before any process starts."""

from tfdist.launch.machine import Machine
from tfdist.spec.layout import Layout
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import StrategyInfo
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
            f"Use --strategy {strategy.family}, or a machine with NVIDIA GPUs.",
        )
    if strategy.needs_even_devices and layout.devices > 1 and layout.devices % 2:
        raise InfeasibleError(
            f"{strategy.name} silently drops the last replica's gradients "
            f"on {layout.devices} devices.",
            f"Use --devices {layout.devices - 1} or {layout.devices + 1}, or --strategy mirrored.",
        )
    if strategy.family == "mirrored" and layout.nodes > 1:
        raise InfeasibleError(
            f"{strategy.name} works within one node, and {layout.devices} devices "
            f"need {layout.nodes}.",
            "Use fewer --devices, or --strategy multiworker or horovod over several nodes.",
        )
    per_node = spec.workers_per_node if strategy.family == "multiworker" else None
    if per_node and layout.device_type == "cpu" and per_node * layout.nodes < layout.devices:
        raise InfeasibleError(
            "TensorFlow gives a worker without GPUs one replica, so "
            f"{layout.devices} devices need more than {per_node} workers per node.",
            "Leave --workers-per-node out on CPUs.",
        )
    if strategy.family == "horovod":
        _check_horovod(strategy, machine)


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


def _check_horovod(strategy: StrategyInfo, machine: Machine) -> None:
    install = machine.horovod()
    library = {"gloo": "Gloo", "mpi": "MPI", "nccl": "NCCL"}.get(strategy.variant)
    if library and not getattr(install, strategy.variant):
        raise InfeasibleError(
            f"the installed Horovod was built without {library}.",
            f"Run `tfdist setup horovod` on a machine that has {library}, "
            "or use --strategy horovod.",
        )
