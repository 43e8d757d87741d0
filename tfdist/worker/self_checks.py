"""What a worker checks about its peers before it trains."""

import socket
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from tfdist.distribute.strategy import Strategy
from tfdist.spec.job import Job
from tfdist.spec.run_spec import OPTIONS, flag
from tfdist.spec.version import __version__
from tfdist.util.cores import allowed_cpus, physical_core
from tfdist.util.digests import digest
from tfdist.util.gpus import Gpu
from tfdist.worker.events import RunFailedError


def _code(value: Any) -> int:
    """A hash that a float64 holds exactly, so that it can be gathered."""
    return int(digest(value, 12), 16)


def check_same_job(strategy: Strategy, job: Job) -> None:
    """Fail unless every worker was told the same.

    Workers that were started by hand with different batches train happily together, and keep the
    same weights, while the chief counts images that were never processed.
    """
    own_choice = ("threads", "inter_op_threads")
    # These add steps that all must take, or set the heartbeat that all must keep.
    in_concert = ("diagnose", "timeline", "profile", "hang_timeout")
    facts = {
        flag(name): getattr(job.spec, name)
        for name, option in OPTIONS.items()
        if (option.role == "setting" and name not in own_choice) or name in in_concert
    } | {
        "the number of devices": job.layout.devices,
        "the kind of device": job.layout.device_type,
        "the data": job.data.data_digest,
        "the code of the model or the loss": job.data.code_digest,
        "the version of TensorFlow or Keras": [version("tensorflow"), version("keras")],
    }
    # The version goes alone and first, since another release may have other facts to send.
    for batch in ({"the version of tfdist": __version__}, facts):
        table = strategy.gather([_code(value) for value in batch.values()])
        differs = table != table[0]
        if differs.any():
            rank = int(differs.any(axis=1).argmax())
            names = ", ".join(name for name, odd in zip(batch, differs[rank], strict=True) if odd)
            raise RunFailedError(
                "workers_differ",
                f"workers 0 and {rank} differ in {names}.",
                "Start the same command on every node, with the same versions and data.",
            )


def check_gpus(strategy: Strategy, gpus: Sequence[Gpu]) -> None:
    """Fail if replicas share a GPU or have unlike ones. Either would pass for poor scaling."""
    found = len(np.unique(strategy.gather([_code(gpu.uuid) for gpu in gpus])))
    if found < strategy.replicas:
        raise RunFailedError(
            "replica_count",
            f"{strategy.replicas} replicas share {found} GPUs.",
            "Show each worker its own GPU with CUDA_VISIBLE_DEVICES, or show all of them to all.",
        )
    if len(np.unique(strategy.gather([_code(gpu.name) for gpu in gpus]))) > 1:
        raise RunFailedError(
            "workers_differ",
            "the replicas are on GPUs of different models, so the slowest would set the pace.",
            "Choose GPUs of one model with CUDA_VISIBLE_DEVICES, or use nodes of one kind.",
        )


def gather_cpus(strategy: Strategy) -> tuple[list[list[int]], bool]:
    """The CPUs that each worker may use, and whether two workers have a core in common."""
    cpus = allowed_cpus()
    longest = int(strategy.gather([len(cpus)]).max())
    padding = [-1] * (longest - len(cpus))
    cores = [physical_core(cpu) for cpu in cpus]
    own = [_code(socket.gethostname()), *cpus, *padding, *cores, *padding]
    rows = strategy.gather(own).astype(np.int64).tolist()
    worker_cpus = [[cpu for cpu in row[1 : longest + 1] if cpu >= 0] for row in rows]
    claims = [(row[0], core) for row in rows for core in set(row[longest + 1 :]) if core >= 0]
    return worker_cpus, len(set(claims)) < len(claims)
