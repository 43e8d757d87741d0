"""Turn what `tfdist shortlist` is given into trainings, tracing the model or script if need be."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tfdist.analysis.equal_work import work
from tfdist.analysis.shortlist.roofline import half_precision
from tfdist.analysis.shortlist.trainings import (
    KnownTraining,
    trainings_of_points,
    trainings_of_rows,
    unmeasured,
)
from tfdist.analysis.summary import summarise
from tfdist.data.prepare import prepare_dataset
from tfdist.launch.launcher import Say
from tfdist.launch.selection import find_launcher, target_class
from tfdist.results.imported.column_choice import ColumnChoice, ColumnsGiven, normalise_name
from tfdist.results.imported.gpu_speed_tables import SPEED_KEYS, read_gpu_speeds
from tfdist.results.reading import read_results, split_inputs
from tfdist.spec.anatomy import Subject
from tfdist.spec.datasets import dataset_info
from tfdist.spec.footprint import UNTRACED, Footprint
from tfdist.spec.labelling import Labelling
from tfdist.spec.models import MODELS
from tfdist.spec.options.length import DEFAULT_BATCH_SIZE
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import SYNTHETIC, RunSpec, flag, make_spec
from tfdist.study.inspection import anatomy_of, choose_subject
from tfdist.study.workloads import Workloads
from tfdist.util.errors import InputError
from tfdist.util.grouping import grouped
from tfdist.util.wording import listed

MAX_SERIES = 2000
# Each trace takes seconds, and a measured speed serves without one.
MOST_TRACES = 4
_HERE = Site(launcher="local")
_OF_THE_DATA = ("dataset", "image_size", "input_shape", "classes", "script_args")
# Published versions of one model differ by less than these factors.
_OTHER_FLOPS, _OTHER_SIDE = 1.5, 1.1

Warn = Callable[[str], None]


def known_trainings(
    paths: Sequence[Path],
    given: Mapping[str, Any],
    series: str | None,
    say: Say,
    warn: Warn,
    columns: ColumnsGiven = None,
) -> list[KnownTraining]:
    """Return a training for each series at `paths`, or one for the run's options in `given`."""
    spec, named = make_spec(given), bool(given.keys() & {"model", "script"})
    if not (paths or named):
        raise InputError(
            "there is nothing to estimate.",
            "Give --script FILE.py or --model NAME, or results or a table from one GPU.",
        )
    if not named and (
        stray := [name for name in (*_OF_THE_DATA, "data_dir", *Labelling._fields) if name in given]
    ):
        raise InputError(
            f"{flag(stray[0])} describes what to trace, and nothing is named.",
            "Add --model NAME or --script FILE.py, or leave it out.",
        )
    measured, others = _read(paths, warn, columns)
    chosen = [one for one in measured if _matches(one, spec, given, series)]
    if named:
        trace = cache(lambda one: _traced(one, say, own_batch="batch_size" not in given))
        pairs = ((one, trace(_spec_for(one, spec, given))) for one in chosen)
        found = [_joined(one, traced) for one, traced in pairs if _is_as_large(one, traced)]
        if paths and not found:
            warn(
                f"no speed of {spec.subject} with these options on one GPU was found, so "
                "datasheets alone are used."
            )
        found = found or [trace(spec)]
    else:
        found = _traced_if_built_in(chosen or _on_no_gpu(measured, others, series), say)
    if len(found) > MAX_SERIES:
        cause = f"there are {len(found):,} series, and the limit is {MAX_SERIES:,}."
        raise InputError(cause, "Choose some with --series TEXT.")
    if "batch_size" in given:
        return [replace(one, batch_size=spec.batch_size, batch_was_given=True) for one in found]
    return found


def _read(
    paths: Sequence[Path], warn: Warn, columns: ColumnsGiven
) -> tuple[list[KnownTraining], list[KnownTraining]]:
    """Return the trainings with a speed on one GPU, and one of each work that has run at all."""
    folders, tables = split_inputs(paths)
    points = summarise(read_results(folders, warn)).points
    choice = ColumnChoice(columns, SPEED_KEYS)
    rows = [row for path in tables for row in read_gpu_speeds(path, warn, choice)]
    choice.check_used()
    ran = grouped((point for point in points if point.effective_strategy), work)
    measured = [*trainings_of_points(points, warn), *trainings_of_rows(rows)]
    return measured, [unmeasured(alike[0]) for alike in ran.values()]


def _matches(
    training: KnownTraining, spec: RunSpec, given: Mapping[str, Any], series: str | None
) -> bool:
    half = half_precision(training.precision) or "fp32"
    model = normalise_name(training.model or spec.subject)
    ran = training.spec or spec
    return (
        (series or "").casefold() in training.series.casefold()
        and all(getattr(ran, name) == getattr(spec, name) for name in given.keys() & _OF_THE_DATA)
        and ("precision" not in given or half == spec.precision)
        and (given.keys().isdisjoint({"model", "script"}) or model == normalise_name(spec.subject))
    )


