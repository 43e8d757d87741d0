"""`tfdist predict` estimates throughput, time and cost at sizes that were not run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from tfdist.analysis.cost import DEFAULT_PROJECT_EPOCHS, MAX_PROJECT_EPOCHS
from tfdist.cli.command_classes import command, option
from tfdist.cli.price_flags import price_options, pricing_from
from tfdist.cli.shared_flags import devices_option, number_list, prediction_options
from tfdist.cli.streams import note_beside, show, warn, write_chart
from tfdist.report.console import tracked_series
from tfdist.util.errors import InputError
from tfdist.util.garbage import paused_gc
from tfdist.util.wording import printable


@command(
    "tfdist predict results --devices 16,32 --instance aws:p4d.24xlarge --epochs 90",
    "tfdist predict results --backtest",
)
@devices_option()
@option(
    "--epochs",
    "--project-epochs",
    type=click.IntRange(1, MAX_PROJECT_EPOCHS),
    default=DEFAULT_PROJECT_EPOCHS,
    metavar="N",
    help="Give the time and cost of this many epochs.",
)
@price_options()
@option(
    "--link-gbps",
    metavar="X,...",
    callback=number_list(float, "10,100"),
    help="Also predict with links of these speeds between nodes.",
)
@option(
    "--parameters",
    type=click.IntRange(1, 10**13),
    metavar="N",
    help="The trainable parameters of a table's model, which --link-gbps needs.",
)
@option(
    "--backtest", is_flag=True, help="Hide the largest point of each series and score the model."
)
@prediction_options
@paused_gc()
def predict(
    paths: tuple[Path, ...],
    devices: list[int],
    backtest: bool,
    link_gbps: list[float],
    output_format: str,
    figure: Path | None,
    **options: Any,
) -> None:
    """Predict throughput, time and cost at larger sizes.

    Each series of the results folders and tables is predicted from its own points, with an 80%
    interval. It needs two device counts, or one and the results of tfdist allreduce.
    """
    from tfdist.analysis.chosen import CHOICES, read_chosen
    from tfdist.analysis.prediction import forecast
    from tfdist.analysis.prediction.backtest import backtest as run_backtest
    from tfdist.report.documents.predict_document import (
        backtest_document,
        outlook_document,
        refusal_lines,
    )

    if backtest and (devices or link_gbps or figure):
        raise InputError(
            "--backtest scores each series at its own largest size.",
            "Leave out --devices, --link-gbps and --figure, or else --backtest.",
        )
    if not (backtest or devices):
        raise InputError("there is nothing to predict.", "Give --devices 16,32 or --backtest.")
    pricing = pricing_from(options, warn)
    points, links, others = read_chosen(paths, warn, **{name: options[name] for name in CHOICES})
    known = {name: options[name] for name in ("devices_per_node", "parameters")}
    if backtest:
        result = run_backtest(points, links=links, **known)
        if not result.held_out:
            raise _nothing_can_be("tested", refusal_lines(result.refusals))
        show(backtest_document(result), output_format)
        note_beside(refusal_lines(result.refusals), output_format)
    else:
        outlook = forecast.predict(
            points,
            devices,
            links=links,
            link_gbps=link_gbps,
            pricing=pricing,
            others=others,
            track=tracked_series,
            **known,
        )
        if not outlook.predictions:
            raise _nothing_can_be("predicted", refusal_lines(outlook.refusals))
        if link_gbps and all(one.nodes == 1 for one in outlook.predictions):
            warn("--link-gbps changes nothing within one node. Try --devices-per-node.")
        length = {"epochs": options["epochs"], "examples": options["dataset_size"]}
        show(outlook_document(outlook, pricing=pricing, **length), output_format)
        if figure:
            from tfdist.report.figures.predict_figure import prediction_chart

            write_chart(prediction_chart(outlook), figure)
        note_beside([*outlook.notes, *refusal_lines(outlook.refusals)], output_format)


def _nothing_can_be(verb: str, refusals: Iterable[str]) -> InputError:
    return InputError(f"nothing can be {verb}.", "\n".join(list(map(printable, refusals))[:10]))
