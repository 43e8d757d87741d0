"""`tfdist allreduce` times the collective alone, wherever training can run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tfdist.cli.command_classes import command, option
from tfdist.cli.shared_flags import (
    figure_option,
    out_option,
    repeats_option,
    rerun_option,
    result_options,
    results_argument,
)
from tfdist.cli.spec_flags import (
    as_axes,
    command_line,
    site_options,
    spec_option,
    spec_options,
    take_site,
)
from tfdist.cli.streams import note_beside, show, warn, write_chart
from tfdist.report.console import activity
from tfdist.spec.run_spec import OPTIONS
from tfdist.util.errors import InputError

if TYPE_CHECKING:
    from tfdist.results.reading import Result
    from tfdist.study.runner import Observer

_GROUPS = ("Distribution", "All-reduce", "Faults")
_MODEL_OPTIONS = ("model", "input_shape", "classes", "code_dir", "loss")
_IGNORED = {
    name for name, one in OPTIONS.items() if one.group not in _GROUPS and name not in _MODEL_OPTIONS
} | {"checkpoint_every"}


@command(
    "tfdist allreduce --strategy mirrored,multiworker:ring --max-size 16MB",
    "tfdist allreduce --hosts a:8,b:8 --strategy multiworker:nccl,horovod --devices 8,16",
    "tfdist allreduce results --format json",
    common=("--strategy", "--devices", "--max-size", "--model", "--repeats", "--out"),
)
@results_argument("[DIR|FILE...]", required=False)
@option("--max-size", metavar="SIZE", help="The largest message, such as 16MB. Default: 256MB.")
@spec_option("devices", "Replicas over all nodes. Default: 2, or the cluster.")
@spec_options(without={*_IGNORED, "devices"})
@site_options(without=("stage_data", "stage_dir"))
@out_option()
@repeats_option(1)
@rerun_option
@figure_option()
@result_options
def allreduce(
    paths: tuple[Path, ...], figure: Path | None, output_format: str, out: Path, **options: Any
) -> None:
    """Measure the latency and bandwidth of each strategy's all-reduce.

    It sums messages from 1 KB up, then the gradients of --model, and checks every sum. Options take
    comma lists. tfdist predict uses the results that it finds in its folders. With DIR, or a FILE
    of nccl-tests' output, it shows those results and measures nothing.
    """
    from tfdist.results.reading import read_inputs
    from tfdist.results.store import Store
    from tfdist.study.allreduce_study import run_allreduce
    from tfdist.study.executor import Executor

    if paths:
        source_of = click.get_current_context().get_parameter_source
        if any(source_of(name) is ParameterSource.COMMANDLINE for name in options):
            raise InputError(
                f"{paths[0]} names stored results, and the other flags are for measuring.",
                f"To measure into it, use --out {paths[0]}.",
            )
        _show(read_inputs(paths, warn), output_format, figure)
        return
    executor = Executor(
        store=Store(out),
        site=take_site(options),
        rerun=options.pop("rerun"),
        command=command_line(),
        warn=warn,
        activity=activity,
        progress=_progress,
    )
    size, repeats = options.pop("max_size"), options.pop("repeats")
    result = run_allreduce(executor, as_axes(options), size, repeats)
    if result.queued:
        click.echo(f"Points still to come: {result.queued}. Run the same command later.", err=True)
    elif result.is_chief and result.records:
        _show(result.records, output_format, figure or executor.store.figures / "collectives.png")
    if any(record.failure_kind for record in result.records):
        click.get_current_context().exit(1)


def _show(records: Sequence["Result"], output_format: str, figure: Path | None) -> None:
    from tfdist.analysis.summary import summarise
    from tfdist.report.documents.allreduce_document import benchmarks_document, note_lines

    summary = summarise(records)
    if not summary.benchmarks:
        raise InputError(
            "these results hold no all-reduce benchmark.",
            "Measure one with tfdist allreduce --out DIR, or give the output of all_reduce_perf.",
        )
    show(benchmarks_document(summary.benchmarks), output_format)
    note_beside(note_lines(summary.benchmarks), output_format)
    if figure and any(one.timings for one in summary.benchmarks):
        from tfdist.report.figures.allreduce_figures import collectives_chart

        write_chart(collectives_chart(summary), figure)


@contextmanager
def _progress(chief: bool) -> Iterator["Observer"]:
    from tfdist.report.progress import AllReduceProgress

    with activity() as say:
        yield AllReduceProgress(say, quiet=not chief)
