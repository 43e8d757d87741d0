"""Declare what is trained, and on which data."""

import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tfdist.spec.code_names import is_function, is_users, refuse_near_miss
from tfdist.spec.datasets import DATASETS, TFDS_PREFIX, dataset_info
from tfdist.spec.labelling import Labelling
from tfdist.spec.models import MODELS
from tfdist.spec.options.code_files import spell_out_files
from tfdist.spec.options.declare import Choice, Option, Options, Shape, Side, UserPath
from tfdist.util.errors import InputError, suggest

SYNTHETIC = "synthetic"
DEFAULT_DATASET_SIZE = 50_000

_DATASET_NAMES = (SYNTHETIC, *DATASETS, f"{TFDS_PREFIX}NAME")


def _model(text: str) -> str:
    refuse_near_miss("--model", name := text.strip())
    if name.lower().endswith((".h5", ".hdf5", ".pb")):
        raise InputError(
            f"--model cannot be {text!r}: the only files it takes end in .keras.",
            "Load it in Keras and save it under such a name.",
        )
    if is_users(name):
        return name
    name = name.lower().replace("-", "_")
    if name not in MODELS:
        raise InputError(f"there is no model named {text!r}.", suggest(name, MODELS))
    return name


def _loss(text: str | None) -> str | None:
    if text is not None:
        refuse_near_miss("--loss", text := text.strip())
    return text or None


def _dataset(text: str) -> str:
    refuse_near_miss("--dataset", text.strip())
    if is_function(text.strip()):
        return text.strip()
    name, slash, config = text.strip().partition("/")
    name = name.lower().replace("-", "_") + slash + config
    try:
        return name if name == SYNTHETIC else dataset_info(name).name
    except InputError:
        cause = f"there is no dataset named {text!r}."
        raise InputError(cause, suggest(name, _DATASET_NAMES)) from None


def _labels(text: str | None) -> str | None:
    fix = r"Put brackets round the label in a regular expression, as in 'names:^(\d+)_'."
    try:
        pattern = Labelling(text).name_pattern
    except (re.error, OverflowError) as error:
        raise InputError(f"--labels cannot be {text!r}: {error}.", fix) from None
    if pattern and not pattern.groups:
        raise InputError(f"--labels {text} does not say which part of a name is the label.", fix)
    return text or None


def _arguments(value: Any) -> Any:
    """Write a script's arguments, given as words or as a shell would take them, in one way."""
    if value is None:
        return None
    words = map(str, value) if isinstance(value, list | tuple) else shlex.split(str(value))
    return shlex.join(words) or None


class WorkloadOptions(Options):
    script: Annotated[
        str | None,
        Option(
            "Workload", "FILE.py", "Your own script, which calls Keras's fit. It needs no edit."
        ),
    ] = None
    script_args: Annotated[
        str | None,
        BeforeValidator(_arguments),
        Option("Workload", "TEXT", "The script's arguments. They may also follow --, unquoted."),
    ] = None
    model: Annotated[
        str,
        AfterValidator(_model),
        Option(
            "Workload",
            "NAME",
            f"One of {', '.join(MODELS)}; or your own, as pkg.module:function, "
            "FILE.py:function or FILE.keras.",
        ),
    ] = "resnet50"
    loss: Annotated[
        str | None,
        AfterValidator(_loss),
        Option(
            "Workload",
            "NAME",
            "One of Keras's, pkg.module:function or FILE.py:function. "
            "Default: the compiled model's, or else cross-entropy.",
        ),
    ] = None
    dataset: Annotated[
        str,
        AfterValidator(_dataset),
        Option(
            "Workload",
            "NAME",
            f"One of {', '.join(_DATASET_NAMES)}; or pkg.module:function or FILE.py:function.",
        ),
    ] = SYNTHETIC
    data_dir: Annotated[
        UserPath | None,
        Option(
            "Workload",
            "PATH",
            "Original files, a TFDS folder, class folders or a CSV file.",
            "operational",
        ),
    ] = None
    labels: Annotated[
        str | None,
        AfterValidator(_labels),
        Option(
            "Workload",
            "SOURCE",
            "Where a folder's labels are: folders, names, names:PATTERN, a list's COLUMN, FILE or "
            "FILE:COLUMN. Default: as its structure shows.",
            "operational",
        ),
    ] = None
    train_on: Annotated[
        str | None,
        Option("Workload", "NAME", "The training folder or list in --data-dir.", "operational"),
    ] = None
    validate_on: Annotated[
        str | None,
        Option(
            "Workload",
            "NAME",
            "The validation folder or list, or none to hold out a tenth.",
            "operational",
        ),
    ] = None
    code_dir: Annotated[
        UserPath | None,
        Option(
            "Workload",
            "PATH",
            "Where your modules and .keras file are, if not in the current folder.",
            "operational",
        ),
    ] = None
    image_size: Annotated[
        Side | None, Option("Workload", "PIXELS", "Resize images to this height and width.")
    ] = None
    input_shape: Annotated[
        Shape | None,
        Option("Workload", "H,W,C", "Shape of synthetic images. Default: the model's usual one."),
    ] = None
    classes: Annotated[
        Annotated[int, Field(ge=2, le=1_000_000)] | None,
        Option(
            "Workload",
            "N",
            "Classes of synthetic data or a pipeline. Default: the model's usual number.",
        ),
    ] = None
    dataset_size: Annotated[
        Annotated[int, Field(ge=1, le=100_000_000)] | None,
        Option("Workload", "N", f"Examples in a synthetic epoch. Default: {DEFAULT_DATASET_SIZE}."),
    ] = None
    augment: Annotated[
        Literal["none", "crop-flip", "resized-crop"],
        Choice,
        Option(
            "Workload",
            "",
            "crop-flip pads by 4 pixels, crops at random and mirrors. resized-crop, for large "
            "images, takes a random part, resizes it and mirrors.",
        ),
    ] = "none"
    cutout: Annotated[
        Annotated[int, Field(ge=0, le=4096)],
        Option(
            "Workload", "PIXELS", "Cutout: zero a square with this side in each training image."
        ),
    ] = 0
    augment_copies: Annotated[
        Annotated[int, Field(ge=1, le=1024)],
        Option(
            "Workload", "M", "Batch augmentation: M differently augmented copies of each example."
        ),
    ] = 1

    @model_validator(mode="before")
    @classmethod
    def _spell_out_files(cls, values: Any) -> Any:
        return spell_out_files(values) if isinstance(values, Mapping) else values

    @property
    def augments(self) -> bool:
        """Tell whether training images are changed at random."""
        return self.augment != "none" or self.cutout > 0

    @property
    def has_user_model(self) -> bool:
        return self.script is not None or self.model not in MODELS

    @property
    def subject(self) -> str:
        """Name what is trained: the script, or else the model."""
        return self.script or self.model

    @property
    def has_user_dataset(self) -> bool:
        return is_function(self.dataset)

    @property
    def needs_probe(self) -> bool:
        """Tell whether only building the model and its loss can show that they work."""
        return self.model not in MODELS or self.loss is not None

    @property
    def has_user_code(self) -> bool:
        return self.has_user_model or self.needs_probe or self.has_user_dataset

    @property
    def needs_images(self) -> bool:
        return not self.has_user_model or self.augments or self.image_size is not None

    def resized(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape at which the model sees an example that is stored with `shape`."""
        return (self.image_size, self.image_size, *shape[2:]) if self.image_size else shape
