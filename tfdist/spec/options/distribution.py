"""Declare how the replicas are spread, and how they sum their gradients."""

from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tfdist.spec.options.declare import Amount, Choice, Devices, Option, Options
from tfdist.spec.strategies import STRATEGY_NAMES, canonical_strategy

_distribution = partial(Option, "Distribution", affects="speed")
_all_reduce = partial(Option, "All-reduce", affects="speed")


class DistributionOptions(Options):
    strategy: Annotated[
        str,
        AfterValidator(canonical_strategy),
        _distribution("NAME", f"One of {', '.join(STRATEGY_NAMES)}."),
    ] = "auto"
    devices: Annotated[
        Devices | None,
        Option("Distribution", "N", "Replicas over all nodes. Default: 1, or the cluster.", "size"),
    ] = None
    nodes: Annotated[Devices | None, Option("Distribution", "N", "Machines.", "size")] = None
    devices_per_node: Annotated[
        Devices | None,
        Option("Distribution", "N", "Replicas on each machine. Default: its GPUs.", "size"),
    ] = None
    device_type: Annotated[
        Literal["auto", "gpu", "cpu"],
        Choice,
        _distribution("", "auto takes GPUs, and refuses if they cannot be used."),
    ] = "auto"
    threads: Annotated[
        Devices | None, _distribution("N", "Threads per worker process. Default: an equal share.")
    ] = None
    inter_op_threads: Annotated[
        Devices | None,
        _distribution("N", "Ops that a worker may run at once. Default: by its replicas."),
    ] = None
    parameter_servers: Annotated[
        Devices | None,
        _distribution("N", "parameter-server: servers. Default: 1, or the cluster's."),
    ] = None
    separate_servers: Annotated[
        bool, _distribution("", "parameter-server: give each server a machine of its own.")
    ] = False

    num_packs: Annotated[
        Amount | None,
        _all_reduce(
            "N",
            "mirrored:nccl and mirrored:hierarchical: send gradients as N packs, or 0 for singly. "
            "Default: 1 with XLA, and 0 without.",
        ),
    ] = None
    bytes_per_pack: Annotated[
        Amount | None,
        _all_reduce(
            "BYTES",
            "mirrored and multiworker: pack size, or 0 for one pack. "
            "Default: one pack with XLA, and up to four without.",
        ),
    ] = None
    workers_per_node: Annotated[
        Devices | None, _all_reduce("N", "multiworker on GPUs: processes on each node. Default: 1.")
    ] = None
    bucket_mb: Annotated[
        Annotated[float, Field(gt=0, le=2047)] | None,
        _all_reduce("MB", "ddp: the size of a bucket of gradients. Default: PyTorch's 25."),
    ] = None
    compression: Annotated[
        Literal["none", "fp16"], Choice, Option("All-reduce", "", "horovod: gradients on the wire.")
    ] = "none"
    fusion_threshold_mb: Annotated[
        Annotated[float, Field(ge=0, le=2047)] | None,
        _all_reduce("MB", "horovod: fusion buffer, or 0 for none. Default: Horovod's."),
    ] = None
    cycle_time_ms: Annotated[
        Annotated[float, Field(ge=0, le=10_000)] | None,
        _all_reduce("MS", "horovod: fusion cycle. Default: Horovod's, or 5 on CPUs."),
    ] = None
