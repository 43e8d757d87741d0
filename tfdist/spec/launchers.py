"""Every launcher, and the options that it obeys. `Site` reads this, so it imports none of them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LauncherInfo:
    name: str
    factory: str | None
    """The `module:Class` of its Launcher. None for Slurm's queue, whose jobs launch themselves."""
    chosen_by: tuple[str, ...]
    """The values of --launcher under which it is tried."""
    options: tuple[str, ...] = ()
    """The fields of `Site` that it obeys, besides COMMON_OPTIONS."""
    hint: str = ""
    """How to ask for it, for a user who gave one of those options to another launcher."""


COMMON_OPTIONS = ("launcher", "env", "port")
REMOTE_OPTIONS = ("interface", "stage_data", "stage_dir", "remote_python")
QUEUE_OPTIONS = (
    "partition",
    "account",
    "gpu_type",
    "time_limit",
    "exclusive",
    "sbatch_option",
    "detach",
)
"""Those that mean something only to a job that is yet to be submitted."""

# They are tried in this order, and the first whose `applies` is true is taken.
LAUNCHERS = (
    LauncherInfo(
        name="ssh",
        factory="tfdist.launch.ssh:SshLauncher",
        chosen_by=("auto", "ssh"),
        options=(*REMOTE_OPTIONS, "hosts", "hostfile", "peer_addresses", "ssh_config", "setup"),
        hint="--hosts",
    ),
    LauncherInfo(
        name="outside",
        factory="tfdist.launch.external:ExternalLauncher",
        chosen_by=("auto", "slurm"),
        options=("interface",),
    ),
    LauncherInfo(
        name="srun",
        factory="tfdist.launch.slurm.srun:SrunLauncher",
        chosen_by=("auto", "slurm"),
        options=(*REMOTE_OPTIONS, "cpus_per_task"),
    ),
    LauncherInfo(
        name="sbatch",
        factory=None,
        chosen_by=("slurm",),
        options=(*REMOTE_OPTIONS, *QUEUE_OPTIONS, "cpus_per_task", "setup"),
        hint="--launcher slurm, outside an allocation",
    ),
    LauncherInfo(
        name="local", factory="tfdist.launch.local:LocalLauncher", chosen_by=("auto", "local")
    ),
)

LAUNCHER_CHOICES = tuple(sorted({choice for info in LAUNCHERS for choice in info.chosen_by}))
