"""Load TensorFlow sooner. Every point of a matrix pays for this import again."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# TensorFlow and Keras load these if they are installed, for features that only a script might use.
_OPTIONAL = ("matplotlib", "pandas", "scipy", "sklearn", "IPython", "jax")


@contextmanager
def lean_imports(*, hiding: bool = True) -> Iterator[None]:
    """Hide optional packages and pause the garbage collector. Afterwards both work as ever."""
    hidden = [name for name in _OPTIONAL if hiding and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()  # Modules live for good, so later collections need not walk them.
        gc.enable()
