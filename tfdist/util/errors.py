"""Define the errors that reach the user as a cause and a fix, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TfdistError(Exception):
    """A TfdistError means that work was attempted and failed. The command exits with status 1.

    `cause` is a sentence that starts in lower case, since it follows "Error: ".
    `fix` is a sentence that says what to do, naming the flag where there is one.
    """

    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n{fix}" if fix else cause)
        self.cause = cause
        self.fix = fix

    @property
    def reason(self) -> str:
        """Return the cause and the fix as one text, as a record keeps them."""
        # A cause of several lines may end in a line of code.
        return ("\n" if "\n" in self.cause else " ").join((self.cause, self.fix)).strip()


class InputError(TfdistError):
    """An InputError means bad options or files. The command exits with status 2."""

    exit_status = 2


class InfeasibleError(InputError):
    """A valid request cannot run correctly here. A matrix skips it, and `train` refuses it."""


class NeedsFitError(InputError):
    """The built-in trainer cannot train the user's model or data as Keras's `fit` would."""


ERRORS = {kind.__name__: kind for kind in (TfdistError, InputError, InfeasibleError, NeedsFitError)}
"""These errors keep their class when another process reports them."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the fix for an unknown name: the nearest known one, or else all of them."""
    names = list(known)
    if close := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(names)}."
