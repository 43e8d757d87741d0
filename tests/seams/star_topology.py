"""This is a whole family: every worker sends to rank 0, which sends back what all sent."""

from tfdist.spec.families.topology import StrategyInfo, Topology


class StarTopology(Topology):
    name = "star"
    factory = "tfdist.training.numpy_loop:Star"

    def strategies(self):
        return [StrategyInfo(name="star", topology=self, colour="#000000")]

    def listeners(self, workers):
        return 1

    def rendezvous_variables(self, spec, rendezvous):
        return {"STAR": f"{rendezvous.rank} {len(rendezvous.hosts)} {rendezvous.addresses[0]}"}

    def traffic(self, devices):
        return devices - 1
