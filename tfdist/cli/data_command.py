"""`tfdist data` gets datasets ready ahead of a run, and previews their augmentation."""

from pathlib import Path
from typing import Any

import click

from tfdist.cli.command_classes import Group, option
from tfdist.cli.completion import offer
from tfdist.cli.shared_flags import PathType, figure_option, format_option
from tfdist.cli.spec_flags import DATASET_NAMES, data_options, single_values, spec_option
from tfdist.cli.streams import show
from tfdist.report.console import activity
from tfdist.report.document import rows_document
from tfdist.report.tables import Column, number
from tfdist.spec.code_names import is_function
from tfdist.spec.datasets import DATASETS, TFDS_PREFIX, dataset_info
from tfdist.spec.run_spec import make_spec
from tfdist.util.errors import InputError

_COLUMNS = [
    Column("name", "Dataset"),
    number("train_size", "Training"),
    number("test_size", "Test"),
    number("classes", "Classes"),
    Column("shape", "Images", lambda shape: "×".join(map(str, shape))),
    Column("origin", "From"),
    Column("folder", "Prepared in"),
]


@click.group(
    cls=Group,
    examples=["tfdist data prepare cifar10", "tfdist data preview cifar10 --augment crop-flip"],
)
def data() -> None:
    """Prepare a dataset, or preview its augmentation."""


@data.command(
    short_help="Download, check and convert datasets ahead of a run.",
    examples=[
        "tfdist data prepare fashion_mnist cifar10",
        "tfdist data prepare folder --data-dir photos",
    ],
    epilog=f"Datasets: {', '.join(DATASETS)}, {TFDS_PREFIX}NAME.",
)
@click.argument(
    "datasets", metavar="DATASET...", nargs=-1, required=True, shell_complete=offer(DATASETS)
)
@data_options()
@option("--download", is_flag=True, help="Download into --data-dir what it does not hold.")
@format_option
def prepare(datasets: tuple[str, ...], download: bool, output_format: str, **flags: Any) -> None:
    """Check and convert or index datasets here, downloading them if there is no --data-dir.

    A run does this itself. Do it first where the nodes have no internet, or cost by the hour.
    """
    from tfdist.data.prepare import prepare_dataset

    spec = make_spec(flags)
    # A misspelt name must not wait behind another dataset's download.
    known = [
        name if is_function(name) else dataset_info(name).name for name in dict.fromkeys(datasets)
    ]
    with activity() as say:
        prepared = [
            prepare_dataset(name, spec.data_dir, say, spec.labelling, download=download)
            for name in known
        ]
    rows = [one.model_dump(mode="json") for one in prepared]
    show(rows_document(rows, _COLUMNS, json_key="datasets"), output_format)


@data.command(
    short_help="Draw training images before and after augmentation.",
    examples=["tfdist data preview cifar10 --augment crop-flip --cutout 16 --figure cutout.png"],
)
@click.argument("name", metavar="[DATASET]", required=False, shell_complete=DATASET_NAMES)
@spec_option("dataset")
@data_options()
@spec_option("image_size")
@spec_option("input_shape")
@spec_option("augment")
@spec_option("cutout")
@spec_option("augment_copies", "Differently augmented copies to draw of each example. Default: 5.")
@spec_option("seed", "Seeds the choice of examples and their augmentation. Default: 0.")
@option("--examples", type=click.IntRange(1, 32), default=6, metavar="N", help="Rows to draw.")
@figure_option("The picture, as .png, .svg or .pdf.", default="preview.png")
# This spelling of --figure is not listed, since everywhere else --out is a folder.
@option("--out", type=PathType(), hidden=True, help="The picture.")
def preview(name: str | None, examples: int, figure: Path, out: Path | None, **flags: Any) -> None:
    """Draw training images before and after augmentation, by the pipeline that training uses."""
    from tfdist.study.data_preview import draw_preview

    if out and out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
        raise InputError(f"a preview cannot be saved as {out}.", "Give --figure preview.png.")
    if name and flags["dataset"]:
        raise InputError("the dataset is named twice.", "Leave out DATASET or --dataset.")
    values = single_values(flags | {"dataset": name or flags["dataset"]})
    with activity() as say:
        draw_preview(values, examples, out or figure, say)
    click.echo(out or figure)
