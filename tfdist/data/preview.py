"""Draw images as they are stored and as the model gets them."""

import io
import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from tfdist.data import index
from tfdist.data.choose_feed import feed_for
from tfdist.data.example_order import Shard
from tfdist.data.indexing import printable_name
from tfdist.data.synthetic import SyntheticFeed
from tfdist.spec.prepared_data import DataSummary, PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.util.errors import InputError
from tfdist.util.files import atomic_write

CELL_INCHES = 1.05
DPI = 110
MAX_NAME = 14
SYNTHETIC_LEVELS = (128.0, 48.0)  # These are the grey level of 0, and the levels in a deviation.

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class PreviewRow:
    name: str
    before: Pixels
    after: list[Pixels]


def preview_rows(
    spec: RunSpec, summary: DataSummary, prepared: PreparedData | None, examples: int
) -> list[PreviewRow]:
    """Return a run's first global batch of `examples` images, with normalisation undone."""
    feed = feed_for(spec, summary, prepared)
    shard = Shard(global_batch_size=examples, replicas=1, replica_ids=range(1))
    indices, _ = next(iter(feed.requests(shard, spec.seed)))
    images, labels = feed.decode("train", next(iter(feed.training(shard, spec.seed))))
    mean, std = (prepared.mean, prepared.std) if prepared else SYNTHETIC_LEVELS

    def pixels(normalised: NDArray[np.float32]) -> Pixels:
        return np.asarray((normalised * std + mean).round().clip(0, 255), np.uint8)

    names = None
    if prepared is None:
        unaugmented = SyntheticFeed(RunSpec(), summary)
        plain, _ = unaugmented.decode("train", unaugmented.read("train", indices, None))
        before = list(pixels(plain.numpy()))
    elif prepared.streamed:
        files, _, _ = index.Index(prepared.folder, "train").fetch(indices.numpy())
        before = [np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]
        names = json.loads((prepared.folder / index.CLASSES).read_bytes())
    else:
        before = list(prepared.load("train")[0][indices.numpy()])
    after = np.split(pixels(images.numpy()), examples)
    return [
        PreviewRow(names[label] if names else f"class {label}", original, list(copies))
        for label, original, copies in zip(
            labels.numpy()[:: spec.augment_copies], before, after, strict=True
        )
    ]


def draw(rows: list[PreviewRow]) -> Figure:
    columns = 1 + len(rows[0].after)
    size = (CELL_INCHES * columns + 0.3, CELL_INCHES * len(rows) + 0.3)
    figure = Figure(figsize=size, dpi=DPI, layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for row, cells in zip(rows, grid, strict=True):
        for image, cell in zip([row.before, *row.after], cells, strict=True):
            shown = image if image.shape[2] == 3 else image[..., 0]
            cell.imshow(shown, cmap="gray", vmin=0, vmax=255)
            cell.set(xticks=[], yticks=[], frame_on=False)
        name = printable_name(row.name)
        name = name if len(name) <= MAX_NAME else name[: MAX_NAME - 1] + "…"
        cells[0].set_ylabel(name, fontsize=8, parse_math=False)
    copies = [f"After, {number}" for number in range(1, columns)] if columns > 2 else ["After"]
    for title, cell in zip(["Before", *copies], grid[0], strict=True):
        cell.set_title(title, fontsize=9)
    return figure


def answer(request: str) -> str:
    """Answer `tfdist data preview`: draw what the JSON request asks, and return the file's path."""
    asked = json.loads(request)
    rows = preview_rows(
        RunSpec(**asked["spec"]),
        DataSummary(**asked["summary"]),
        asked["prepared"] and PreparedData(**asked["prepared"]),
        asked["examples"],
    )
    out = Path(asked["out"])
    try:
        # Matplotlib warns of missing glyphs.
        with atomic_write(out) as file, warnings.catch_warnings(action="ignore"):
            draw(rows).savefig(file, format=out.suffix[1:].lower())
    except OSError as error:
        raise InputError(
            f"{out} cannot be written: {error.strerror}.", "Give --figure another path."
        ) from None
    return str(out)
