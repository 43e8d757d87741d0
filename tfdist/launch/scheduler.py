"""A Scheduler is the seam for a queue, where each point of a study waits as a job of its own."""

import subprocess
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tfdist.install.libraries import LIBRARIES
from tfdist.launch.launcher import Launcher, Say, Target, named_variables
from tfdist.launch.machine import Machine
from tfdist.spec.families.topology import LibraryBuild
from tfdist.spec.layout import DeviceType, Layout
from tfdist.spec.options.site import Site
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.util.cores import Cores
from tfdist.util.cuda_environment import prefers_pip
from tfdist.util.errors import InputError, TfdistError
from tfdist.util.frameworks import Framework
from tfdist.util.gpus import Gpu, GpuInventory

JobId = int | str


class SchedulerError(TfdistError):
    """The scheduler failed or gave no answer, which says nothing of its jobs."""


class QueueFullError(SchedulerError):
    """The scheduler will take no more of this user's jobs for now."""


@dataclass(frozen=True, kw_only=True)
class JobOrder:
    """A JobOrder says what one job is to run, and on how much."""

    name: str
    command: Sequence[str]
    log: Path
    layout: Layout
    fullest: int
    """This is the most devices on any one of its nodes."""
    cpus_per_task: int | None
    cpus_per_node: int | None = None
    """This is set where a node needs cores for servers, besides those of its tasks."""


@dataclass(frozen=True)
class BatchScript:
    text: str
    options: list[str] = field(default_factory=list)
    """These go on the command line that submits it."""


@dataclass(frozen=True)
class JobStatus:
    id: JobId
    state: str
    """This is shown to the user, unless it is empty. A job is billed while it is "running"."""


class Scheduler(Target):
    """A Scheduler submits jobs, and describes the nodes that they will get.

    Each job plans its point again on those nodes, which alone know the hardware that names a run.
    """

    folder_name: str
    """The jobs' scripts and logs are kept in the results folder under this name."""
    kill_command: Sequence[str]
    """With job ids after it, this command ends those jobs at once."""
    conditions: frozenset[str] = frozenset({"interface", "setup", "remote_python", "cpus_per_task"})
    """These options choose hardware or software, so a point run under other values is not done."""

    def __init__(self, site: Site, *, cpus: int, gpus: int = 0, gpu_type: str = "") -> None:
        """Describe each node as having `cpus` and `gpus`."""
        visible = (Gpu(gpu_type or "GPU", "", (0, 0)),) * gpus
        cores = Cores((tuple((cpu,) for cpu in range(cpus)),))
        node = _UnseenMachine(cores, GpuInventory(gpus, visible), named_variables(site))
        node.same_python = not (site.remote_python or site.setup)
        super().__init__(node)
        self.site = site

    @abstractmethod
    def render(self, order: JobOrder) -> BatchScript:
        """Write the script that runs `order.command` once, with its output in `order.log`."""

    @abstractmethod
    def submit(self, name: str, script: Path, options: Sequence[str]) -> JobId:
        """Queue a script. This raises QueueFullError, or InfeasibleError if it can never run."""

    @abstractmethod
    def poll(self) -> dict[str, JobStatus]:
        """Return this user's jobs that have not ended, by name."""

    @abstractmethod
    def cancel(self, ids: Sequence[JobId], *, gently: bool) -> None:
        """End these jobs. With `gently`, running ones only get SIGTERM, so that they checkpoint."""

    def fetch(self, job_folder: Path) -> None:
        """Bring back a job's folder and runs, if it left any. A shared disk needs nothing."""

    def cpus_per_task(self, layout: Layout, busiest: int) -> int | None:
        """Choose the CPUs for each worker. `busiest` is the study's most CPU workers on a node."""
        return self.site.cpus_per_task

    @staticmethod
    @abstractmethod
    def open_allocation(site: Site, say: Say) -> Launcher:
        """Inside a job, return the launcher for the nodes that it was given."""

    @staticmethod
    def warning_seconds(site: Site) -> int:
        """Say how long before its time limit a job gets SIGUSR1, if it ever does."""
        return 0

    @staticmethod
    def requeue() -> None:
        """Inside a job that has checkpointed after that signal, put it back in the queue."""
        raise SchedulerError("the job neared its time limit.", "The same command resumes it.")

    def slots(self, device_type: DeviceType) -> Sequence[int]:
        return super().slots(device_type) or [1]

    def default_threads(self, local_workers: int) -> int:
        return self.site.cpus_per_task or super().default_threads(local_workers)

    def prepare(self, spec: RunSpec, say: Say, *, look_only: bool) -> PreparedData | None:
        """Prepare it here, since compute nodes may lack internet and a mistake should not queue."""
        if archive := self.site.stage_data:
            if not archive.is_file():
                raise InputError(
                    f"{archive} is not a file.", "Give --stage-data a tar or zip file."
                )
            return None
        if spec.data_dir and not spec.data_dir.exists():
            say(f"Warning: {spec.data_dir} is not on this machine. The compute nodes must have it.")
            return None
        return super().prepare(spec, say, look_only=look_only)


class _UnseenMachine(Machine):
    """This is a compute node as a login node knows it. It trusts what only a job can find out."""

    def cuda_libraries(self, device_type: DeviceType) -> None:
        prefers_pip(self.environ)  # A mistake in the choice should not wait in the queue.

    def device_type(self, requested: str, framework: Framework = "tensorflow") -> DeviceType:
        return "gpu" if requested == "gpu" or (requested == "auto" and self.gpu_count) else "cpu"

    def library(self, name: str) -> LibraryBuild:
        if self.same_python:
            LIBRARIES[name].require_files()
        return LibraryBuild("", gloo=True, mpi=True, nccl=True)


class Lifeline(AbstractContextManager["Lifeline"]):
    """A Lifeline ends a command's jobs if the command is killed outright, as nothing else would."""

    # It reads the list of jobs anew at each change, until the pipe closes with the command's death.
    _SCRIPT = (
        'trap "" HUP INT TERM; while read -r line; do ids=$line; done; [ -z "$ids" ] || "$@" $ids'
    )

    def __init__(self, kill_command: Sequence[str]) -> None:
        self._process = subprocess.Popen(
            ["sh", "-c", self._SCRIPT, "sh", *kill_command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def hold(self, ids: Sequence[JobId]) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.write(f"{' '.join(map(str, ids))}\n".encode())

    def __exit__(self, *_: object) -> None:
        """End whatever is still held."""
        self._process.communicate()