def _on_no_gpu(
    measured: Sequence[KnownTraining], others: Sequence[KnownTraining], series: str | None
) -> list[KnownTraining]:
    """Return the built-in models of results that have no speed on one GPU."""
    if measured:
        names = listed((one.series for one in measured), most=10)
        raise InputError("no series matches --series and --precision.", f"There are {names}.")
    built_in = [one for one in others if one.spec and not one.spec.has_user_code]
    if chosen := [one for one in built_in if (series or "").casefold() in one.series.casefold()]:
        return chosen[:MOST_TRACES]
    raise InputError(
        "these results hold no speed on one GPU.",
        "Give --script FILE.py or --model NAME, to estimate from datasheets.",
    )


def _traced_if_built_in(trainings: Sequence[KnownTraining], say: Say) -> list[KnownTraining]:
    """Trace the built-in models of stored runs. The user's code runs only when it is named."""
    traced: dict[RunSpec, Footprint | None] = {}
    found = []
    for one in trainings:
        step = _step_options(one.spec) if one.spec and not one.spec.has_user_code else None
        if step and step not in traced and len(traced) < MOST_TRACES:
            traced[step] = _traced(step, say).footprint
        found.append(replace(one, footprint=traced.get(step) if step else None))
    return found


def _step_options(spec: RunSpec) -> RunSpec:
    names = {"model", "dataset", "input_shape", "image_size", "classes", "precision", "data_dir"}
    return make_spec(spec.model_dump(include={*names, *Labelling._fields}, exclude_defaults=True))


def _spec_for(training: KnownTraining, spec: RunSpec, given: Mapping[str, Any]) -> RunSpec:
    """Return the options to trace a measured series with: its own, under those that were given."""
    own = training.spec.model_dump(include={"script_args"}) if training.spec else {}
    if training.spec and not spec.script:
        own = _step_options(training.spec).model_dump(exclude_defaults=True)
    half = {"precision": training.precision} if half_precision(training.precision) else {}
    return make_spec({**own, **half, **given})


def _is_as_large(measured: KnownTraining, traced: KnownTraining) -> bool:
    """Say whether a speed can be of the traced step, by its operations or its size of image."""
    if measured.spec:  # Its options were compared already.
        return True
    ours, theirs = (one.flops if one else None for one in (measured.counted, traced.demand))
    pairs = ((ours, theirs, _OTHER_FLOPS), (measured.image_size, traced.image_size, _OTHER_SIDE))
    return all(1 / most < one / other < most for one, other, most in pairs if one and other)


def _joined(measured: KnownTraining, traced: KnownTraining) -> KnownTraining:
    return replace(
        measured,
        footprint=traced.footprint,
        spec=measured.spec or traced.spec,
        batch_size=measured.batch_size or traced.batch_size,
        examples=measured.examples or traced.examples,
        epochs=traced.epochs,
        unit=traced.unit,
    )


def _traced(spec: RunSpec, say: Say, *, own_batch: bool = False) -> KnownTraining:
    """Trace the step that `spec` trains with. `own_batch` lets a program keep its batch."""
    training = KnownTraining(
        series=spec.subject,
        precision=half_precision(spec.precision) or "tf32",
        batch_size=spec.batch_size or DEFAULT_BATCH_SIZE,
        model=spec.subject,
        spec=spec,
        unit="examples" if spec.script or spec.has_user_model else "images",
    )
    if spec.script or spec.has_user_dataset:
        with target_class(find_launcher(_HERE, None)).open(_HERE, None, say) as here:
            on_cpu = spec.changed(trainer="fit", device_type="cpu")
            program = Workloads(here, say).program(on_cpu, wants_footprint=True)
        return replace(
            training,
            footprint=program.footprint,
            batch_size=program.batch_size if own_batch else training.batch_size,
            examples=program.examples or None,
            epochs=program.epochs if spec.script else None,
        )
    say(f"Tracing a step of {spec.model}")
    subject, examples = _subject(spec, say)
    footprint = anatomy_of(subject.model_copy(update={"precision": spec.precision})).footprint
    side = subject.input_shape[0] if subject.input_shape else None
    if not footprint.traced:
        say(f"Note: {UNTRACED}")
    return replace(training, footprint=footprint, examples=examples, image_size=side)


def _subject(spec: RunSpec, say: Say) -> tuple[Subject, int | None]:
    """Return the model as a run would build it, and the size of an epoch. Nothing is downloaded."""
    shape: tuple[int, ...] | None = spec.input_shape
    classes, examples = spec.classes, None
    if spec.dataset != SYNTHETIC:
        info = dataset_info(spec.dataset)
        data = (
            info
            if info.published
            else prepare_dataset(spec.dataset, spec.data_dir, say, spec.labelling)
        )
        shape, classes, examples = data.shape, data.classes, data.train_size
    if spec.has_user_model:
        sides = shape and spec.resized(shape)
        # A function that takes no number of classes is refused one, so only the user's is given.
        own = Subject(
            name=spec.model, input_shape=sides, classes=spec.classes, code_dir=spec.code_dir
        )
        return own, examples
    text = ",".join(map(str, spec.resized(shape or MODELS[spec.model].input_shape)))
    return choose_subject(spec.model, text, str(classes) if classes else None), examples
