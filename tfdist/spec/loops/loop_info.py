"""A LoopInfo describes a training loop to code that must not import its framework."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tfdist.spec.families.topology import StrategyInfo
from tfdist.spec.job import Job, Tuning
from tfdist.spec.layout import DeviceType
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.stored import Stored
from tfdist.spec.user_facts import UserModel
from tfdist.util.frameworks import Framework

NodeFacts = dict[str, bool | str]
"""These are whatever a loop must know of a node in order to choose its settings."""

LoopSettings = Mapping[str, bool | str]
"""These are the values of a loop's `settings`, by name."""

FrameworkFailure = Literal["out_of_memory", "collective_timeout"]


@dataclass(frozen=True, kw_only=True)
class LoopInfo:
    """A LoopInfo says when a loop runs, what it needs, and what a record says of it.

    A loop that has settings of its own, or a framework with errors of its own, subclasses it.
    """

    name: str
    factory: str
    """This is the `module:Class` of its `Loop`, which only workers import."""
    applies: Callable[[RunSpec, StrategyInfo], bool]
    framework: Framework = "tensorflow"
    packages: Mapping[str, str] = field(default_factory=dict)
    """These map each distribution whose version identifies a run to its name in messages."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Every worker gets these environment variables."""
    recorded_variables: tuple[str, ...] = ()
    """These environment variables change its results, so records keep them."""
    settings: type[Stored] = Stored
    """Its fields are the loop's part of a record. Reports name them by their titles."""
    unranked: tuple[str, ...] = ()
    """A ranking lets these settings differ: they change no speed, or follow from variables."""
    uneven_batches: bool = False
    """This says whether a global batch need not divide across the devices."""

    def entry_point(self, spec: RunSpec) -> str:
        """Return the `module:Class` of the `Task` that each worker runs."""
        return self.factory

    def examine_node(self) -> NodeFacts:
        """Look at this machine, which is one that will run the workers."""
        return {}

    def tune(
        self, spec: RunSpec, device_type: DeviceType, node: NodeFacts, user_model: UserModel | None
    ) -> Tuning:
        """Choose the values of `settings`, and the variables that bring them about."""
        return Tuning()

    def check_spec(self, spec: RunSpec) -> None:
        """Raise InfeasibleError for what can be refused before any data is prepared."""

    def check(self, job: Job) -> None:
        """Raise InfeasibleError if the loop cannot run `job`."""

    def can_overlap(self, spec: RunSpec, settings: LoopSettings) -> bool:
        """Say whether gradients appear one by one, so that the early ones can be sent meanwhile."""
        return spec.accumulate == 1

    def step_revision(self, device_type: str | None, policy: str, settings: LoopSettings) -> int:
        """Raise this where a release changes a step's speed, and its checkpoints still serve.

        `policy` is the precision that ran, as Keras names it.
        """
        return 1

    def fallbacks(self, spec: RunSpec, settings: LoopSettings) -> list[str]:
        """Word each way in which a run's `settings` fell short of what `spec` asked for."""
        return []

    def speed_up(self, spec: RunSpec, settings: LoopSettings, device_type: str) -> str | None:
        """Name a flag that should speed up a run that is bound by compute, if there is one."""
        return None

    def usual_settings(self, device_type: str | None) -> Mapping[str, object]:
        """Return the settings of a run that asks for nothing special.

        Such runs are ranked together, whichever loop made them.
        """
        return {}

    def compared(self, settings: LoopSettings) -> dict[str, bool | str]:
        """Return the settings that ranked points must share, by the names that reports give."""
        return {
            self.settings.model_fields[name].title or name: value
            for name, value in settings.items()
            if name not in self.unranked
        }

    def failure_kind(self, error: Exception) -> FrameworkFailure | None:
        """Recognise an exception of the framework, which may itself have failed to load."""
        return None
