"""Describe what a run trained: its trainer, its examples, and what tfdist replaced."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tfdist.analysis.point import Point
from tfdist.spec.prepared_data import DataSummary
from tfdist.spec.run_spec import SYNTHETIC, RunSpec

if TYPE_CHECKING:
    from tfdist.results.record import RunRecord

SYNTHETIC_STAND_IN = (
    "Synthetic data stood in for yours, so no input pipeline was timed. Give --dataset."
)
_CHANNELS = (1, 3, 4)
_OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "lars": "LARS"}


def trainer_of(spec: RunSpec) -> str:
    return "fit" if spec.uses_fit else "builtin"


def is_users_training(spec: RunSpec) -> bool:
    """Say whether the model or the data is the user's, which the two trainers treat differently."""
    return spec.has_user_model or spec.has_user_dataset


def shown_value(spec: RunSpec, name: str) -> Any:
    """Return an option as outputs show it. A script stands for the model, and has no dataset."""
    if name == "model":
        return spec.subject
    if name == "trainer":
        return trainer_of(spec)
    return None if name == "dataset" and spec.script else getattr(spec, name)


def unit_of(spec: RunSpec, data: DataSummary | None) -> str | None:
    """Return "images" or "examples", or None for a run that never saw the user's data."""
    if spec.needs_images or not (spec.has_user_dataset or spec.dataset == SYNTHETIC):
        return "images"
    if data is None:
        return None
    return "images" if len(data.shape) == 3 and data.shape[-1] in _CHANNELS else "examples"


def common_unit(points: Iterable[Point]) -> str:
    """Return "images" if that is what all `points` count, and otherwise "examples"."""
    return "images" if {point.unit for point in points} - {None} == {"images"} else "examples"


def substitutions(record: "RunRecord") -> Iterator[str]:
    """Yield a sentence for each part of the user's training that tfdist replaced."""
    spec = record.spec
    if record.status == "skipped":
        return
    if spec.uses_fit:
        yield from record.fit.substituted if record.fit else ()
    else:
        yield from _by_builtin_trainer(spec)
    if spec.has_user_model and not spec.script and spec.dataset == SYNTHETIC:
        yield SYNTHETIC_STAND_IN


def _by_builtin_trainer(spec: RunSpec) -> Iterator[str]:
    """Infer from the spec what was replaced, since that trainer's records do not say."""
    keras = spec.framework == "tensorflow"
    can_fit = keras and not spec.asynchronous
    if spec.has_user_model and keras:
        rate = spec.base_learning_rate
        yield (
            f"tfdist's built-in trainer ran the model with {_OPTIMIZERS[spec.optimizer]} at a rate "
            f"of {rate:g}, in place of any compiled optimizer and rate, and dropped any compiled "
            "metrics."
        ) + " --trainer fit keeps them." * can_fit
    if spec.has_user_dataset:
        yield (
            "tfdist's built-in trainer turned the dataset into arrays before training, so any "
            "input pipeline of its own was not timed, and may be slower."
        ) + " --trainer fit times it." * can_fit
