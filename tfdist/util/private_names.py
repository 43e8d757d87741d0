"""Report that a library has changed a private name which tfdist uses.

Only the `*_internals` modules may use such names, and they share this one message.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tfdist.util.errors import TfdistError

TESTED_VERSIONS = {
    "keras": ("Keras", "keras>=3.13,!=3.14.*,!=3.15.*,<3.17"),
    "tensorflow": ("TensorFlow", "tensorflow>=2.21,<2.23"),
    "tensorflow_datasets": ("tensorflow-datasets", "tensorflow-datasets>=4.9.10,<4.10"),
    "horovod": ("Horovod", "horovod==0.28.1"),
}
"""This gives each package's title and requirement. A test holds it to what tfdist installs."""
# Pip alone cannot build these.
_BUILT_BY_TFDIST = {"horovod": "tfdist setup horovod --rebuild"}


@contextmanager
def relying_on(package: str, name: str) -> Iterator[None]:
    """Turn an error in the block into one that blames `name` and says which version to install.

    The block must do nothing but use `name`, and the package must have been imported.
    """
    try:
        yield
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        title, requirement = TESTED_VERSIONS[package]
        fix = f'Install the tested version with `pip install "{requirement}"`.'
        if command := _BUILT_BY_TFDIST.get(package):
            fix = f"Install the tested {requirement} with `{command}`."
        raise TfdistError(
            f"{title} {sys.modules[package].__version__} lacks or has changed {name}, "
            "a private name that tfdist uses.",
            fix,
        ) from error


def expect(found: object) -> None:
    """Fail the surrounding `relying_on` block unless `found` is true."""
    if not found:
        raise ValueError("the name no longer does what it did")
