"""Declare how the weights are updated, and what is kept of the result."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tfdist.spec.options.declare import (
    Choice,
    Count,
    Fraction,
    Option,
    Options,
    Positive,
    UserPath,
    flag,
)
from tfdist.spec.options.rates import parse_decay, parse_warmup, split_recipe
from tfdist.util.errors import InputError

OPTIMIZER_RATES = {"adam": 0.001, "lars": 1.0}
"""These are the default learning rates. SGD's default depends on the model."""

# These are Keras's defaults, which every loop of tfdist's takes.
ADAM_BETA_2, ADAM_EPSILON = 0.999, 1e-7
INITIAL_LOSS_SCALE, GROWTH_STEPS = 2.0**15, 2000

POLICIES = {"fp32": "float32", "fp16": "mixed_float16", "bf16": "mixed_bfloat16"}
"""This gives Keras's name for each --precision."""

OVERRIDING = ("optimizer", "momentum", "weight_decay", "base_batch_size")
"""For these options, the default is a value too, which may differ from the user's program's."""

_rate = partial(Option, "Learning rate", affects="learning")
_learning = partial(Option, "Training", affects="learning")
_speed = partial(Option, "Training", affects="speed")
_output = partial(Option, "Outputs", role="operational")


def _keras_file(path: Path | None) -> Path | None:
    if path and path.suffix != ".keras":
        raise ValueError("Keras loads it only if its name ends in .keras")
    return path


def _overrides(text: str | None) -> str | None:
    names = {name.strip().replace("-", "_") for name in (text or "").split("+")} - {""}
    if not names <= set(OVERRIDING):
        raise ValueError(f"it takes {', '.join(OVERRIDING)}, joined by +")
    return "+".join(sorted(names)) or None


