"""Register the optional libraries that a family of strategies can need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tfdist.install.horovod.detect import find_horovod, install_key
from tfdist.install.pytorch import find_torch, torch_key
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.frameworks import Framework


@dataclass(frozen=True)
class Library:
    """A Library says how to look for one. Both functions raise InfeasibleError with the fix."""

    title: str
    find: Callable[[], LibraryBuild]
    """This loads it in another process, to see that it works and what it was built with."""
    require_files: Callable[[], object]
    """This only sees that it is installed, which is all that a login node can tell."""
    framework: Framework = "tensorflow"
    """The doctor looks for it only where this is installed."""


LIBRARIES = {
    "horovod": Library("Horovod", find_horovod, install_key),
    "torch": Library("PyTorch", find_torch, torch_key, "torch"),
    "horovod-torch": Library(
        "Horovod for PyTorch",
        partial(find_horovod, "torch"),
        partial(install_key, "torch"),
        "torch",
    ),
}
"""The keys are what `Topology.library`, `tfdist setup` and a record's versions call them."""
