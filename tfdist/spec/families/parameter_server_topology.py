"""Declare ParameterServerStrategy, whose workers update weights on servers, each at its pace."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfdist.spec.families.multiworker_topology import tf_config_variables
from tfdist.spec.families.topology import LibraryBuild, Rendezvous, StrategyInfo, Topology
from tfdist.spec.layout import Layout
from tfdist.util.errors import InfeasibleError

if TYPE_CHECKING:
    from tfdist.spec.run_spec import RunSpec


class ParameterServerTopology(Topology):
    name = "parameter-server"
    factory = "tfdist.distribute.parameter_server:ParameterServer"
    server = "tfdist.distribute.server_cluster:join_as_server"
    asynchronous = True
    joins = ("TF_CONFIG",)

    def strategies(self) -> Sequence[StrategyInfo]:
        return [
            StrategyInfo(
                name=self.name,
                topology=self,
                colour="#6699CC",
                options=("parameter_servers", "separate_servers"),
                aliases=("ParameterServerStrategy",),
            )
        ]

    def count_servers(self, spec: "RunSpec") -> int:
        return spec.parameter_servers or 1

    def check(
        self, spec: "RunSpec", strategy: StrategyInfo, layout: Layout, build: LibraryBuild | None
    ) -> None:
        if spec.uses_fit:
            builtin = "--model and --dataset, with " * bool(spec.script) + "--trainer builtin"
            raise InfeasibleError(
                f"{self.name} runs only tfdist's own step, and {spec.subject} is to be trained "
                "by Keras's fit.",
                f"Use {builtin}, or a synchronous strategy such as central-storage.",
            )
        if spec.allreduce_bytes:
            raise InfeasibleError(
                f"{self.name} has no all-reduce to time.",
                "To time its traffic, use tfdist train --diagnose.",
            )
        if spec.deterministic and layout.workers > 1:
            raise InfeasibleError(
                f"{self.name} takes updates in the order in which they arrive, so several "
                "workers cannot be --deterministic.",
                "Leave that out, or use a synchronous strategy.",
            )

    def listeners(self, processes: int) -> int:
        return processes

    def rendezvous_variables(self, spec: "RunSpec", rendezvous: Rendezvous) -> dict[str, str]:
        return tf_config_variables(rendezvous)
