"""A UserProgram is code that calls Keras's `fit` as it would on one device."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tfdist.usercode.importer import UserCode


class UserProgram(ABC):
    """A UserProgram knows of no strategy. Whoever runs it intercepts `fit`."""

    code: UserCode | None = None
    batch_size: int | None = None
    """A program that batches its input as this run asks says so here, before it calls `fit`."""
    preparing = False
    """While this is set, a `fit` only builds what the run will train, and is not measured."""
    substituted: list[str]
    """Each of these sentences names something of the user's that the program replaced."""

    @abstractmethod
    def run(self) -> None:
        """Build the model and the input, and call `fit`."""


class Interruption(BaseException):
    """An Interruption ends a program early, past any `except Exception` of the user's."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error

    @staticmethod
    def ends(run: Callable[[], None]) -> None:
        """Call `run`, and raise the error of any interruption that has one."""
        try:
            run()
        except Interruption as interruption:
            if interruption.error:
                raise interruption.error from None
