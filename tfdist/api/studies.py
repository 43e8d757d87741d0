"""Run studies from Python."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from tfdist.analysis.cost import DEFAULT_PROJECT_EPOCHS, check_project_epochs
from tfdist.analysis.prices.pricing import PRICE_OPTIONS, Pricing
from tfdist.api.reports import PathLike, Report, warn
from tfdist.report.console import activity
from tfdist.report.progress import show_progress
from tfdist.results.store import Store
from tfdist.spec.options.declare import unknown_option, validated
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import OPTIONS
from tfdist.study.caps import Caps
from tfdist.study.dispatch import StudyResult, silence
from tfdist.study.executor import Executor
from tfdist.study.repeats import REPEAT_OPTIONS, Repeats
from tfdist.study.reuse import Rerun
from tfdist.study.study import Study, as_axis
from tfdist.study.study_files import load_study
from tfdist.util.errors import InputError, suggest


def run_study(
    study: PathLike | None = None,
    *,
    out: PathLike = "results",
    repeats: int | str | None = None,
    quiet: bool = False,
    **options: Any,
) -> Report:
    """Run a study file, a ready-made study or, with neither, the matrix that `options` make.

    `options` are the flags of `tfdist run`, with underscores. A list is an axis. What is already in
    `out` is not run again. A run that fails is a row with that status, not an exception.
    """
    given = _given(options)
    asked = Repeats.of(_plain(repeats), *(given.pop(name, None) for name in REPEAT_OPTIONS[1:]))
    executor, project_epochs = _take_executor(out, quiet, given)
    _check_names(given, (*OPTIONS, "mode"))
    axes = {name: as_axis(name, value) for name, value in given.items()}
    matrix = (Study() if study is None else load_study(os.fspath(study))).overridden(axes, asked)
    return _report(executor, executor.matrix(matrix), project_epochs)


def train(*, out: PathLike = "results", quiet: bool = False, **options: Any) -> Report:
    """Run once, as `tfdist train` does. Raises InfeasibleError if the run cannot be made here."""
    given = _given(options)
    executor, project_epochs = _take_executor(out, quiet, given)
    _check_names(given, OPTIONS)
    return _report(executor, executor.train(Study.single(given, warn)), project_epochs)


def _take_executor(out: PathLike, quiet: bool, options: dict[str, Any]) -> tuple[Executor, int]:
    """Build the executor, removing from `options` all that does not belong to the study."""
    site = {name: options.pop(name) for name in Site.model_fields if name in options}
    for name, value in site.items():
        if Site.model_fields[name].default == ():
            site[name] = (value,) if isinstance(value, str) else tuple(value)
        elif isinstance(value, list):
            site[name] = ",".join(map(str, value))
    pricing = Pricing.of(**{name: options.pop(name) for name in PRICE_OPTIONS if name in options})
    check_project_epochs(project_epochs := options.pop("project_epochs", DEFAULT_PROJECT_EPOCHS))
    if (rerun := options.pop("rerun", "missing")) not in get_args(Rerun):
        raise InputError(f"rerun cannot be {rerun!r}.", suggest(str(rerun), get_args(Rerun)))
    executor = Executor(
        store=Store(Path(out)),
        site=validated(Site, site),
        rerun=rerun,
        caps=Caps.of(options.pop("max_time", None), options.pop("max_cost", None), pricing),
        warn=warn,
        activity=silence if quiet else activity,
        progress=lambda chief: show_progress(quiet=quiet or not chief),
    )
    return executor, project_epochs


def _report(executor: Executor, result: StudyResult, project_epochs: int) -> Report:
    if result.stopped or result.queued:
        warn(result.stopped or f"{result.queued} points are still in the queue.")
    return Report._of(result.records, executor.caps.pricing, project_epochs, result.standing)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options as plain values, without those that are None and so not given."""
    return {name: _plain(value) for name, value in options.items() if value is not None}


def _check_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown_option(name, known)


def _plain(value: Any) -> Any:
    """Convert ranges and NumPy's values to the lists and numbers that a study file has."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple | range) else value
