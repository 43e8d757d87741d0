"""`tfdist train`, `scale` and `run` train once, over a matrix of flags, or from a study file."""

from typing import TYPE_CHECKING, Any

import click

from tfdist.cli.command_classes import command, option, together
from tfdist.cli.completion import offer
from tfdist.cli.price_flags import pricing_from
from tfdist.cli.reporting import REPORT_OPTIONS, report_options, show_report
from tfdist.cli.shared_flags import COST, RESULTS, duration_option, out_option, rerun_option
from tfdist.cli.spec_flags import (
    as_axes,
    command_line,
    single_values,
    site_options,
    spec_options,
    take_site,
)
from tfdist.cli.streams import note_beside, show, warn
from tfdist.report.console import activity
from tfdist.study.repeats import (
    AUTO,
    DEFAULT_MAX_REPEATS,
    DEFAULT_TOLERANCE,
    REPEAT_OPTIONS,
    Repeats,
)
from tfdist.study.study import MODES, Study
from tfdist.study.study_files import load_study, ready_made

if TYPE_CHECKING:
    from tfdist.study.dispatch import PointPreview, StudyResult
    from tfdist.study.executor import Executor

_COMMON = (
    *("--script", "--model", "--dataset", "--data-dir", "--strategy", "--devices"),
    *("--batch-size", "--global-batch-size", "--epochs", "--seconds", "--hosts", "--out"),
)
_COMMON_OF_A_MATRIX = (*_COMMON, "--mode", "--repeats", "--dry-run")

_run_options = together(
    spec_options(),
    site_options(),
    out_option(),
    rerun_option,
    option(
        "--dry-run",
        is_flag=True,
        help="List the points, what they should take and any Slurm scripts; run nothing.",
    ),
    report_options,
    duration_option("--max-time", "Checkpoint and stop after this long, such as 45m or 2h."),
    option(
        "--max-cost",
        type=float,
        metavar="USD",
        section=COST,
        help="Checkpoint and stop once this command's runs have cost this much.",
    ),
)

_matrix_options = together(
    option(
        "--mode",
        metavar=",".join(MODES),
        shell_complete=offer(MODES),
        help="strong fixes the global batch, and weak the batch per device. "
        "Default: as the batch flags imply.",
    ),
    option(
        "--repeats",
        metavar=f"N|{AUTO}",
        shell_complete=offer([AUTO]),
        section=RESULTS,
        help=f"Runs per point, each in fresh processes. {AUTO} repeats each until it is within "
        "--tolerance and its comparisons are settled. Default: 3 for a benchmark, 1 with --epochs.",
    ),
    option(
        "--tolerance",
        metavar="PERCENT",
        section=RESULTS,
        help=f"With --repeats {AUTO}: a difference in speed that does not matter. "
        f"Default: {DEFAULT_TOLERANCE:.0%}.",
    ),
    option(
        "--max-repeats",
        metavar="N",
        section=RESULTS,
        help=f"With --repeats {AUTO}: the most runs per point. Default: {DEFAULT_MAX_REPEATS}.",
    ),
    option("--no-figures", is_flag=True, help="Do not draw into figures/ of the results folder."),
)


@command(
    "tfdist train --model resnet20 --strategy multiworker:ring --devices 2",
    "tfdist train --model convnet --dataset fashion_mnist --epochs 5 --save-model net.keras",
    "tfdist train --script examples/train.py --strategy horovod --devices 4 -- --dropout 0.2",
    common=_COMMON,
)
@_run_options
def train(dry_run: bool, **options: Any) -> None:
    """Train once, and store and show the result.

    Under TF_CONFIG, SageMaker, srun or mpirun it joins that cluster. Otherwise it starts its own
    workers: here, on --hosts, or through Slurm.
    """
    executor, report = _take_executor(options)
    spec = Study.single(single_values(options), executor.warn)
    if dry_run:
        _show_plan(executor.dry_train(spec), executor, report["output_format"])
    else:
        result = executor.train(spec)
        for record in result.records if spec.script and result.is_chief else ():
            log = executor.store.folder(record.id).worker_log(0)
            if log.exists():
                click.echo(f"What the script printed: {log}", err=True)
        _conclude(result, figures=None, **report)


