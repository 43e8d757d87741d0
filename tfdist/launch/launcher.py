"""A Target is where runs go, whatever their strategy. A Launcher is one that runs them at once."""

import os
import socket
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

from tfdist.data.prepare import find_prepared, prepare_dataset, prepare_user_dataset
from tfdist.launch.machine import Machine, recorded_variables
from tfdist.results.store import RunFolder
from tfdist.spec import entry_points
from tfdist.spec.cluster import Member
from tfdist.spec.families.topology import StrategyInfo, Topology
from tfdist.spec.job import Job
from tfdist.spec.layout import DeviceType, Layout
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.options.site import Site
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.user_facts import Program, UserModel
from tfdist.usercode.locate import locate
from tfdist.util.cuda_environment import cuda_environment
from tfdist.util.errors import InputError
from tfdist.util.frameworks import environ_for
from tfdist.util.subprocess_call import call_in_subprocess
from tfdist.worker.events import Event, Failure

Say = Callable[[str], None]


class Target(AbstractContextManager["Target"]):
    """A Target tells planning of the nodes that will do the work. Use it in a `with` block."""

    member: Member | None = None
    """This is set when an external launcher started this process as one worker of a cluster."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        """This is the first node. The others are like it."""
        self.findings: dict[Hashable, Any] = {}
        """Planning keeps here what it has learned of models and data on these nodes."""

    @classmethod
    def applies(cls, site: Site, topology: Topology | None) -> bool:
        """Say whether to take this target, of those that --launcher leaves to choose from."""
        return True

    @classmethod
    @abstractmethod
    def open(cls, site: Site, topology: Topology | None, say: Say) -> Self:
        """Connect to the nodes. `topology` is the strategy's, if there is only one run."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Let go of the nodes."""

    @property
    def is_chief(self) -> bool:
        """Say whether this process writes the records."""
        return self.member is None or self.member.rank == 0

    def slots(self, device_type: DeviceType) -> Sequence[int]:
        """Return how many devices each node holds, or nothing if one node holds any number."""
        return [self.machine.gpu_count] if device_type == "gpu" and self.machine.gpu_count else []

    def default_threads(self, local_workers: int) -> int:
        return self.machine.cores.share(local_workers)

    def prepare(self, spec: RunSpec, say: Say, *, look_only: bool) -> PreparedData | None:
        """Prepare the dataset on every node. With `look_only`, return None if that needs work."""
        if spec.has_user_dataset:
            code = locate([spec.dataset], spec.code_dir)
            if look_only:
                return None
            return prepare_user_dataset(
                spec.dataset, spec.data_dir, code, say, for_fit=spec.uses_fit
            )
        if look_only:
            return find_prepared(spec.dataset, spec.data_dir, spec.labelling)
        return prepare_dataset(spec.dataset, spec.data_dir, say, spec.labelling)

    def try_model(self, probe: ModelProbe) -> UserModel:
        """Build the user's model where it is to run, and take a step with it."""
        return try_here(probe)

    def try_program(self, probe: ModelProbe) -> Program:
        """Run the user's program where it is to run, as far as its first `fit`."""
        return try_program_here(probe, self.machine)

    @abstractmethod
    def check(self, spec: RunSpec, strategy: StrategyInfo, layout: Layout) -> None:
        """Raise InfeasibleError if these workers cannot be started here."""


@dataclass(frozen=True)
class Stop:
    """A Stop asks a run to save a checkpoint and end."""

    failure: Failure
    grace_seconds: float = 20.0
    """The workers get this long to save. A spot VM has 30 s in all."""


OnEvent = Callable[[Event], None]
ShouldStop = Callable[[], Stop | None]


@dataclass(frozen=True, kw_only=True)
class Launch:
    """A Launch holds what a launcher needs for one attempt at a job."""

    job: Job
    folder: RunFolder
    on_event: OnEvent
    should_stop: ShouldStop = lambda: None
    earlier_seconds: float = 0.0


class Launcher(Target):
    """A Launcher starts and supervises a job's workers while the command waits."""

    @abstractmethod
    def launch(self, launch: Launch) -> Failure | None:
        """Run the job in fresh processes, none of which outlives the call. None means success."""

    def hosts(self, job: Job) -> list[str]:
        return [socket.gethostname()]


def named_variables(site: Site) -> dict[str, str]:
    """Return the environment variables that --env and --interface ask for."""
    variables = {"NCCL_SOCKET_IFNAME": site.interface} if site.interface else {}
    for name, given, value in (text.partition("=") for text in site.env):
        if not given and name not in os.environ:
            raise InputError(f"--env names {name}, which is not set.", f"Write --env {name}=VALUE.")
        variables[name] = value if given else os.environ[name]
    return variables


def try_here(probe: ModelProbe) -> UserModel:
    framework = probe.spec.framework
    function = entry_points.TRY_MODULE if framework == "torch" else entry_points.TRY_MODEL
    environ = environ_for(framework, os.environ) | {"CUDA_VISIBLE_DEVICES": ""}
    reply = call_in_subprocess(function, probe.model_dump_json(), environ=environ)
    return UserModel.model_validate_json(reply)


def try_program_here(probe: ModelProbe, machine: Machine) -> Program:
    # Scripts often look for a GPU before anything else.
    with_gpus = cuda_environment(os.environ | recorded_variables(machine.variables))
    reply = call_in_subprocess(entry_points.TRY_PROGRAM, probe.model_dump_json(), environ=with_gpus)
    return Program.model_validate_json(reply)
