"""`tfdist doctor` checks that machines can train, and can verify each strategy on them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from tfdist.cli.command_classes import command, option
from tfdist.cli.shared_flags import format_option, out_option
from tfdist.cli.spec_flags import data_options, single_values, site_options, spec_option, take_site
from tfdist.cli.streams import show
from tfdist.report.console import activity
from tfdist.report.document import rows_document
from tfdist.report.tables import Column
from tfdist.spec.launchers import QUEUE_OPTIONS
from tfdist.spec.run_spec import make_spec
from tfdist.spec.strategies import AUTO, STRATEGIES, canonical_strategy
from tfdist.util.errors import InputError
from tfdist.util.wording import counted, listed

_COLUMNS = [
    Column("host", "Host"),
    Column("name", "Check"),
    Column("status", "Status"),
    Column("finding", "Finding"),
]


@command(
    "tfdist doctor",
    "tfdist doctor --hosts a:8,b:8 --verify",
    common=("--verify", "--strategy", "--hosts"),
)
@option(
    "--verify",
    is_flag=True,
    help="Also train a small model under every strategy, and compare with one device's weights.",
)
@spec_option("strategy", "The strategies to verify, as a comma list. Default: all.")
@spec_option("dataset", "Also check that this dataset can be found.")
@data_options()
@spec_option("device_type")
@option(
    "--nccl-timeout",
    type=click.IntRange(1, 86_400),
    default=120,
    metavar="SECONDS",
    help="How long NCCL may take to open a communicator and sum.",
)
@site_options(without=QUEUE_OPTIONS)
@out_option("Keep the logs of --verify in this folder.", default=None)
@format_option
def doctor(
    verify: bool,
    strategy: str | None,
    nccl_timeout: int,
    out: Path | None,
    output_format: str,
    **options: Any,
) -> None:
    """Check this machine, ssh hosts or a Slurm allocation.

    Looks at versions, GPUs and their links, CUDA's libraries, shared memory, Horovod, ports and
    data, and sums through NCCL. Exits with status 1 if a check fails.
    """
    from tfdist.doctor.examine import ALL, examine
    from tfdist.doctor.verify import verify as verify_strategies
    from tfdist.launch.selection import open_launcher
    from tfdist.report.progress import show_progress

    site, spec = take_site(options), make_spec(single_values(options))
    if (strategy or out) and not verify:
        raise InputError("--strategy and --out do nothing without --verify.", "Add --verify.")
    names = [canonical_strategy(name) for name in (strategy or "").split(",") if name.strip()]
    names = list(STRATEGIES) if not names or AUTO in names else names
    with activity() as say:
        launcher = open_launcher(site, say)
    with launcher:
        with activity() as say:
            findings = examine(launcher, site, spec, nccl_timeout, say)
        if verify and any(check.status == "failed" for _, check in findings):
            click.echo("Nothing was verified, since a check failed.", err=True)
        elif verify:
            with show_progress(tally=False) as progress:
                checks = verify_strategies(
                    launcher, spec.device_type, names, out, progress, progress.say
                )
            findings += [(ALL, check) for check in checks]

    rows = [{"host": host} | asdict(check) for host, check in findings]
    if output_format in ("table", "markdown"):
        rows = [row | {"finding": f"{row['finding']} {row['fix']}".strip()} for row in rows]
    show(rows_document(rows, _COLUMNS, json_key="checks", answer=[_answer(rows)]), output_format)
    if any(check.status == "failed" for _, check in findings):
        click.get_current_context().exit(1)


def _answer(rows: list[dict[str, Any]]) -> str:
    for status, words in (("failed", "failed"), ("warning", "gave a warning")):
        if names := [row["name"] for row in rows if row["status"] == status]:
            total = counted(len(rows), "check")
            return f"{len(names):,} of {total} {words}: {listed(dict.fromkeys(names))}."
    return "No check failed or gave a warning."
