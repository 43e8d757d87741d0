"""Register every launcher and scheduler, with the options that it obeys."""

from dataclasses import dataclass

DIRECT = "tfdist.study.dispatch:DirectDispatcher"
QUEUED = "tfdist.study.queue.queue_dispatch:QueueDispatcher"


@dataclass(frozen=True, kw_only=True)
class LauncherInfo:
    name: str
    factory: str
    """This is the `module:Class` of its Launcher or Scheduler."""
    dispatcher: str = DIRECT
    """This hands a study to it: DIRECT for a Launcher, and QUEUED for a Scheduler."""
    one_run: bool = False
    """This says that something else has started the workers, so it cannot run a matrix."""
    chosen_by: tuple[str, ...]
    """It is tried under these values of --launcher."""
    options: tuple[str, ...] = ()
    """It obeys these fields of `Site`, besides COMMON_OPTIONS."""
    hint: str = ""
    """This says how to ask for it, to a user who gave its options to another launcher."""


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
"""These mean something only to a job that is yet to be submitted."""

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
        name="external",
        one_run=True,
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
        factory="tfdist.launch.slurm.slurm_scheduler:SlurmScheduler",
        dispatcher=QUEUED,
        chosen_by=("slurm",),
        options=(*REMOTE_OPTIONS, *QUEUE_OPTIONS, "cpus_per_task", "setup"),
        hint="--launcher slurm, outside an allocation",
    ),
    LauncherInfo(
        name="local", factory="tfdist.launch.local:LocalLauncher", chosen_by=("auto", "local")
    ),
)

LAUNCHER_CHOICES = tuple(sorted({choice for info in LAUNCHERS for choice in info.chosen_by}))
