"""Declare the target that a training is to reach."""

from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator

from tfdist.spec.options.declare import Option, Options

_learning = partial(Option, "Training", affects="learning")


def _accuracy(value: Any) -> Any:
    """Parse an accuracy into a fraction, so that 0.94, 94 and 94% are the same."""
    if value is None:
        return None
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0
    share = round(number / 100, 12) if text.endswith("%") or number > 1 else number
    if not 0 < share <= 1:
        raise ValueError("it should be an accuracy, such as 0.94, 94 or 94%")
    return share


class TargetOptions(Options):
    target_accuracy: Annotated[
        float | None,
        BeforeValidator(_accuracy),
        _learning("X", "Report the epochs, time and cost to this validation accuracy."),
    ] = None
    stop_at_target: Annotated[
        bool, _learning("", "End the run with the epoch that reaches --target-accuracy.")
    ] = False
