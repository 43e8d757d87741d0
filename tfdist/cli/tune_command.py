"""`tfdist tune` searches for this machine's fastest processes, threads and batch size."""

from pathlib import Path
from typing import Any

import click

from tfdist.cli.command_classes import command, option, together
from tfdist.cli.shared_flags import format_option, out_option, repeats_option
from tfdist.cli.spec_flags import (
    command_line,
    single_values,
    site_options,
    spec_option,
    spec_options,
    take_site,
)
from tfdist.cli.streams import show, warn, write_chart
from tfdist.spec.launchers import QUEUE_OPTIONS
from tfdist.spec.run_spec import OUTPUT_OPTIONS
from tfdist.study.study import BATCH_OPTIONS, Study

_NOT_TUNED = ("epochs", "nodes", "devices_per_node", *OUTPUT_OPTIONS)
# These options get another help text, since their usual defaults do not hold here.
_SEARCHED = {
    "strategy": "The strategy to tune. Default: mirrored on GPUs, multiworker:ring on CPUs.",
    "devices": "Hold the replicas at this number. Default: searched.",
    "threads": "Hold the threads per worker process at this number. Default: searched.",
    "inter_op_threads": "Hold the ops that a worker may run at once at this. Default: searched.",
    "fusion_threshold_mb": "horovod: hold the fusion buffer at this size. Default: searched.",
    "batch_size": "Batch per device at which processes and threads are compared.",
    "global_batch_size": "Batch over all devices at which processes and threads are compared.",
}


@command(
    "tfdist tune --model resnet20 --strategy horovod --out results/tune",
    "tfdist run results/tune/tuned.toml --epochs 10",
    common=(
        *("--script", "--model", "--dataset", "--strategy", "--max-batch-size"),
        *("--max-step-seconds", "--repeats", "--out"),
    ),
)
@spec_options(without={*_NOT_TUNED, *_SEARCHED})
@together(*(spec_option(name, text) for name, text in _SEARCHED.items()))
@site_options(without=QUEUE_OPTIONS)
@option(
    "--max-batch-size",
    type=click.IntRange(1, 2**24),
    default=2**16,
    metavar="N",
    help="The largest batch per device to try.",
)
@option(
    "--max-step-seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=5,
    metavar="SECONDS",
    help="Try no larger batch once a step takes longer than this.",
)
@repeats_option(3)
@out_option()
@format_option
def tune(
    max_batch_size: int,
    max_step_seconds: float,
    repeats: int,
    out: Path,
    output_format: str,
    **options: Any,
) -> None:
    """Find the fastest processes, threads and batch size.

    Searches this machine for one model, then writes the best setting as a study file, tuned.toml.
    """
    from tfdist.launch.selection import open_launcher
    from tfdist.report.documents.tune_document import describe, findings, tune_document
    from tfdist.report.figures.tune_figure import tune_chart
    from tfdist.report.progress import show_progress
    from tfdist.results.record import FAILURES_THAT_ARE_RESULTS
    from tfdist.results.store import Store
    from tfdist.study.earlier_length import keep_earlier_length
    from tfdist.study.runner import Runner
    from tfdist.study.settle import settle
    from tfdist.study.study_files import save_study
    from tfdist.study.tune import Limits, Search, measure_with
    from tfdist.study.tune_layouts import layouts

    site = take_site(options)
    given = single_values(options)
    asked, store = Study.single(given, warn), Store(out)
    store.create()
    with (
        store.lock(),
        show_progress(tally=False) as progress,
        open_launcher(site, progress.say) as launcher,
    ):
        (asked,) = settle([asked], launcher, progress.say)
        (asked,) = keep_earlier_length([asked], store, warn, {*_SEARCHED, "workers_per_node"})
        candidates = layouts(asked, given, launcher)
        runner = Runner(launcher, store, progress, command=command_line())
        limits = Limits(repeats, max_batch_size, max_step_seconds)
        measure = measure_with(runner, launcher, progress.say)
        hold_batch = any(name in given for name in BATCH_OPTIONS)
        result = Search(measure, limits, progress.say).run(candidates, hold_batch=hold_batch)
        save_study(store.tuned_study, result.best.spec, f"Tuned: {describe(result.best)}")

    show(tune_document(result), output_format)
    if output_format in ("json", "csv"):
        click.echo("\n".join(findings(result)), err=True)
    write_chart(tune_chart(result), store.figures / "tune.png")
    click.echo(f"Study file, for tfdist run: {store.tuned_study}", err=True)
    # Running out of memory or diverging is what some trials are there to find.
    if any(
        trial.point.failure_kind not in (None, *FAILURES_THAT_ARE_RESULTS)
        for trial in result.trials
    ):
        click.get_current_context().exit(1)
