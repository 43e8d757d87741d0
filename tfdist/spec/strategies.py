"""Every strategy name and what it needs. Planning reads this, so it never imports TensorFlow."""

from dataclasses import dataclass
from typing import Literal

from tfdist.util.errors import InputError, suggest

Family = Literal["mirrored", "multiworker", "horovod"]

AUTO = "auto"


@dataclass(frozen=True, kw_only=True)
class StrategyInfo:
    name: str
    family: Family
    """How its processes start: one, a TF_CONFIG cluster, or a Horovod launcher."""
    factory: str
    """The `module:Class` that implements it, imported only inside a worker."""
    options: tuple[str, ...] = ()
    """The strategy-specific options that it obeys."""
    aliases: tuple[str, ...] = ()
    needs_nccl: bool = False
    needs_even_devices: bool = False

    @property
    def variant(self) -> str:
        return self.name.partition(":")[2]


def _mirrored(
    name: str, alias: str, *options: str, nccl: bool = False, even: bool = False
) -> StrategyInfo:
    return StrategyInfo(
        name=name,
        family="mirrored",
        factory="tfdist.distribute.mirrored:Mirrored",
        options=options,
        aliases=(alias, f"mirrored:{alias}"),
        needs_nccl=nccl,
        needs_even_devices=even,
    )


def _multiworker(name: str, *aliases: str, nccl: bool = False) -> StrategyInfo:
    return StrategyInfo(
        name=name,
        family="multiworker",
        factory="tfdist.distribute.multiworker:MultiWorker",
        options=("bytes_per_pack", "workers_per_node"),
        aliases=aliases,
        needs_nccl=nccl,
    )


def _horovod(name: str, *, nccl: bool = False) -> StrategyInfo:
    return StrategyInfo(
        name=name,
        family="horovod",
        factory="tfdist.distribute.horovod:Horovod",
        options=("compression", "fusion_threshold_mb", "cycle_time_ms", "timeline"),
        needs_nccl=nccl,
    )


STRATEGIES = {
    info.name: info
    for info in (
        _mirrored("mirrored", "MirroredStrategy", "bytes_per_pack"),
        _mirrored("mirrored:nccl", "NcclAllReduce", "num_packs", nccl=True),
        _mirrored("mirrored:hierarchical", "HierarchicalCopyAllReduce", "num_packs", even=True),
        _mirrored("mirrored:one-device", "ReductionToOneDevice"),
        _multiworker("multiworker", "MultiWorkerMirroredStrategy", "multiworker:auto"),
        _multiworker("multiworker:nccl", nccl=True),
        _multiworker("multiworker:ring"),
        _horovod("horovod"),
        _horovod("horovod:gloo"),
        _horovod("horovod:mpi"),
        _horovod("horovod:nccl", nccl=True),
    )
}

STRATEGY_NAMES = (*STRATEGIES, AUTO)
STRATEGY_OPTIONS = frozenset(option for info in STRATEGIES.values() for option in info.options)

_SPELLINGS = {AUTO: AUTO} | {
    spelling.lower(): info.name
    for info in STRATEGIES.values()
    for spelling in (info.name, *info.aliases)
}


def canonical_strategy(text: str) -> str:
    """The fixed name for any accepted spelling, such as `tf.distribute.NcclAllReduce`."""
    head, colon, variant = (part.rpartition(".")[2] for part in text.strip().lower().partition(":"))
    spelling = _SPELLINGS.get(head, head) + colon + variant.replace("_", "-")
    if spelling not in _SPELLINGS:
        raise InputError(f"there is no strategy named {text!r}.", suggest(text, STRATEGY_NAMES))
    return _SPELLINGS[spelling]


def resolve_strategy(name: str, *, clustered: bool) -> StrategyInfo:
    """What runs for `name`: `auto` is multi-worker across nodes and mirrored within one."""
    if name == AUTO:
        return STRATEGIES["multiworker" if clustered else "mirrored"]
    return STRATEGIES[name]


def options_obeyed(name: str) -> frozenset[str]:
    return frozenset(resolve_strategy(name, clustered=True).options)
