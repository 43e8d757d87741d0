"""Hold Ctrl-C and SIGTERM back until the workers have checkpointed and the record is stored."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfdist.launch.launcher import Stop
from tfdist.worker.events import Failure

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self.received: int | None = None
        self._warn = warn
        self._may_insist = False

    def stop(self) -> Stop | None:
        if self.received is None:
            return None
        if self.received == signal.SIGINT:
            self._warn("stopping after a checkpoint. Press Ctrl-C again to stop at once.")
        return Stop(_interrupted())

    def unless_insisted(self, launch: Callable[[], Failure | None]) -> Failure | None:
        """Return what `launch` does, or a failure as soon as a second Ctrl-C has ended it."""
        try:
            self._may_insist = True
            return launch()
        except KeyboardInterrupt:
            self.received = signal.SIGINT
            return _interrupted()
        finally:
            self._may_insist = False

    def handle(self, number: int, _: object) -> None:
        again, self.received = self.received is not None, number
        if again and number == signal.SIGINT and self._may_insist:
            self._may_insist = False  # A third must not cut the cleaning up short.
            raise KeyboardInterrupt


def _interrupted() -> Failure:
    return Failure(kind="interrupted", reason="it was interrupted before it ended.")


@contextmanager
def held_interrupts(warn: Callable[[str], None]) -> Iterator[Interrupts]:
    """Put off KeyboardInterrupt until the block ends. Signals with other handlers are left be."""
    interrupts = Interrupts(warn)
    in_main = threading.current_thread() is threading.main_thread()
    held = [n for n in _SIGNALS if in_main and signal.getsignal(n) is signal.default_int_handler]
    for number in held:
        signal.signal(number, interrupts.handle)
    try:
        yield interrupts
    finally:
        for number in held:
            signal.signal(number, signal.default_int_handler)
    if interrupts.received is not None:
        raise KeyboardInterrupt
