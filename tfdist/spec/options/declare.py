"""Provide the parts that an option is declared with."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tfdist.util.errors import InputError, suggest
from tfdist.util.files import expand_home


class Options(BaseModel):
    # The validator is built when first used, since --help reads only the fields.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Option:
    """An Option holds what the command line and the results need to know of a RunSpec field."""

    group: str
    metavar: str
    help: str
    role: Literal["setting", "size", "operational"] = "setting"
    """A setting splits series, a size is a point of a series, and the rest change no result."""
    internal: bool = False
    """A command sets an internal option itself, so it is neither a flag nor a key of a study."""
    affects: Literal["learning", "speed", "both"] = "both"
    """This says whether the option changes what is learned, the speed of a step, or both.

    `tfdist recommend` takes over a run's accuracy only if the two agree in all that affect both.
    """


def _shape(value: Any) -> Any:
    if isinstance(value, str):
        value = re.split(r"\s*[,x×]\s*", value.strip().lower())
    if isinstance(value, list | tuple) and len(value) != 3:
        raise ValueError("it takes height, width and channels, such as 32,32,3")
    return value


def _lower(value: Any) -> Any:
    if isinstance(value, bool):  # TOML may say `xla = true`.
        return "on" if value else "off"
    return value.strip().lower() if isinstance(value, str) else value


Choice = BeforeValidator(_lower)
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Devices = Annotated[int, Field(ge=1, le=4096)]
Side = Annotated[int, Field(ge=1, le=4096)]
Amount = Annotated[int, Field(ge=0, le=2**31 - 1)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Shape = Annotated[tuple[Side, Side, Side], BeforeValidator(_shape)]
UserPath = Annotated[Path, AfterValidator(lambda path: expand_home(path).absolute())]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@cache
def options_of(model: type[Options]) -> dict[str, Option]:
    """Return the options that a user can give."""
    return {name: one for name, one in all_options_of(model).items() if not one.internal}


@cache
def all_options_of(model: type[Options]) -> dict[str, Option]:
    return {
        name: next(item for item in field.metadata if isinstance(item, Option))
        for name, field in model.model_fields.items()
    }


Declared = TypeVar("Declared", bound=Options)


def unknown_option(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"there is no option named {name!r}.", suggest(name, known))


def validated(model: type[Declared], values: Mapping[str, Any]) -> Declared:
    """Validate `values`, turning any complaint into an InputError that names the option."""
    options = all_options_of(model)
    for name, value in values.items():
        if name not in options:
            raise unknown_option(name, options_of(model))
        # Pydantic would read TOML's `true` as the number 1.
        if isinstance(value, bool) and options[name].metavar:
            raise InputError(f"{flag(name)} cannot be true or false.", options[name].help)
    try:
        return model(**values)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        value = first["input"] if isinstance(values[name], tuple) else values[name]
        rule = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        rule = rule.partition(", unable to")[0]
        raise InputError(
            f"{flag(name)} cannot be {value!r}: {rule}.", f"{flag(name)}: {options[name].help}"
        ) from None
