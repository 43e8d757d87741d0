"""Pick the launcher for this process."""

from pkgutil import resolve_name

from tfdist.launch.launcher import Launcher, Say
from tfdist.spec.launchers import COMMON_OPTIONS, LAUNCHERS, LauncherInfo
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import flag
from tfdist.spec.strategies import Family
from tfdist.util.errors import InputError


def find_launcher(site: Site, family: Family | None = None) -> LauncherInfo:
    """The launcher that `site` asks for. It connects to nothing.

    `family` is the strategy's, if there is only one run.
    """
    for info in LAUNCHERS:
        if site.launcher in info.chosen_by and _applies(info, site, family):
            _check_options(info, site)
            return info
    raise InputError(f"--launcher {site.launcher} cannot be used here.", "Leave --launcher out.")


def is_queued(site: Site, family: Family | None = None) -> bool:
    """Whether runs must wait in Slurm's queue, so that there is no launcher to open."""
    return find_launcher(site, family).factory is None


def choose_launcher(family: Family | None, site: Site, say: Say) -> Launcher:
    """Use it in a `with` block. Raises InputError for a site whose runs must wait in a queue."""
    factory = find_launcher(site, family).factory
    if factory is None:
        raise InputError(
            "this command needs its nodes at once, and cannot wait in Slurm's queue.",
            "Run it inside an allocation, from salloc or sbatch.",
        )
    return _load(factory).open(site, family, say)


def _load(factory: str) -> type[Launcher]:
    launcher: type[Launcher] = resolve_name(factory)
    return launcher


def _applies(info: LauncherInfo, site: Site, family: Family | None) -> bool:
    return info.factory is None or _load(info.factory).applies(site, family)


def _check_options(info: LauncherInfo, site: Site) -> None:
    """Refuse what would silently have no effect."""
    for name in sorted(site.model_dump(exclude_defaults=True)):
        if name not in (*COMMON_OPTIONS, *info.options):
            hints = [other.hint for other in LAUNCHERS if other.hint and name in other.options]
            raise InputError(
                f"{flag(name)} does nothing here.", f"It goes with {' or '.join(hints)}."
            )
