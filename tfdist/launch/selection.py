"""Pick the launcher or scheduler that a site asks for."""

from pkgutil import resolve_name

from tfdist.launch.launcher import Launcher, Say, Target
from tfdist.launch.scheduler import Scheduler
from tfdist.spec.families.topology import Topology
from tfdist.spec.launchers import COMMON_OPTIONS, LAUNCHERS, LauncherInfo
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import flag
from tfdist.util.errors import InputError


def find_launcher(site: Site, topology: Topology | None = None) -> LauncherInfo:
    """Return the entry that `site` asks for, without connecting to anything.

    `topology` is the strategy's, if there is only one run.
    """
    for info in LAUNCHERS:
        if site.launcher in info.chosen_by and target_class(info).applies(site, topology):
            _check_options(info, site)
            return info
    raise InputError(f"--launcher {site.launcher} cannot be used here.", "Leave --launcher out.")


def target_class(info: LauncherInfo) -> type[Target]:
    found: type[Target] = resolve_name(info.factory)
    return found


def scheduler_name(scheduler: Scheduler) -> str:
    """Return the name under which a job finds its scheduler again."""
    kind = type(scheduler)
    return next(i.name for i in LAUNCHERS if i.factory == f"{kind.__module__}:{kind.__name__}")


def scheduler_class(name: str) -> type[Scheduler]:
    found: type[Scheduler] = resolve_name(next(i.factory for i in LAUNCHERS if i.name == name))
    return found


def open_launcher(site: Site, say: Say) -> Launcher:
    """Connect a command that needs its nodes at once. Use the result in a `with` block."""
    kind = target_class(find_launcher(site))
    if not issubclass(kind, Launcher):
        raise InputError(
            "this command needs its nodes at once, and cannot wait in a queue.",
            "Run it inside an allocation, from salloc or sbatch.",
        )
    return kind.open(site, None, say)


def _check_options(info: LauncherInfo, site: Site) -> None:
    """Refuse what would silently have no effect."""
    for name in sorted(site.model_dump(exclude_defaults=True)):
        if name not in (*COMMON_OPTIONS, *info.options):
            hints = [other.hint for other in LAUNCHERS if other.hint and name in other.options]
            raise InputError(
                f"{flag(name)} does nothing here.", f"It goes with {' or '.join(hints)}."
            )
