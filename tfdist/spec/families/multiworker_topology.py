"""Declare the MultiWorkerMirroredStrategy family, whose workers meet through TF_CONFIG."""

import json
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from tfdist.spec.families.topology import LibraryBuild, Rendezvous, StrategyInfo, Topology
from tfdist.spec.layout import DeviceType, Layout
from tfdist.util.addresses import split_address
from tfdist.util.errors import InfeasibleError

if TYPE_CHECKING:
    from tfdist.spec.run_spec import RunSpec


def tf_config_variables(rendezvous: Rendezvous) -> dict[str, str]:
    """Return TF_CONFIG, and an exemption from proxies: gRPC obeys one, and waits for good."""
    addresses, rank = list(rendezvous.addresses), rendezvous.rank
    workers = len(addresses) - rendezvous.servers
    cluster = {"worker": addresses[:workers], "ps": addresses[workers:]}
    kind, index = ("worker", rank) if rank < workers else ("ps", rank - workers)
    config = {
        "cluster": {name: tasks for name, tasks in cluster.items() if tasks},
        "task": {"type": kind, "index": index},
    }
    hosts = dict.fromkeys(split_address(address)[0] for address in addresses)
    return {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": ",".join(hosts)}


class MultiWorkerTopology(Topology):
    name = "multiworker"
    factory = "tfdist.distribute.multiworker:MultiWorker"
    joins = ("TF_CONFIG", "SM_HOSTS", "srun")
    needs_rendezvous_alone = True

    def strategies(self) -> Sequence[StrategyInfo]:
        variant = partial(
            StrategyInfo, topology=self, options=("bytes_per_pack", "workers_per_node")
        )
        aliases = ("MultiWorkerMirroredStrategy", "multiworker:auto")
        return [
            variant(name="multiworker", colour="#D55E00", aliases=aliases),
            variant(name="multiworker:nccl", colour="#7F3B08", needs_nccl=True),
            variant(name="multiworker:ring", colour="#E69F00"),
        ]

    def one_device_per_worker(self, device_type: DeviceType) -> bool:
        # TensorFlow gives a process without GPUs exactly one replica.
        return device_type == "cpu"

    def count_workers(
        self, spec: "RunSpec", device_type: DeviceType, devices: int, nodes: int
    ) -> int:
        if self.one_device_per_worker(device_type):
            return devices
        return min(devices, nodes * (spec.workers_per_node or 1))

    def needs_equal_nodes(self, device_type: DeviceType) -> bool:
        # TensorFlow needs every worker to have the same number of GPUs.
        return device_type == "gpu"

    def check(
        self, spec: "RunSpec", strategy: StrategyInfo, layout: Layout, build: LibraryBuild | None
    ) -> None:
        per_node = spec.workers_per_node
        if per_node and layout.device_type == "cpu" and per_node * layout.nodes < layout.devices:
            raise InfeasibleError(
                "TensorFlow gives a worker without GPUs one replica, so "
                f"{layout.devices} devices need more than {per_node} workers per node.",
                "Leave --workers-per-node out on CPUs.",
            )

    def listeners(self, processes: int) -> int:
        return processes

    def rendezvous_variables(self, spec: "RunSpec", rendezvous: Rendezvous) -> dict[str, str]:
        return tf_config_variables(rendezvous)

    def explicit_name(self, strategy: str, device_type: str | None, transport: str | None) -> str:
        # TensorFlow's AUTO is a ring, even on GPUs.
        return "multiworker:ring" if strategy == self.name else strategy
