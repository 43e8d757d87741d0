"""Find this process's place among workers that an external launcher started."""

import math
from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from tfdist.launch.slurm.commands import host_names, per_node
from tfdist.launch.tf_config import TfConfig, parse_tf_config
from tfdist.spec.cluster import RANK_VARIABLES, Member, Origin
from tfdist.spec.families.topology import Topology
from tfdist.util.addresses import join_address, machines
from tfdist.util.errors import InputError

# Ports lie below the ephemeral ones, in blocks that differ between a node's jobs and steps.
_FIRST_PORT, _PORT_BLOCKS, _BLOCK = 15_000, 251, 64
# Slurm numbers its batch, extern and interactive steps down from 2**32.
_SPECIAL_STEPS = 2**32 - 256
_MAX_DIGITS = 20
_HOST_LIST = TypeAdapter(list[str])


def detect_member(
    environ: Mapping[str, str], topology: Topology | None = None, port: int | None = None
) -> Member | None:
    """Return this process's place in a cluster, or None if it is in none.

    Managed services may set both kinds of variables; `topology` then says which to believe.
    """
    ranks_first = topology and {"mpirun", "torchrun"}.intersection(topology.joins)
    readers = [_from_ranks, _from_tf_config] if ranks_first else [_from_tf_config, _from_ranks]
    found = next((member for read in readers if (member := read(environ))), None)
    # These are last, since mpirun may have used srun, and SageMaker may have used any of them.
    return found or _from_srun(environ, port) or _from_sagemaker(environ, port)


def _from_tf_config(environ: Mapping[str, str]) -> Member | None:
    config = parse_tf_config(environ.get("TF_CONFIG", ""))
    return _member("TF_CONFIG", config) if config else None


def _from_sagemaker(environ: Mapping[str, str], port: int | None) -> Member | None:
    """Place one worker on each host of a SageMaker job that was given no distribution."""
    if not (text := environ.get("SM_HOSTS", "").strip()):
        return None
    here = environ.get("SM_CURRENT_HOST", "").strip()
    try:
        hosts = _HOST_LIST.validate_json(text)
    except ValidationError:
        hosts = []
    if len(hosts) == 1:
        return None
    if here not in hosts or len(set(hosts)) < len(hosts):
        raise InputError(
            f"SageMaker's variables make no sense: SM_HOSTS={text}, SM_CURRENT_HOST={here}.",
            'SM_HOSTS should read like ["algo-1", "algo-2"], and SM_CURRENT_HOST be one of them. '
            "To train on this host alone, use --launcher local.",
        )
    first = port or _FIRST_PORT
    places = machines([join_address(host, first) for host in hosts])
    ports = (first + places[:rank].count(place) for rank, place in enumerate(places))
    return _member("SM_HOSTS", TfConfig(tuple(map(join_address, hosts, ports)), hosts.index(here)))


def _member(origin: Origin, config: TfConfig) -> Member:
    hosts = machines(config.addresses)
    this_host, count = hosts[config.rank], len(hosts) - config.servers
    workers, servers = hosts[:count], hosts[count:]
    return Member(
        origin=origin,
        rank=config.rank,
        workers=count,
        local_rank=hosts[: config.rank].count(this_host),
        local_workers=workers.count(this_host),
        nodes=len(set(workers)),
        addresses=config.addresses,
        servers=config.servers,
        local_servers=servers.count(this_host),
        server_nodes=len(set(servers) - set(workers)),
    )


def _from_ranks(environ: Mapping[str, str]) -> Member | None:
    for origin, names in RANK_VARIABLES:
        if not all(name in environ for name in names):
            continue
        if origin == "torchrun" and "TORCHELASTIC_RUN_ID" not in environ:
            continue  # Its names are so plain that other programs set them too.
        values = [environ[name].strip() for name in names]
        numbers = [int(value) if _is_count(value) else -1 for value in values]
        rank, size, local_rank, local_size = numbers
        if not (0 <= rank < size and 0 <= local_rank < local_size <= size):
            given = ", ".join(f"{name}={value}" for name, value in zip(names, values, strict=True))
            raise InputError(
                f"the launcher's variables make no sense: {given}.",
                f"Unset them, or start tfdist with {origin}.",
            )
        return Member(
            origin=origin,
            rank=rank,
            workers=size,
            local_rank=local_rank,
            local_workers=local_size,
            nodes=math.ceil(size / local_size),
        )
    return None


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MAX_DIGITS


def _from_srun(environ: Mapping[str, str], port: int | None) -> Member | None:
    """Read the variables of srun's step, since a job's describe the whole allocation."""
    names = ("JOB_ID", "STEP_ID", "NODEID", "LOCALID", "STEP_NUM_TASKS")
    values = [environ.get(f"SLURM_{name}", "") for name in names]
    # `srun --pty bash` may have many tasks, and a shell in only one.
    if not all(map(_is_count, values)) or "SLURM_PTY_PORT" in environ:
        return None
    job, step, node, local_rank, workers = map(int, values)
    if workers == 1 or step >= _SPECIAL_STEPS:
        return None
    hosts = host_names(environ.get("SLURM_STEP_NODELIST", ""))
    tasks = per_node(environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    if len(hosts) != len(tasks) or node >= len(tasks) or local_rank >= tasks[node]:
        raise InputError(
            f"srun's variables make no sense: task {local_rank} of node {node}, "
            f"with the tasks {tasks} on {', '.join(hosts)}.",
            "Start tfdist with srun itself, or use --launcher local.",
        )
    port = port or _FIRST_PORT + (job * 17 + step) % _PORT_BLOCKS * _BLOCK
    pairs = zip(hosts, tasks, strict=True)
    return Member(
        origin="srun",
        rank=sum(tasks[:node]) + local_rank,  # SLURM_PROCID would depend on --distribution.
        workers=workers,
        local_rank=local_rank,
        local_workers=tasks[node],
        nodes=len(hosts),
        addresses=tuple(f"{host}:{port + i}" for host, count in pairs for i in range(count)),
        gpus=_gpus_per_task(environ),
    )


def _gpus_per_task(environ: Mapping[str, str]) -> int | None:
    """Count the GPUs of --gpus-per-task, which Slurm passes on as 4, a100:4 or a100:2,v100:2."""
    counts = [part.rpartition(":")[2] for part in environ.get("SLURM_GPUS_PER_TASK", "").split(",")]
    return sum(map(int, counts)) if all(map(_is_count, counts)) else None
