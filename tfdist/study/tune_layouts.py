"""List the ways to divide one machine into processes and threads that the tuner compares."""

from collections.abc import Mapping
from typing import Any

from tfdist.launch.launcher import Launcher
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import AUTO, STRATEGIES, TUNED_BY_DEFAULT
from tfdist.util.cores import Cores

# Layouts are compared on one batch for the whole machine, large enough to keep every core busy.
BATCH_PER_CORE = 32
MIN_MACHINE_BATCH = 128


def process_counts(cores: Cores) -> list[int]:
    """Return the process counts that use all cores, or all but one, and straddle no NUMA node."""
    total = len(cores.physical)
    sizes = [size for size in range(1, total + 1) if total % size == 0]
    if len(sizes) == 2 and total > 3:  # The number of cores is prime.
        sizes += [size for size in range(2, total - 1) if (total - 1) % size == 0]
    nodes = [len(node) for node in cores.numa_nodes]
    return sorted(
        total // size
        for size in sizes
        if size == total
        or sum(node // size for node in nodes) == total // size
        or all(size % node == 0 for node in nodes)
    )


def layouts(asked: RunSpec, given: Mapping[str, Any], launcher: Launcher) -> list[RunSpec]:
    """Return the specs to compare. An option in `given` is held at the user's value."""
    machine = launcher.machine
    device_type = machine.device_type(asked.device_type, asked.framework)
    on_gpu = device_type == "gpu"
    strategy = TUNED_BY_DEFAULT[device_type] if asked.strategy == AUTO else asked.strategy
    topology = STRATEGIES[strategy].topology
    divides_gpus = on_gpu and "workers_per_node" in STRATEGIES[strategy].options

    servers = topology.count_servers(asked) * (not asked.separate_servers)

    placements: list[tuple[int, int]]  # Each is a number of devices and one of processes.
    if on_gpu:
        gpus = asked.devices or max(1, machine.gpu_count)
        splits = [asked.workers_per_node] if asked.workers_per_node else range(1, gpus + 1)
        counts = splits if divides_gpus else [topology.count_workers(asked, "gpu", gpus, 1)]
        placements = [(gpus, count) for count in counts if gpus % count == 0] or [(gpus, gpus)]
    elif not topology.one_device_per_worker("cpu"):
        placements = [(asked.devices or 1, 1)]
    else:
        filling = [max(1, count - servers) for count in process_counts(machine.cores)]
        counts = [asked.devices] if asked.devices else filling
        placements = [(count, count) for count in counts]

    machine_batch = asked.global_batch_size or max(
        MIN_MACHINE_BATCH, BATCH_PER_CORE * len(machine.cores.physical)
    )
    held_batch = asked.batch_size if "batch_size" in given or on_gpu else None
    specs = []
    for devices, processes in placements:
        threads = asked.threads or launcher.default_threads(processes + servers)
        replicas = devices // processes
        at_once = {replicas, replicas + 1, max(replicas, min(threads, 4 * replicas))}
        for inter_op in [asked.inter_op_threads] if asked.inter_op_threads else sorted(at_once):
            changes = {
                "strategy": strategy,
                "devices": devices,
                "devices_per_node": devices if launcher.slots("cpu") and not on_gpu else None,
                "threads": threads,
                "inter_op_threads": inter_op,
                "batch_size": held_batch or max(1, machine_batch // devices),
                "global_batch_size": None,
            }
            if divides_gpus:
                changes["workers_per_node"] = processes
            spec = asked.changed(**changes)
            specs.append(spec.without(spec.idle_options() & changes.keys()))
    return list(dict.fromkeys(specs))
