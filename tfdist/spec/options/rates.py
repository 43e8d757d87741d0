"""Parse the words that name a warm-up or a decay of the learning rate.

Each is one word with its numbers, such as gradual:5 or step:30/60/80, so that an axis lists only
the combinations that make sense. A comma would split that axis, hence the slashes.
"""

import re
from dataclasses import dataclass
from typing import Any

from tfdist.util.wording import counted

SCALING_POWERS = {"none": 0.0, "linear": 1.0, "sqrt": 0.5}
MAX_NUMBER = 100_000
MAX_DROPS = 30

# These give each kind the numbers that it has when none are given.
_WARMUPS = {"none": (), "stepping": (5.0,), "gradual": (5.0,), "gradual-epoch": (5.0,)}
_DECAYS = {
    "none": (),
    "step": (30.0, 60.0, 80.0),
    "exponential": (0.94,),
    "cosine": (),
    "polynomial": (2.0,),
    "plateau": (5.0,),
}
_SEPARATORS = re.compile(r"[\s/;]+")


@dataclass(frozen=True)
class Rule:
    kind: str
    numbers: tuple[float, ...] = ()

    def __str__(self) -> str:
        numbers = "/".join(f"{number:.12g}" for number in self.numbers)
        return f"{self.kind}:{numbers}" if numbers else self.kind


def parse_warmup(value: Any) -> Rule:
    """Parse a warm-up, or raise a ValueError whose text can follow the value in a message."""
    text = str(value).strip().lower()
    if text[:1].isdigit():
        text = "none" if text == "0" else f"gradual:{text}"
    rule = _parse(text, _WARMUPS)
    if rule.kind != "gradual":
        _check_whole(rule)
    return rule


def parse_decay(value: Any) -> Rule:
    """Parse a decay, or raise a ValueError whose text can follow the value in a message."""
    text = str(value).strip().lower()
    if text[:1].isdigit():
        # A lone number is what a comma leaves of 30,60,80, which would be three runs.
        if not _SEPARATORS.search(text):
            raise ValueError("write the epochs of the drops without commas, as step:30/60/80")
        text = f"step:{text}"
    rule = _parse(text, _DECAYS)
    if rule.kind in ("step", "plateau"):
        _check_whole(rule)
    if rule.kind == "exponential" and rule.numbers[0] >= 1:
        raise ValueError("the factor per epoch must be below 1")
    return rule


def split_recipe(value: Any) -> dict[str, str]:
    """Return the two options that a recipe such as linear+gradual:5 stands for."""
    scaling, plus, warmup = (part.strip() for part in str(value).lower().partition("+"))
    scaling = "none" if scaling == "naive" else scaling
    if scaling not in SCALING_POWERS:
        raise ValueError("it should start with naive, linear or sqrt")
    return {"lr_scaling": scaling, "lr_warmup": str(parse_warmup(warmup)) if plus else "none"}


def _parse(text: str, kinds: dict[str, Any]) -> Rule:
    kind, _, rest = (part.strip() for part in text.replace("_", "-").partition(":"))
    if kind not in kinds:
        raise ValueError(f"it should be one of {', '.join(kinds)}")
    if not rest:
        return Rule(kind, kinds[kind])
    words = _SEPARATORS.split(rest)
    most = MAX_DROPS if kind == "step" else len(kinds[kind])
    if len(words) > most:
        limit = f"at most {counted(most, 'number')}" if most else "no number"
        raise ValueError(f"{kind} takes {limit}")
    try:
        numbers = sorted({float(word) for word in words})
    except ValueError:
        raise ValueError(f"it should look like {Rule(kind, kinds[kind])}") from None
    if not all(0 < number <= MAX_NUMBER for number in numbers):
        raise ValueError(f"its numbers must be above 0 and at most {MAX_NUMBER:,}")
    return Rule(kind, tuple(numbers))


def _check_whole(rule: Rule) -> None:
    if not all(number.is_integer() for number in rule.numbers):
        raise ValueError(f"{rule.kind} counts whole epochs")
