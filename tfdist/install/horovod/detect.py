"""Find out, without importing a framework, whether Horovod works and what it was built with."""

from tfdist.install.library_probe import probe_library, stamp_of
from tfdist.spec import entry_points
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.cache import cache_dir
from tfdist.util.errors import InfeasibleError
from tfdist.util.frameworks import (
    FRAMEWORK_TITLES,
    Framework,
    find_package,
    not_installed,
    package_version,
)

SETUP_COMMANDS: dict[Framework, str] = {
    "tensorflow": "tfdist setup horovod",
    "torch": "tfdist setup horovod-torch",
}
_DISTRIBUTIONS = {"tensorflow": ("tensorflow", "tensorflow-cpu", "tf-nightly"), "torch": ("torch",)}


def find_horovod(framework: Framework = "tensorflow") -> LibraryBuild:
    """Return the installed Horovod, whoever built it, or raise InfeasibleError if none loads.

    The first call for a given library imports it in a subprocess; later ones read the cache.
    """
    record = cache_dir() / "horovod" / "probes" / f"{install_key(framework)}.json"
    found = probe_library(record, (entry_points.HOROVOD_PROBE, "describe"), framework)
    if isinstance(found, str):
        raise InfeasibleError(
            f"Horovod does not load with {FRAMEWORK_TITLES[framework]} "
            f"{framework_version(framework)}: {found}",
            f"Run `{SETUP_COMMANDS[framework]}` to build one that does.",
        )
    return found


def install_key(framework: Framework = "tensorflow") -> str:
    """Return a name that changes whenever Horovod's library or its framework is replaced."""
    setup = f"Run `{SETUP_COMMANDS[framework]}` to build"
    if (package := find_package("horovod", framework)) is None:
        raise InfeasibleError("Horovod is not installed.", f"{setup} and install it.")
    if not (libraries := sorted(package.glob(f"{framework}/mpi_lib*.so"))):
        raise InfeasibleError(
            f"the installed Horovod was built without {FRAMEWORK_TITLES[framework]} support.",
            f"{setup} one that has it.",
        )
    return stamp_of(libraries, framework_version(framework))


def framework_version(framework: Framework) -> str:
    for name in _DISTRIBUTIONS[framework]:
        if version := package_version(name, framework):
            return version
    raise not_installed(framework)
