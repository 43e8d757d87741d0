"""What the trainer knows of the process around it."""

import signal
import time
from dataclasses import dataclass

from tfdist.results.store import RunFolder


@dataclass
class RunContext:
    folder: RunFolder
    launched: float
    earlier_seconds: float = 0.0
    stop_asked: bool = False
    """Whether this worker was sent SIGTERM. Its peers may not have been."""

    @property
    def wall_seconds(self) -> float:
        """Since the run was first launched, over every attempt."""
        return self.earlier_seconds + time.time() - self.launched

    def listen(self) -> None:
        """Call this after the strategy is made, since TensorFlow sets a handler of its own."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stop_asked", True))
