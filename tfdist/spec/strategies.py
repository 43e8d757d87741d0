"""Register the families of strategies, and look a strategy up by any of its spellings."""

from tfdist.spec.families.central_storage_topology import CentralStorageTopology
from tfdist.spec.families.ddp_topology import DdpTopology
from tfdist.spec.families.horovod_topology import HorovodTopology, HorovodTorchTopology
from tfdist.spec.families.mirrored_topology import MirroredTopology
from tfdist.spec.families.multiworker_topology import MultiWorkerTopology
from tfdist.spec.families.parameter_server_topology import ParameterServerTopology
from tfdist.spec.families.topology import StrategyInfo, Topology
from tfdist.util.errors import InputError, suggest

FAMILIES: tuple[Topology, ...] = (
    MirroredTopology(),
    MultiWorkerTopology(),
    HorovodTopology(),
    CentralStorageTopology(),
    ParameterServerTopology(),
    DdpTopology(),
    HorovodTorchTopology(),
)

AUTO = "auto"
AUTO_WITHIN_A_NODE, AUTO_ACROSS_NODES = "mirrored", "multiworker"
PLAIN_PYTORCH = "ddp"
TUNED_BY_DEFAULT = {"gpu": "mirrored", "cpu": "multiworker:ring"}
"""`tfdist tune` takes these for `auto`, by the type of device."""

STRATEGIES = {info.name: info for family in FAMILIES for info in family.strategies()}
STRATEGY_NAMES = (*STRATEGIES, AUTO)
STRATEGY_OPTIONS = frozenset(option for info in STRATEGIES.values() for option in info.options)

_SPELLINGS = {AUTO: AUTO} | {
    spelling.lower(): info.name
    for info in STRATEGIES.values()
    for spelling in (info.name, *info.aliases)
}


def canonical_strategy(text: str) -> str:
    """Return the fixed name for any accepted spelling, such as `tf.distribute.NcclAllReduce`."""
    head, colon, variant = (part.rpartition(".")[2] for part in text.strip().lower().partition(":"))
    head, variant = head.replace("_", "-"), variant.replace("_", "-")
    spelling = _SPELLINGS.get(head, head) + colon + variant
    if spelling not in _SPELLINGS:
        raise InputError(f"there is no strategy named {text!r}.", suggest(text, STRATEGY_NAMES))
    return _SPELLINGS[spelling]


def resolve_strategy(name: str, *, clustered: bool) -> StrategyInfo:
    """Return the strategy that runs for `name`, which may be `auto`."""
    if name == AUTO:
        return STRATEGIES[AUTO_ACROSS_NODES if clustered else AUTO_WITHIN_A_NODE]
    return STRATEGIES[name]


def families_across_nodes() -> str:
    """Name TensorFlow's synchronous families that can use several nodes, as a fix lists them."""
    able = (family for family in FAMILIES if family.spans_nodes and not family.asynchronous)
    return " or ".join(family.name for family in able if family.framework == "tensorflow")


def options_obeyed(name: str) -> frozenset[str]:
    return frozenset(resolve_strategy(name, clustered=True).options)
