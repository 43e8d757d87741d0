"""Link: what an all-reduce benchmark found, in the form that prediction takes it."""

from dataclasses import dataclass

from tfdist.analysis.point import Point
from tfdist.spec.strategies import resolve_strategy


@dataclass(frozen=True)
class Link:
    """One strategy's all-reduce among `devices` on `nodes`."""

    strategy: str
    devices: int
    nodes: int
    latency_seconds: float
    bus_bytes_per_second: float

    def seconds(self, size_bytes: float) -> float:
        """The time of one all-reduce of this many bytes."""
        sent = 2 * (self.devices - 1) / self.devices * size_bytes
        return self.latency_seconds + sent / self.bus_bytes_per_second

    def is_for(self, point: Point) -> bool:
        """Whether the strategy of `point` sums its gradients in this way."""

        def name(asked: str) -> str:
            strategy = resolve_strategy(asked, clustered=self.nodes > 1).name
            if strategy == "horovod" and point.device_type == "cpu" and point.controller:
                return f"horovod:{point.controller}"
            return "multiworker:ring" if strategy == "multiworker" else strategy

        return not point.outside and name(self.strategy) == name(point.strategy)
