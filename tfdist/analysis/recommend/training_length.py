"""Say how long the training is that a recommendation is for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tfdist.analysis.accuracy import parse_target
from tfdist.analysis.cost import MAX_PROJECT_EPOCHS
from tfdist.analysis.equal_work import full_epochs
from tfdist.analysis.point import Point
from tfdist.spec.options.target import MetricTarget
from tfdist.util.errors import InputError


@dataclass(frozen=True, kw_only=True)
class TrainingLength:
    """A TrainingLength is a number of epochs, or a target.

    The points must have been summarised with that target.
    """

    epochs: int | None = None
    target_accuracy: float | str | None = None
    examples: int | None = None
    """This is the size of an epoch, if it replaces the one that the runs recorded."""
    of_script: bool = False
    """This says that the epochs are the script's own, so that its command needs no --epochs."""

    @classmethod
    def of_points(cls, points: Sequence[Point], examples: int | None) -> Self:
        """Take the epochs that the script of `points` trains for when it is left alone."""
        # Only a run to the end shows the epochs of later calls of fit.
        asked = [
            full_epochs(point) if point.epochs == point.script_epochs else point.script_epochs
            for point in points
            if point.script_epochs
        ]
        return cls(epochs=max(asked, default=None), examples=examples, of_script=True)

    @property
    def target(self) -> MetricTarget | None:
        return parse_target(self.target_accuracy)

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.target_accuracy is None):
            raise InputError(
                "the training needs one length.", "Give either --epochs N or --target-accuracy X."
            )
        if self.epochs is not None and not 1 <= self.epochs <= MAX_PROJECT_EPOCHS:
            raise InputError(
                f"--epochs cannot be {self.epochs}.", f"Give 1 to {MAX_PROJECT_EPOCHS:,}."
            )
        if self.target_accuracy and self.examples:
            raise InputError(
                "epochs to a target accuracy hold only for the dataset that was trained on.",
                "Leave out --dataset-size, or give --epochs.",
            )
