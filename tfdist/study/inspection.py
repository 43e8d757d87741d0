"""Check what `tfdist inspect` is asked to count, and have it counted in another process."""

import os
import re
from collections.abc import Callable, Mapping

from tfdist.data.prepare import prepare_dataset, prepare_user_dataset
from tfdist.spec import entry_points
from tfdist.spec.anatomy import Anatomy, Subject
from tfdist.spec.models import BLOCKS, MODELS
from tfdist.spec.run_spec import SYNTHETIC, make_spec
from tfdist.usercode.locate import locate
from tfdist.util.errors import InputError, NeedsFitError, suggest
from tfdist.util.subprocess_call import call_in_subprocess

MAX_NUMBER = 65_536
MAX_NUMBERS = 200


def anatomy_of(subject: Subject) -> Anatomy:
    dissect = entry_points.DISSECT_USER_MODEL if subject.is_users else entry_points.DISSECT_MODEL
    environ = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    reply = call_in_subprocess(dissect, subject.model_dump_json(), environ=environ)
    return Anatomy.model_validate_json(reply)


def with_data(
    subject: Subject, options: Mapping[str, str | None], say: Callable[[str], None]
) -> Subject:
    """Return `subject` as a run with these options of the data would build it."""
    spec = make_spec(
        {**options, "dataset": options["dataset"] or SYNTHETIC, "code_dir": subject.code_dir}
    )
    if spec.dataset == SYNTHETIC:
        if spec.data_dir:
            raise InputError("--data-dir needs a dataset.", "Name one, such as --dataset folder.")
        return subject
    if not subject.is_users or subject.input_shape or subject.classes:
        raise InputError(
            "--dataset is for your own model, in place of --input-shape and --classes.",
            "Leave out --dataset, and give those two.",
        )
    if spec.has_user_dataset:
        code = locate([spec.dataset], spec.code_dir)
        try:
            data = prepare_user_dataset(spec.dataset, spec.data_dir, code, say)
        except NeedsFitError as error:
            fix = "Leave out --dataset, and give --input-shape and --classes if they are needed."
            raise InputError(error.cause, fix) from None
    else:
        data = prepare_dataset(spec.dataset, spec.data_dir, say, spec.labelling)
    return subject.model_copy(update={"data": data, "code_dir": spec.code_dir})


def choose_subject(
    model: str,
    input_shape: str | None = None,
    classes: str | None = None,
    filters: str | None = None,
    kernel_sizes: str | None = None,
    code_dir: str | None = None,
) -> Subject:
    if re.search(r"[.:/]", model):  # No built-in name has these.
        if filters or kernel_sizes:
            flag = "--filters" if filters else "--kernel-sizes"
            raise InputError(f"{flag} does not apply to {model}.", "Leave it out.")
        return _user_subject(model.strip(), input_shape, classes, code_dir)
    name = model.strip().lower().replace("-", "_")
    if name not in MODELS and name not in BLOCKS:
        raise InputError(f"there is no model named {model!r}.", suggest(name, [*MODELS, *BLOCKS]))
    spec = make_spec({"input_shape": input_shape, "classes": classes})
    given = {"--classes": classes, "--filters": filters, "--kernel-sizes": kernel_sizes}
    allowed = BLOCKS[name].option if name in BLOCKS else "--classes"
    for flag, value in given.items():
        if value is not None and flag != allowed:
            raise InputError(
                f"{flag} does not apply to {name}.", f"Leave it out, or use {allowed}."
            )
    if name in BLOCKS:
        shape = spec.input_shape or BLOCKS[name].input_shape
        return Subject(name=name, input_shape=shape, numbers=_numbers(name, given[allowed]))
    info = MODELS[name]
    shape = spec.input_shape or info.input_shape
    if (side := min(shape[:2])) < info.min_size:
        raise InputError(
            f"{name} needs images of at least {info.min_size} pixels, and these have {side}.",
            f"Use --input-shape {info.min_size},{info.min_size},{shape[2]} or more.",
        )
    return Subject(name=name, input_shape=shape, classes=spec.classes or info.classes)


def _user_subject(
    model: str, input_shape: str | None, classes: str | None, code_dir: str | None
) -> Subject:
    spec = make_spec({"model": model, "classes": classes, "code_dir": code_dir})
    shape = None if input_shape is None else _any_shape(input_shape)
    return Subject(name=spec.model, input_shape=shape, classes=spec.classes, code_dir=spec.code_dir)


def _any_shape(text: str) -> tuple[int, ...]:
    """Parse a shape of any rank, since the user's model need not take images."""
    sides = re.split(r"\s*[,x×]\s*", text.strip().lower())
    if not all(re.fullmatch(r"[1-9][0-9]{0,5}", side) for side in sides):
        raise InputError(
            f"--input-shape cannot be {text!r}.",
            "Give the shape of one example, such as 32,32,3 or 128.",
        )
    return tuple(map(int, sides))


def _numbers(name: str, text: str | None) -> tuple[int, ...]:
    block = BLOCKS[name]
    if text is None:
        return block.default
    try:
        numbers = tuple(map(int, text.split(",")))
    except ValueError:
        numbers = ()
    counts = range(1, MAX_NUMBERS + 1) if block.any_count else [len(block.default)]
    if len(numbers) not in counts or not all(1 <= number <= MAX_NUMBER for number in numbers):
        count = f"up to {MAX_NUMBERS}" if block.any_count else len(block.default)
        raise InputError(
            f"{block.option} cannot be {text!r}: {name} takes {count} whole numbers "
            f"from 1 to {MAX_NUMBER:,}.",
            f"Give {block.meaning}, as in {block.option} {','.join(map(str, block.default))}.",
        )
    return numbers