class RecipeOptions(Options):
    learning_rate: Annotated[
        Positive | None,
        _rate(
            "RATE",
            "Before scaling. Default: the compiled rate, or the model's for SGD (0.01 to 0.1), "
            f"{OPTIMIZER_RATES['lars']:g} for LARS, {OPTIMIZER_RATES['adam']:g} for Adam.",
        ),
    ] = None
    lr_scaling: Annotated[
        Literal["none", "linear", "sqrt"],
        Choice,
        _rate("", "How the rate grows with the global batch."),
    ] = "none"
    base_batch_size: Annotated[
        Count, _rate("N", "The global batch at which scaling leaves the rate as it is.")
    ] = 256
    lr_warmup: Annotated[
        str,
        BeforeValidator(lambda value: str(parse_warmup(value))),
        _rate("KIND:EPOCHS", "none, stepping:5, gradual:5 (rises each step) or gradual-epoch:5."),
    ] = "none"
    lr_recipe: Annotated[
        str | None,
        Field(exclude=True),
        _rate(
            "SCALING+WARMUP",
            "--lr-scaling and --lr-warmup as one axis, such as naive, linear or linear+gradual:5.",
        ),
    ] = None
    """This shorthand sets `lr_scaling` and `lr_warmup`, and is always None once validated."""
    lr_decay: Annotated[
        str,
        BeforeValidator(lambda value: str(parse_decay(value))),
        _rate(
            "KIND:VALUE",
            "none, step:30/60/80 (tenfold drops after these epochs), exponential:FACTOR, cosine, "
            "polynomial:POWER or plateau:EPOCHS.",
        ),
    ] = "none"

    trainer: Annotated[
        Literal["fit", "builtin"] | None,
        Choice,
        Option(
            "Training",
            "fit|builtin",
            "Train with Keras's fit, or with tfdist's own step. Default: fit for a script, a "
            "compiled model or a pipeline of yours.",
        ),
    ] = None
    """Planning settles it. In a stored run, None is the built-in trainer."""
    optimizer: Annotated[
        Literal["sgd", "lars", "adam"],
        Choice,
        Option("Training", "", "The update rule, in place of a compiled one."),
    ] = "sgd"
    overrides: Annotated[
        str | None,
        AfterValidator(_overrides),
        Option(
            "Training",
            "NAME+NAME",
            "These options replace what you compiled even at their defaults, as if given.",
        ),
    ] = None
    """A stored run or a printed command leaves defaults out, and so needs this to say it all."""
    momentum: Annotated[
        Fraction, _learning("X", "Momentum of SGD and LARS, and Adam's beta 1.")
    ] = 0.9
    nesterov: Annotated[bool, _learning("", "Use Nesterov momentum.")] = False
    lars_trust: Annotated[Positive, _learning("X", "LARS's trust coefficient.")] = 0.001
    weight_decay: Annotated[
        float, Field(ge=0), _learning("X", "Adds X times each weight to its gradient.")
    ] = 0.0
    weight_decay_on: Annotated[
        Literal["all", "kernels"],
        Choice,
        _learning("", "kernels leaves out biases and batch norm."),
    ] = "all"
    zero_gamma: Annotated[
        bool, _learning("", "Start the last batch norm of each residual block at zero.")
    ] = False
    label_smoothing: Annotated[
        Fraction, _learning("X", "Spread this share of each label over all classes.")
    ] = 0.0
    accumulate: Annotated[
        Count,
        Option(
            "Training", "K", "Take each device's batch in K parts, with one all-reduce for all."
        ),
    ] = 1
    bn_momentum: Annotated[
        Fraction, _learning("X", "Momentum of batch norm's moving statistics.")
    ] = 0.9
    seed: Annotated[
        int,
        Field(ge=0, le=2_000_000_000),
        _learning("N", "Seeds weights and data order. Repeat r uses seed + r."),
    ] = 0
    precision: Annotated[
        Literal["fp32", "fp16", "bf16"],
        Choice,
        Option("Training", "", "fp16 and bf16 are mixed: weights stay in float32."),
    ] = "fp32"
    xla: Annotated[
        Literal["auto", "on", "off"], Choice, _speed("", "Compile the gradients and the update.")
    ] = "auto"
    torch_compile: Annotated[
        bool, _speed("", "ddp and horovod-torch: compile the model with torch.compile.")
    ] = False
    kernels: Annotated[
        Literal["tuned", "stock"],
        Choice,
        _speed("", "stock uses Keras's own layers and TensorFlow's defaults."),
    ] = "tuned"

    deterministic: Annotated[
        bool,
        Option("Training", "", "Turn TF32 off and use only deterministic ops, which is slower."),
    ] = False

    save_weights: Annotated[
        UserPath | None, _output("FILE.npz", "Save the final weights as NumPy arrays.")
    ] = None
    save_model: Annotated[
        UserPath | None,
        AfterValidator(_keras_file),
        _output("FILE.keras", "Save the trained model for plain Keras."),
    ] = None
    tensorboard: Annotated[
        bool, _output("", "Write TensorBoard event files into each run's folder.")
    ] = False

    def gives(self, name: str) -> bool:
        """Tell whether the user gave this option, so that it replaces their program's value."""
        overriding = (self.overrides or "").split("+")
        return name in overriding or getattr(self, name) != type(self).model_fields[name].default

    @model_validator(mode="before")
    @classmethod
    def _spell_out_recipe(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or (recipe := values.get("lr_recipe")) is None:
            return values
        try:
            parts = split_recipe(recipe)
        except ValueError as error:
            raise InputError(
                f"--lr-recipe cannot be {recipe!r}: {error}.",
                "Give a scaling, and after + a warm-up if you want one: linear+gradual:5.",
            ) from None
        for name in sorted(parts.keys() & values.keys()):
            raise InputError(
                f"--lr-recipe and {flag(name)} were both given, and the first sets the second.",
                "Put both scaling and warm-up in --lr-recipe, such as linear+gradual:5.",
            )
        return {**values, **parts, "lr_recipe": None}
