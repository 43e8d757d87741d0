"""Declare the target that a training is to reach."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from tfdist.spec.options.declare import Option, Options
from tfdist.util.wording import listed

ACCURACY = "val_accuracy"
"""A target that is only a number is for this metric."""

_ACCURACIES = (
    *("accuracy", "acc"),
    *("sparse_categorical_accuracy", "categorical_accuracy", "binary_accuracy"),
)
_RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
# A shell takes < and > for redirections, so these spellings need no quotes.
_SPELLED = {":above:": ">", ":below:": "<"}
_CONDITION = re.compile(r"([^<>=,\s]+?)\s*([<>]=?|:above:|:below:)(.+)")
_FORMS = (
    "it should be an accuracy, such as 0.94, 94 or 94%, or a bound on a metric, such as "
    "val_auc:above:0.9 or, in quotes, 'val_loss<=0.3'"
)

_learning = partial(Option, "Training", affects="learning")


def accuracy_in(logs: Mapping[str, float | None], prefix: str = "") -> float | None:
    """Return the top-1 accuracy among Keras's logs, if they hold one under a usual name."""
    names = (prefix + name for name in _ACCURACIES)
    return next((logs[name] for name in names if name in logs), None)


@dataclass(frozen=True)
class MetricTarget:
    """A MetricTarget is a bound on one of an epoch's metrics, which it names as Keras does."""

    metric: str
    relation: str
    value: float

    @classmethod
    def of(cls, target: float | str) -> Self:
        """Parse a value of --target-accuracy, or raise ValueError."""
        text = str(target).strip()
        match = _CONDITION.fullmatch(text)
        metric, relation, amount = match.groups() if match else (ACCURACY, ">=", text)
        try:
            value = float(amount.removesuffix("%"))
        except ValueError:
            raise ValueError(_FORMS) from None
        if amount.endswith("%") or (metric == ACCURACY and value > 1):
            value = round(value / 100, 12)
        possible = 0 < value <= 1 if metric == ACCURACY else math.isfinite(value)
        if not (possible and metric.isprintable()):
            raise ValueError(_FORMS)
        return cls(metric, _SPELLED.get(relation, relation), value)

    def __str__(self) -> str:
        return f"{self.metric}{self.relation}{repr(self.value).removesuffix('.0')}"

    @property
    def accuracy(self) -> float | None:
        """Return the least validation accuracy, if that is what this asks for."""
        return self.value if (self.metric, self.relation) == (ACCURACY, ">=") else None

    @property
    def name(self) -> str:
        """Return "94%" for an accuracy, and otherwise the bound, as in "val_auc>=0.9"."""
        return f"{self.value * 100:g}%" if self.accuracy else str(self)

    @property
    def words(self) -> str:
        """Return the name as a sentence has it, as in "94% accuracy"."""
        return f"{self.name} accuracy" if self.accuracy else self.name

    def show(self, value: float) -> str:
        """Format a value of the metric."""
        return f"{value:.2%}" if self.accuracy else f"{value:.4g}"

    def value_in(self, logs: Mapping[str, float | None]) -> float | None:
        """Find the metric in an epoch's logs. The validation accuracy may have any usual name."""
        return accuracy_in(logs, "val_") if self.metric == ACCURACY else logs.get(self.metric)

    def is_met_by(self, logs: Mapping[str, float | None]) -> bool:
        value = self.value_in(logs)
        return value is not None and bool(_RELATIONS[self.relation](value, self.value))

    def best(self, values: Iterable[float | None]) -> float | None:
        """Return the value that goes furthest in the bound's direction."""
        known = (value for value in values if value is not None)
        return (max if self.relation.startswith(">") else min)(known, default=None)


def missing_metric(target: float | str, names: Iterable[str]) -> str | None:
    """Return the cause and the fix if a value of --target-accuracy is for none of these metrics."""
    bound, logs = MetricTarget.of(target), dict.fromkeys(names, 0.0)
    if bound.value_in(logs) is not None:
        return None
    known = listed(logs, most=20) if logs else "nothing"
    fix = "Give --target-accuracy a bound on one of those"
    if bound.metric.startswith("val_") and not any(name.startswith("val_") for name in logs):
        fix += ", or give fit some validation data"
    return f"the target needs {bound.metric}, and the run measures {known}. {fix}."


def _stored(value: Any) -> Any:
    """Write a target in one way, since it may name a run: a fraction, or else the bound as text."""
    if value is None:
        return None
    target = MetricTarget.of(value)
    return target.accuracy or str(target)


class TargetOptions(Options):
    target_accuracy: Annotated[
        float | str | None,
        BeforeValidator(_stored),
        _learning(
            "X",
            "Report the epochs, time and cost to this validation accuracy, or to a bound on any "
            "metric, such as 'val_auc>=0.9' or val_loss:below:0.3.",
        ),
    ] = None
    stop_at_target: Annotated[
        bool, _learning("", "End the run with the epoch that reaches --target-accuracy.")
    ] = False

    @property
    def target(self) -> MetricTarget | None:
        return None if self.target_accuracy is None else MetricTarget.of(self.target_accuracy)