@command(
    "tfdist scale --model resnet20 --strategy mirrored,multiworker:ring --devices 1,2 "
    "--mode strong,weak --batch-size 64",
    "tfdist scale --hosts a:8,b:8 --strategy horovod --devices 1,8,16 --precision fp32,fp16",
    "tfdist scale --script examples/train.py --strategy mirrored,multiworker:ring --devices 1,2",
    common=_COMMON_OF_A_MATRIX,
)
@_matrix_options
@_run_options
def scale(**options: Any) -> None:
    """Run every combination of the given values, and show how each series scales.

    Any option of a run takes a comma list. Each run is stored as it ends, and the same command
    again does only what is missing.
    """
    _run_matrix(Study(), **options)


@command(
    "tfdist run quickstart",
    "tfdist run strong-vs-weak --devices 1,2 --seconds 5 --out results/short",
    "tfdist run strategies/horovod-scaling.toml --dry-run",
    common=_COMMON_OF_A_MATRIX,
)
@click.argument("study", metavar="STUDY.toml|NAME", shell_complete=offer(ready_made, or_path=True))
@_matrix_options
@_run_options
def run(study: str, **options: Any) -> None:
    """Run a study file, or one of those that tfdist studies lists.

    Flags override the study's values, and take comma lists as they do for scale. The defaults
    below apply only where the study says nothing. The same command again does only what is missing.
    """
    _run_matrix(load_study(study), **options)


def _run_matrix(study: Study, *, dry_run: bool, no_figures: bool, **options: Any) -> None:
    repeats = Repeats.of(*(options.pop(name) for name in REPEAT_OPTIONS))
    executor, report = _take_executor(options)
    study = study.overridden(as_axes(options), repeats)
    if dry_run:
        _show_plan(executor.dry_run(study), executor, report["output_format"])
    else:
        figures = None if no_figures else executor.store.figures
        _conclude(executor.matrix(study), figures=figures, **report)


def _show_plan(points: list["PointPreview"], executor: "Executor", output_format: str) -> None:
    from tfdist.report.documents.plan_document import plan_document, plan_warnings

    show(plan_document(points, executor.caps.pricing), output_format)
    note_beside(plan_warnings(points), output_format)


def _take_executor(options: dict[str, Any]) -> tuple["Executor", dict[str, Any]]:
    """Build the executor and the report's options, removing their values from `options`."""
    from tfdist.report.progress import show_progress
    from tfdist.results.store import Store
    from tfdist.study.caps import Caps
    from tfdist.study.executor import Executor

    report = {name: options.pop(name) for name in REPORT_OPTIONS}
    executor = Executor(
        store=Store(options.pop("out")),
        site=take_site(options),
        rerun=options.pop("rerun"),
        caps=Caps.of(options.pop("max_time"), options.pop("max_cost"), pricing_from(report)),
        command=command_line(),
        warn=warn,
        activity=activity,
        progress=lambda chief: show_progress(quiet=not chief),
    )
    return executor, report


def _conclude(result: "StudyResult", **report: Any) -> None:
    if result.queued:
        text = f"Points still to come: {result.queued}. Run the same command to see how far "
        click.echo(f"{text}they are, or without --detach to wait for them.", err=True)
    elif result.is_chief and result.records:
        show_report(result.records, standing=result.standing, **report)
        if any(record.controls and record.step_seconds for record in result.records):
            click.echo("To see where the time goes, give this --out to tfdist diagnose.", err=True)
    if result.stopped:
        click.echo(f"Stopped: {result.stopped} The same command goes on from here.", err=True)
    expected = (None, "interrupted") if result.stopped else (None,)
    if any(record.failure_kind not in expected for record in result.records):
        click.get_current_context().exit(1)
