"""Declare how the weights are updated, and what is kept of the result."""

from collections.abc import Mapping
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

POLICIES = {"fp32": "float32", "fp16": "mixed_float16", "bf16": "mixed_bfloat16"}
"""This gives Keras's name for each --precision."""

_RATE = "Learning rate"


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


def _keras_file(path: Path | None) -> Path | None:
    if path and path.suffix != ".keras":
        raise ValueError("Keras loads it only if its name ends in .keras")
    return path


class RecipeOptions(Options):
    learning_rate: Annotated[
        Positive | None,
        Option(
            _RATE,
            "RATE",
            "Before scaling. Default: the model's own for SGD (0.01 to 0.1), "
            f"{OPTIMIZER_RATES['lars']:g} for LARS, {OPTIMIZER_RATES['adam']:g} for Adam.",
            affects="learning",
        ),
    ] = None
    lr_scaling: Annotated[
        Literal["none", "linear", "sqrt"],
        Choice,
        Option(_RATE, "", "How the rate grows with the global batch.", affects="learning"),
    ] = "none"
    base_batch_size: Annotated[
        Count,
        Option(
            _RATE,
            "N",
            "The global batch at which scaling leaves the rate as it is.",
            affects="learning",
        ),
    ] = 256
    lr_warmup: Annotated[
        str,
        BeforeValidator(lambda value: str(parse_warmup(value))),
        Option(
            _RATE,
            "KIND:EPOCHS",
            "none, stepping:5, gradual:5 (rises each step) or gradual-epoch:5.",
            affects="learning",
        ),
    ] = "none"
    lr_recipe: Annotated[
        str | None,
        Field(exclude=True),
        Option(
            _RATE,
            "SCALING+WARMUP",
            "--lr-scaling and --lr-warmup as one axis, such as naive, linear or linear+gradual:5.",
            affects="learning",
        ),
    ] = None
    """This shorthand sets `lr_scaling` and `lr_warmup`, and is always None once validated."""
    lr_decay: Annotated[
        str,
        BeforeValidator(lambda value: str(parse_decay(value))),
        Option(
            _RATE,
            "KIND:VALUE",
            "none, step:30/60/80 (tenfold drops after these epochs), exponential:FACTOR, cosine, "
            "polynomial:POWER or plateau:EPOCHS.",
            affects="learning",
        ),
    ] = "none"

    optimizer: Annotated[
        Literal["sgd", "lars", "adam"], Choice, Option("Training", "", "The update rule.")
    ] = "sgd"
    momentum: Annotated[
        Fraction,
        Option("Training", "X", "Momentum of SGD and LARS, and Adam's beta 1.", affects="learning"),
    ] = 0.9
    nesterov: Annotated[
        bool, Option("Training", "", "Use Nesterov momentum.", affects="learning")
    ] = False
    lars_trust: Annotated[
        Positive, Option("Training", "X", "LARS's trust coefficient.", affects="learning")
    ] = 0.001
    weight_decay: Annotated[
        float,
        Field(ge=0),
        Option("Training", "X", "Adds X times each weight to its gradient.", affects="learning"),
    ] = 0.0
    weight_decay_on: Annotated[
        Literal["all", "kernels"],
        Choice,
        Option("Training", "", "kernels leaves out biases and batch norm.", affects="learning"),
    ] = "all"
    zero_gamma: Annotated[
        bool,
        Option(
            "Training",
            "",
            "Start the last batch norm of each residual block at zero.",
            affects="learning",
        ),
    ] = False
    label_smoothing: Annotated[
        Fraction,
        Option(
            "Training", "X", "Spread this share of each label over all classes.", affects="learning"
        ),
    ] = 0.0
    accumulate: Annotated[
        Count,
        Option(
            "Training", "K", "Take each device's batch in K parts, with one all-reduce for all."
        ),
    ] = 1
    bn_momentum: Annotated[
        Fraction,
        Option("Training", "X", "Momentum of batch norm's moving statistics.", affects="learning"),
    ] = 0.9
    seed: Annotated[
        int,
        Field(ge=0, le=2_000_000_000),
        Option(
            "Training",
            "N",
            "Seeds weights and data order. Repeat r uses seed + r.",
            affects="learning",
        ),
    ] = 0
    precision: Annotated[
        Literal["fp32", "fp16", "bf16"],
        Choice,
        Option("Training", "", "fp16 and bf16 are mixed: weights stay in float32."),
    ] = "fp32"
    xla: Annotated[
        Literal["auto", "on", "off"],
        Choice,
        Option("Training", "", "Compile the gradient stage.", affects="speed"),
    ] = "auto"
    kernels: Annotated[
        Literal["tuned", "stock"],
        Choice,
        Option(
            "Training",
            "",
            "stock uses Keras's own layers and TensorFlow's defaults.",
            affects="speed",
        ),
    ] = "tuned"

    deterministic: Annotated[
        bool,
        Option("Training", "", "Turn TF32 off and use only deterministic ops, which is slower."),
    ] = False
    target_accuracy: Annotated[
        float | None,
        BeforeValidator(_accuracy),
        Option(
            "Training",
            "X",
            "Report the epochs, time and cost to this validation accuracy.",
            affects="learning",
        ),
    ] = None
    stop_at_target: Annotated[
        bool,
        Option(
            "Training",
            "",
            "End the run with the epoch that reaches --target-accuracy.",
            affects="learning",
        ),
    ] = False

    save_weights: Annotated[
        UserPath | None,
        Option("Outputs", "FILE.npz", "Save the final weights as NumPy arrays.", "operational"),
    ] = None
    save_model: Annotated[
        UserPath | None,
        AfterValidator(_keras_file),
        Option("Outputs", "FILE.keras", "Save the trained model for plain Keras.", "operational"),
    ] = None
    tensorboard: Annotated[
        bool,
        Option(
            "Outputs", "", "Write TensorBoard event files into each run's folder.", "operational"
        ),
    ] = False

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
