"""A UserProgram is code that calls Keras's `fit` as it would on one device."""

from abc import ABC, abstractmethod

from tfdist.usercode.importer import UserCode


class UserProgram(ABC):
    """A UserProgram knows of no strategy. Whoever runs it intercepts `fit`."""

    code: UserCode | None = None
    substituted: list[str]
    """Each of these sentences names something of the user's that the program replaced."""

    @abstractmethod
    def run(self) -> None:
        """Build the model and the input, and call `fit`."""
