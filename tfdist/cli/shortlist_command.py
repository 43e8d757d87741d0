"""`tfdist shortlist` estimates which GPU machines are worth measuring."""

from pathlib import Path
from typing import Any

import click

from tfdist.analysis.cost import DEFAULT_PROJECT_EPOCHS, MAX_PROJECT_EPOCHS
from tfdist.cli.command_classes import command, option, together
from tfdist.cli.price_flags import prices_option
from tfdist.cli.shared_flags import (
    COST,
    RESULTS,
    columns_option,
    duration_option,
    result_options,
    results_argument,
)
from tfdist.cli.spec_flags import single_values, spec_option
from tfdist.cli.streams import note_beside, show, warn
from tfdist.report.console import activity
from tfdist.spec.labelling import Labelling

_OF_THE_TRAINING = {
    "script": "Estimate this Keras script. It is run as far as its first step.",
    "script_args": None,
    "model": "Estimate this model: a built-in one, pkg.module:function, FILE.py:function or "
    "FILE.keras.",
    "batch_size": "Batch per GPU. Default: as measured, or the script's own, or 128.",
    "precision": "Default: as measured, or fp32.",
    **dict.fromkeys(("dataset", "data_dir", "code_dir", "image_size", "input_shape", "classes")),
    **dict.fromkeys(Labelling._fields),
}


@command(
    "tfdist shortlist --script examples/train.py",
    "tfdist shortlist --model resnet50 --batch-size 256 --dataset imagenet2012 --epochs 90 "
    "--deadline 2d",
    "tfdist shortlist results",
    common=(
        *("--script", "--model", "--batch-size", "--precision", "--epochs", "--dataset-size"),
        *("--deadline", "--budget", "--spot"),
    ),
)
@results_argument("[DIR|TABLE...]", required=False)
@together(*(spec_option(name, text) for name, text in _OF_THE_TRAINING.items()))
@option(
    "--series", metavar="TEXT", section=RESULTS, help="Use only the series whose names hold this."
)
@option(
    "--epochs",
    type=click.IntRange(1, MAX_PROJECT_EPOCHS),
    metavar="N",
    help=f"The epochs that you plan. Default: a script's own, or {DEFAULT_PROJECT_EPOCHS}.",
)
@option(
    "--dataset-size",
    type=click.IntRange(1, 10**13),
    metavar="N",
    help="Examples in an epoch. Default: the dataset's.",
)
@duration_option("--deadline", "Put the cheapest within this first, such as 2h.")
@option(
    "--budget", type=float, metavar="USD", section=COST, help="Put the fastest within this first."
)
@option("--spot", is_flag=True, section=COST, help="Use spot prices.")
@prices_option
@option(
    "--top",
    type=click.IntRange(min=1),
    default=3,
    metavar="N",
    section=RESULTS,
    help="Name this many machines.",
)
@columns_option
@result_options
def shortlist(paths: tuple[Path, ...], output_format: str, **options: Any) -> None:
    """Estimate which GPU machines are worth measuring.

    It needs no GPU. It traces the model or script, and estimates memory, speed, time and cost on
    every machine of the catalog, as ranges. Results or a table from any one GPU narrow them.
    """
    from tfdist.analysis.goal import Goal
    from tfdist.analysis.prices.price_file import load_catalog
    from tfdist.analysis.shortlist import options as analysis
    from tfdist.report.documents.shortlist_document import ESTIMATE, shortlist_document
    from tfdist.study.shortlisting import known_trainings

    spot = options["spot"]
    goal = Goal(deadline_seconds=options["deadline"], budget_usd=options["budget"])
    vms = analysis.rentable(load_catalog(options["prices"], warn), spot)
    given = single_values({name: options[name] for name in _OF_THE_TRAINING})
    with activity() as say:
        trainings = known_trainings(paths, given, options["series"], say, warn, options["columns"])
    lists = [
        analysis.shortlist(
            training.lasting(options["epochs"], options["dataset_size"]), vms, goal, spot=spot
        )
        for training in trainings
    ]
    show(shortlist_document(lists, options["top"], spot, options["prices"]), output_format)
    note_beside([ESTIMATE], output_format)
