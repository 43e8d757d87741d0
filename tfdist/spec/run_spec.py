"""A RunSpec holds every option of a run. Each is declared once, in `options/`.

The flag, the TOML key, validation, a run's identity and its series all follow from its field.
A default is part of the stored format: runs are identified by the options that differ from it,
so a new option needs a default that behaves as before, and no default may ever change.
"""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from tfdist.spec.code_names import is_keras_file
from tfdist.spec.datasets import DATASETS
from tfdist.spec.labelling import Labelling
from tfdist.spec.models import MODELS
from tfdist.spec.options.code_files import CODE_OPTIONS
from tfdist.spec.options.declare import (
    Option,
    UserPath,
    all_options_of,
    flag,
    options_of,
    validated,
)
from tfdist.spec.options.distribution import DistributionOptions
from tfdist.spec.options.extra_measurements import DiagnosisOptions
from tfdist.spec.options.faults import FaultOptions
from tfdist.spec.options.length import LengthOptions, Mode
from tfdist.spec.options.recipe import OPTIMIZER_RATES, POLICIES, RecipeOptions
from tfdist.spec.options.target import TargetOptions
from tfdist.spec.options.workload import SYNTHETIC, WorkloadOptions
from tfdist.spec.strategies import STRATEGY_OPTIONS, options_obeyed, resolve_strategy
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.frameworks import Framework

__all__ = [
    "BENCHMARK_REPEATS",
    "OPTIONS",
    "OUTPUT_OPTIONS",
    "PATH_OPTIONS",
    "SYNTHETIC",
    "TENSORFLOW_OPTIONS",
    "Mode",
    "RunSpec",
    "flag",
    "make_spec",
    "parse_accuracy",
]

BENCHMARK_REPEATS = 3
USER_MODEL_RATE = 0.01  # This is Keras's default for SGD.
OUTPUT_OPTIONS = ("save_weights", "save_model")
"""These options name files that the chief writes wherever the user says."""
TENSORFLOW_OPTIONS = frozenset({"xla", "kernels", "inter_op_threads"})
_NOT_FOR_SCRIPTS = {
    *Labelling._fields,
    *("data_dir", "image_size", "input_shape", "classes", "dataset_size"),
    *("augment", "cutout", "augment_copies", "zero_gamma", "label_smoothing"),
}


