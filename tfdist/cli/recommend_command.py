"""`tfdist recommend` says what to rent for one training."""

from pathlib import Path
from typing import Any

from tfdist.analysis.prices.pricing import PRICE_OPTIONS
from tfdist.cli.command_classes import command, option
from tfdist.cli.price_flags import price_options
from tfdist.cli.shared_flags import (
    devices_option,
    duration_option,
    prediction_options,
    target_option,
)
from tfdist.cli.streams import show, warn, write_chart
from tfdist.report.console import tracked_series
from tfdist.util.errors import InputError
from tfdist.util.garbage import paused_gc


@command(
    "tfdist recommend results --epochs 90 --instance aws:p4d.24xlarge --deadline 4h",
    "tfdist recommend results --target-accuracy 94% --price-per-gpu-hour 3.06 --budget 50",
)
@option(
    "--epochs", type=int, metavar="N", help="The epochs that you plan. Default: a script's own."
)
@target_option("In place of --epochs, train to this, which some full run must have reached.")
@duration_option("--deadline", "Name the cheapest within this, such as 2h.")
@option("--budget", type=float, metavar="USD", help="Name the fastest within this.")
@price_options(several=True)
@devices_option("powers of two, up to 4 times the largest measured")
@option("--measured-only", is_flag=True, help="Consider only the sizes that were run.")
@prediction_options
@paused_gc()
def recommend(
    paths: tuple[Path, ...],
    deadline: float | None,
    budget: float | None,
    devices: list[int],
    measured_only: bool,
    figure: Path | None,
    **options: Any,
) -> None:
    """Name the cheapest or fastest set-up, and its command.

    It weighs every measured size and predicted larger ones. A speed is priced only on the kind of
    GPU that it was measured on. It needs a price and, except for a script, --epochs or
    --target-accuracy.
    """
    from tfdist.analysis.chosen import CHOICES, read_chosen
    from tfdist.analysis.goal import Goal
    from tfdist.analysis.recommend import choice as analysis
    from tfdist.analysis.recommend.price_matching import offers_of
    from tfdist.analysis.recommend.training_length import TrainingLength
    from tfdist.report.documents.recommend_document import recommendation_document

    if devices and measured_only:
        raise InputError("--devices names sizes to predict.", "Leave out it or --measured-only.")
    target = options["target_accuracy"]
    epochs, examples, length = options["epochs"], options["dataset_size"], None
    if target or epochs is not None:
        length = TrainingLength(epochs=epochs, target_accuracy=target, examples=examples)
    goal = Goal(deadline_seconds=deadline, budget_usd=budget)
    offers = offers_of(**{name: options[name] for name in PRICE_OPTIONS}, warn=warn)
    points, links, others = read_chosen(
        paths, warn, target=target, **{name: options[name] for name in CHOICES}
    )
    advice = analysis.recommend(
        points,
        length or TrainingLength.of_points(points, examples),
        offers,
        goal,
        links=links,
        devices=[] if measured_only else devices or None,
        devices_per_node=options["devices_per_node"],
        others=others,
        track=tracked_series,
    )
    show(recommendation_document(advice), options["output_format"])
    if figure:
        from tfdist.report.figures.recommend_figure import frontier_chart

        write_chart(frontier_chart(advice), figure)
