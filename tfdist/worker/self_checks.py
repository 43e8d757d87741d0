"""Check that a run is what was asked for, and describe what it really is."""

import socket
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdist.results.record import Effective
from tfdist.spec.job import Job
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.spec.run_spec import OPTIONS, flag
from tfdist.spec.version import __version__
from tfdist.util.cores import allowed_cpus, physical_core
from tfdist.util.digests import digest
from tfdist.util.gpus import Gpu
from tfdist.util.stand_in import driver_is_stand_in
from tfdist.worker.events import RunFailedError
from tfdist.worker.peers import Peers

# Replicas apply the same sums, so they differ only if unlike CPUs round the update otherwise.
AGREEMENT_TOLERANCE = 1e-5
LOWER_THE_RATE = "Use a lower --learning-rate, or a longer --lr-warmup."
NO_BF16 = (
    "GPUs before the A100 have no bf16 arithmetic, so this was computed in fp32. "
    "Use --precision fp16 for their tensor cores."
)

WeightCopies = tuple[str, Sequence[NDArray[Any]]]
"""This is a weight's name, with its value on each of this worker's replicas."""


def _hash(value: Any) -> int:
    """Return a hash that a float64 holds exactly, so that it can be gathered."""
    return int(digest(value, 12), 16)


def check_same_job(peers: Peers, job: Job) -> None:
    """Fail unless every worker was told the same.

    Workers that were started by hand with different batches train happily together, and keep the
    same weights, while the chief counts images that were never processed.
    """
    per_machine = ("threads", "inter_op_threads")
    # These add steps that all must take, or set the heartbeat that all must keep.
    in_concert = ("diagnose", "timeline", "profile", "hang_timeout")
    packages = LOOPS[job.loop].packages
    facts = {
        flag(name): getattr(job.spec, name)
        for name, option in OPTIONS.items()
        if (option.role == "setting" and name not in per_machine) or name in in_concert
    } | {
        "the number of devices": job.layout.devices,
        "the kind of device": job.layout.device_type,
        "the data": job.data.data_digest,
        "the code of the model or the loss": job.data.code_digest,
        f"the version of {' or '.join(packages.values())}": list(map(version, packages)),
    }
    # The version goes alone and first, since another release may have other facts to send.
    for batch in ({"the version of tfdist": __version__}, facts):
        table = peers.gather([_hash(value) for value in batch.values()])
        differs = table != table[0]
        if differs.any():
            rank = int(differs.any(axis=1).argmax())
            names = ", ".join(name for name, odd in zip(batch, differs[rank], strict=True) if odd)
            raise RunFailedError(
                "workers_differ",
                f"workers 0 and {rank} differ in {names}.",
                "Start the same command on every node, with the same versions and data.",
            )


def check_gpus(peers: Peers, gpus: Sequence[Gpu]) -> None:
    """Fail if replicas share a GPU or have unlike ones. Either would pass for poor scaling."""
    found = len(np.unique(peers.gather([_hash(gpu.uuid) for gpu in gpus])))
    if found < peers.replicas:
        raise RunFailedError(
            "replica_count",
            f"{peers.replicas} replicas share {found} GPUs.",
            "Show each worker its own GPU with CUDA_VISIBLE_DEVICES, or show all of them to all.",
        )
    if len(np.unique(peers.gather([_hash(gpu.name) for gpu in gpus]))) > 1:
        raise RunFailedError(
            "workers_differ",
            "the replicas are on GPUs of different models, so the slowest would set the pace.",
            "Choose GPUs of one model with CUDA_VISIBLE_DEVICES, or use nodes of one kind.",
        )


def can_compute(gpus: Sequence[Gpu]) -> bool:
    """Say whether the checks of arithmetic apply, as they do unless the GPUs are stand-ins.

    The name, which marks the record, and the driver, which does the work, must both say so.
    """
    return not (gpus and all(gpu.is_stand_in for gpu in gpus) and driver_is_stand_in())


def check_replica_count(peers: Peers, expected: int) -> None:
    """Fail unless exactly `expected` replicas take part in the all-reduce."""
    found = peers.count_replicas() if peers.replicas == expected else peers.replicas
    if (found if peers.computes else peers.replicas) != expected:
        raise RunFailedError(
            "replica_count",
            f"{expected} replicas were asked for, and {found} took part in the all-reduce.",
            "Give every worker the same number of devices.",
        )


def check_agreement(peers: Peers, weights: Iterable[WeightCopies]) -> None:
    """Fail unless every replica ended with the same finite `weights`."""
    if not peers.computes:
        return
    names, signatures = zip(
        *((name, list(map(_signature, copies))) for name, copies in weights), strict=True
    )
    by_replica = np.swapaxes(signatures, 0, 1)
    table = peers.gather(by_replica.ravel()).reshape(peers.replicas, len(names), -1)
    if not np.isfinite(table).all():
        raise RunFailedError(
            "diverged", "the last update left weights that are not finite.", LOWER_THE_RATE
        )
    gaps = np.abs(table - table[0]).max(axis=2)
    replicas, variables = np.nonzero(gaps > AGREEMENT_TOLERANCE * table[0, :, 0])
    if len(replicas):
        raise RunFailedError(
            "replicas_disagree",
            f"replicas 0 and {replicas[0]} ended with different {names[variables[0]]}, "
            "so the gradients were not summed correctly.",
            "Try another --strategy, and check the devices and their links.",
        )


def _signature(array: NDArray[Any]) -> tuple[float, float, float]:
    """Summarise an array. The norm comes first, since the sums are compared on its scale."""
    flat = array.ravel().astype(np.float64)
    return float(np.sqrt(np.square(flat).sum())), flat[::2].sum(), flat[1::2].sum()


def describe_run(job: Job, peers: Peers, **found: Any) -> Effective:
    """Add what is the same in every loop to the fields that a loop has `found`."""
    worker_cpus, common_core = _gather_cpus(peers)
    on_cpus = job.layout.device_type == "cpu"
    revision = LOOPS[job.loop].step_revision(
        job.layout.device_type, found["precision"], job.tuning.settings
    )
    return Effective.model_validate(
        {
            "loop": job.loop,
            "strategy": job.strategy,
            "replicas": peers.replicas,
            "shared_cores": on_cpus and (peers.local_replicas > 1 or common_core),
            "worker_cpus": worker_cpus,
            "step_revision": revision,
            "reproducible": not job.topology.asynchronous or peers.workers == 1,
            "arithmetic_checked": peers.computes,
            **job.tuning.settings,
            **found,
        }
    )


def _gather_cpus(peers: Peers) -> tuple[list[list[int]], bool]:
    """Return the CPUs that each worker may use, and whether one shares a core with a peer."""
    cpus = allowed_cpus()
    longest = int(peers.gather([len(cpus)]).max())
    padding = [-1] * (longest - len(cpus))
    cores = [physical_core(cpu) for cpu in cpus]
    local = [_hash(socket.gethostname()), *cpus, *padding, *cores, *padding]
    rows = peers.gather(local).astype(np.int64).tolist()
    worker_cpus = [[cpu for cpu in row[1 : longest + 1] if cpu >= 0] for row in rows]
    claims = [(row[0], core) for row in rows for core in set(row[longest + 1 :]) if core >= 0]
    claims += {(_hash(host), core) for host, core in peers.server_cores}
    return worker_cpus, len(set(claims)) < len(claims)