# Pydantic lists the fields of the last base first.
class RunSpec(
    FaultOptions,
    DiagnosisOptions,
    TargetOptions,
    RecipeOptions,
    LengthOptions,
    DistributionOptions,
    WorkloadOptions,
):
    """A RunSpec is everything that the user asked of one run. None means "choose for me"."""

    defaulted: Annotated[
        tuple[str, ...],
        Field(exclude=True),
        Option(
            "Workload",
            "NAMES",
            "The options that were left out, and that the user's program may settle.",
            "operational",
            internal=True,
        ),
    ] = ()

    @model_validator(mode="after")
    def _check_script(self) -> Self:
        if self.script_args and not self.script:
            raise InputError(
                f"there is no script to take the arguments {self.script_args}.",
                "Give --script FILE.py, or put a flag before each value.",
            )
        for name in CODE_OPTIONS if self.script else ():
            if getattr(self, name) != RunSpec.model_fields[name].default:
                raise InputError(
                    f"--script and {flag(name)} were both given, and a script has its own {name}.",
                    f"Leave one out. If {flag(name)} is meant for the script, put it after --.",
                )
        if self.script and self.trainer == "builtin":
            raise InputError(
                "a script trains with its own fit, so it cannot take --trainer builtin.",
                "Leave that out, or give --model a function that builds the model.",
            )
        return self

    @model_validator(mode="after")
    def _check_validation(self) -> Self:
        needs = {
            "--target-accuracy": self.target_accuracy,
            "--lr-decay plateau": self.lr_decay.startswith("plateau"),
        }
        for option, given in needs.items():
            if given and not (self.epochs or self.script):
                raise InputError(
                    f"{option} needs validation, and only a run of whole epochs has that.",
                    "Give --epochs, the most that the run may take.",
                )
        return self

    @property
    def framework(self) -> Framework:
        return resolve_strategy(self.strategy, clustered=False).topology.framework

    @property
    def asynchronous(self) -> bool:
        return resolve_strategy(self.strategy, clustered=False).topology.asynchronous

    @property
    def uses_fit(self) -> bool:
        return self.trainer == "fit" or self.script is not None

    @property
    def outputs(self) -> dict[str, Path]:
        return {name: path for name in OUTPUT_OPTIONS if (path := getattr(self, name))}

    @property
    def default_repeats(self) -> int:
        """Return the repeats in a matrix. A full run costs too much to be repeated unasked."""
        return BENCHMARK_REPEATS if self.is_benchmark else 1

    def settings(self) -> dict[str, Any]:
        """Return the options that define this run's series, without those at their default."""
        settings = {
            name: value
            for name, default in _SETTING_DEFAULTS.items()
            if (value := getattr(self, name)) != default
        }
        if not self.stop_at_target:  # Then only reports read it, and the training is the same.
            settings.pop("target_accuracy", None)
        if not self.uses_fit:
            settings.pop("overrides", None)
        return settings

    def idle_options(self) -> set[str]:
        """Return the options that would do nothing, given the others."""
        synthetic, may_fit = self.dataset == SYNTHETIC, self.trainer != "builtin"
        loose = self.dataset in DATASETS and DATASETS[self.dataset].loose_images
        does_nothing = {
            "data_dir": synthetic,
            **dict.fromkeys(Labelling._fields, not loose),
            "input_shape": not synthetic,
            "classes": not (synthetic or (self.has_user_dataset and may_fit)),
            "overrides": not (self.has_user_model and may_fit),
            "kernels": self.uses_fit,
            "dataset_size": not synthetic,
            "base_batch_size": self.lr_scaling == "none",
            "nesterov": self.optimizer == "adam",
            "lars_trust": self.optimizer != "lars",
            "weight_decay_on": not self.weight_decay,
            "zero_gamma": not (self.model in MODELS and MODELS[self.model].residual),
            "bn_momentum": self.has_user_model,
            "stop_at_target": self.target_accuracy is None,
        }
        of_other_strategies = STRATEGY_OPTIONS - options_obeyed(self.strategy)
        if self.framework != "tensorflow":
            of_other_strategies |= TENSORFLOW_OPTIONS
        idle = {name for name, is_idle in does_nothing.items() if is_idle} | of_other_strategies
        return idle | _NOT_FOR_SCRIPTS if self.script else idle

    @property
    def labelling(self) -> Labelling:
        return Labelling(self.labels, self.train_on, self.validate_on)

    def in_mode(self, mode: Mode) -> Self:
        """Return the options that give one device the same batch in this mode of scaling."""
        batch = self.global_batch_size or self.batch_size
        strong, weak = (batch, None) if mode == "strong" else (None, batch)
        return self.model_copy(update={"global_batch_size": strong, "batch_size": weak})

    def settings_but_mode(self) -> Hashable:
        """Return a value that is equal for the strong and the weak series of one batch."""
        return tuple(self.in_mode("weak").settings().items())

    def without(self, names: Iterable[str]) -> Self:
        """Return a copy with these options at their defaults."""
        return self.model_copy(update={name: RunSpec.model_fields[name].default for name in names})

    @property
    def base_learning_rate(self) -> float:
        """Return the rate of tfdist's own optimizer, before any scaling."""
        for_sgd = USER_MODEL_RATE if self.has_user_model else MODELS[self.model].learning_rate
        return self.learning_rate or OPTIMIZER_RATES.get(self.optimizer, for_sgd)

    def check_policy(self, policy: str) -> None:
        """Raise InfeasibleError if `policy`, which the user's layers have, is not --precision."""
        if self.precision != "fp32" and policy != POLICIES[self.precision]:
            how = "was saved with" if is_keras_file(self.model) else "sets its layers to"
            raise InfeasibleError(
                f"{self.model} {how} {policy}, so it cannot run in {self.precision}.",
                "Leave out --precision, or give --model a function that leaves the policy alone.",
            )

    def changed(self, **changes: Any) -> "RunSpec":
        """Return a copy with these changes, and validate it, which `model_copy` does not."""
        return make_spec(self.model_dump() | changes)


OPTIONS = options_of(RunSpec)
PATH_OPTIONS = tuple(
    name for name, field in RunSpec.model_fields.items() if field.annotation == UserPath | None
)
_SETTING_DEFAULTS = {
    name: RunSpec.model_fields[name].default
    for name, option in all_options_of(RunSpec).items()
    if option.role == "setting"
}


def make_spec(values: Mapping[str, Any]) -> RunSpec:
    """Validate `values`, turning any complaint into an InputError that names the option."""
    return validated(RunSpec, values)


def parse_accuracy(value: float | str | None) -> float | str | None:
    """Parse and check a report's --target-accuracy as a run's would be."""
    return make_spec({"epochs": 1, "target_accuracy": value}).target_accuracy
