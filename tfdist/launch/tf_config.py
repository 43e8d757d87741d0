"""Read TF_CONFIG as people and managed services write it."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from tfdist.util.errors import InputError

_EXAMPLE = (
    'It should read like {"cluster": {"worker": ["host1:12345", "host2:12345"]}, '
    '"task": {"type": "worker", "index": 0}}.'
)
# These are in rank order. Vertex AI and SageMaker may call the chief `master`, which TF rejects.
_TRAINING_TASKS = ("chief", "master", "worker", "ps")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+(?:%\w+)?\]|[\w.-]+):([0-9]{1,5})", re.ASCII)


@dataclass(frozen=True)
class TfConfig:
    addresses: tuple[str, ...]
    """This holds the host:port of every worker, the chief first, and then of every server."""
    rank: int
    servers: int = 0


def parse_tf_config(text: str) -> TfConfig | None:
    """Return the cluster in `text`, or None where it names none, as for a single-replica job."""
    if not text.strip():
        return None
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        if "'" in text:
            raise InputError(
                "TF_CONFIG uses single quotes, and JSON needs double ones.",
                "In Python, set it with json.dumps(...) instead of str(...).",
            ) from None
        raise InputError(f"TF_CONFIG is not valid JSON: {error}.", _EXAMPLE) from None
    if not isinstance(config, dict):
        raise InputError("TF_CONFIG is not a JSON object.", _EXAMPLE)
    if "sparseCluster" in config:
        raise InputError(
            "TF_CONFIG has a sparseCluster, which does not list every worker.",
            "Turn off Kubeflow's enableDynamicWorker: an all-reduce needs a fixed cluster.",
        )
    cluster, task = config.get("cluster"), config.get("task")
    if not cluster:
        return None
    if not isinstance(cluster, dict) or not isinstance(task, dict):
        raise InputError("TF_CONFIG needs both a cluster object and a task object.", _EXAMPLE)
    jobs = _training_jobs(cluster, task.get("type"))
    addresses = [_address(address) for listed in jobs.values() for address in listed]
    if repeated := [address for address, count in Counter(addresses).items() if count > 1]:
        raise InputError(
            f"TF_CONFIG lists {repeated[0]} twice.", "Give every worker its own host or port."
        )
    return TfConfig(tuple(addresses), _rank(jobs, task), len(jobs.get("ps", ())))


def _training_jobs(cluster: dict[str, Any], task_type: Any) -> dict[str, list[Any]]:
    if task_type == "evaluator":
        raise InputError(
            "TF_CONFIG makes this process an evaluator, and tfdist's workers evaluate themselves.",
            "Remove the evaluator task from the job.",
        )
    for name, listed in cluster.items():
        if name not in (*_TRAINING_TASKS, "evaluator"):
            raise InputError(f"TF_CONFIG has tasks of the unknown type {name!r}.", _EXAMPLE)
        if not isinstance(listed, list):
            raise InputError(f"TF_CONFIG's cluster.{name} is not a list of addresses.", _EXAMPLE)
    jobs = {name: cluster[name] for name in _TRAINING_TASKS if cluster.get(name)}
    if len(jobs.get("chief", [])) + len(jobs.get("master", [])) > 1:
        raise InputError("TF_CONFIG has more than one chief.", "List the others as workers.")
    if list(jobs) == ["ps"]:
        raise InputError("TF_CONFIG has servers and no workers.", _EXAMPLE)
    return jobs


def _address(value: Any) -> str:
    match = _ADDRESS.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match:
        raise InputError(
            f"TF_CONFIG's address {value!r} is not HOST:PORT.",
            "Write it like node1:12345, or [fd00::1]:12345 for IPv6.",
        )
    if not 0 < int(match[2]) < 65536:
        raise InputError(
            f"TF_CONFIG's address {value} has port {match[2]}, which peers cannot connect to.",
            "Give every worker a fixed port from 1 to 65535.",
        )
    return f"{match[1].lower()}:{int(match[2])}"


def _rank(jobs: dict[str, list[Any]], task: dict[str, Any]) -> int:
    kind, index = task.get("type"), task.get("index", 0)
    if not isinstance(kind, str) or kind not in jobs:
        raise InputError(
            f"TF_CONFIG's task type is {kind!r}, and its cluster has no such task.", _EXAMPLE
        )
    count = len(jobs[kind])
    if str(index).strip() not in map(str, range(count)):
        raise InputError(
            f"TF_CONFIG's task index is {index!r}, and its cluster has {count} of type {kind}.",
            f"Use an index from 0 to {count - 1}.",
        )
    earlier = list(jobs)[: list(jobs).index(kind)]
    return sum(len(jobs[name]) for name in earlier) + int(index)
