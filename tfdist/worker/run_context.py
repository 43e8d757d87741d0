"""A RunContext is what a loop knows of the process around it."""

import os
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
    """This says whether this worker was sent SIGTERM. Its peers may not have been."""

    @property
    def wall_seconds(self) -> float:
        """Return the time since the run was first launched, over every attempt."""
        return self.earlier_seconds + time.time() - self.launched

    def listen(self) -> None:
        """Catch SIGTERM. Call this once the framework is set up, since it may set a handler too."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stop_asked", True))
        # A pool of the user's ends its processes with the same signal.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
