"""Read a table of training speeds on single GPUs, for `tfdist shortlist`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfdist.results.imported.column_choice import ColumnChoice, normalise_name
from tfdist.results.imported.headings import Headings, read_table
from tfdist.results.imported.outside_row import MAX_COUNT, RATE_RANGE
from tfdist.results.imported.table_checks import measured_rows, refuse_estimates
from tfdist.results.imported.table_header import HEADINGS
from tfdist.results.imported.table_numbers import is_given, read_numbers
from tfdist.results.imported.tabular import FoundTable, TableRow

_RATE = r"((images?|imgs?|ims?|samples?|examples?)(pers|(per)?sec(ond)?s?)|ips)"
_WHOLE = r"(total|global|aggregate|overall|mean|average|avg|measured|train(ing)?)*"
_HEADINGS: Headings = {
    "gpu": (r"(gpu|device|accelerator)(model|name|type)|hardware", "device|accelerator"),
    "devices": HEADINGS["devices"][:2],
    "images_per_second": (
        rf"{_WHOLE}((throughput|speed|performance)(in)?)?{_RATE}{_WHOLE}",
        rf"{_WHOLE}throughput",
    ),
    **{name: HEADINGS[name] for name in ("series", "model", "batch_size", "precision", "source")},
    "image_size": ("resolution",),
    "forward_gmacs": ("gmacs",),
    "activations_millions": (),
}
SPEED_KEYS = tuple(_HEADINGS)
_REQUIRED = {"gpu": "the GPU's model", "images_per_second": "a throughput, and never a time"}
_PRECISIONS = {
    "fp32": ("float32", "32", "32bit", "single", "float"),
    "tf32": (),
    "fp16": ("float16", "16", "16bit", "half", "amp", "mixed", "mixedfloat16"),
    "bf16": ("bfloat16", "mixedbfloat16"),
}


@dataclass(frozen=True, kw_only=True)
class SpeedRow:
    place: str
    """This names the file, the row and the GPU's column, for errors."""
    series: str
    gpu: str
    images_per_second: float
    model: str | None
    precision: str | None
    batch_size: int | None
    image_size: int | None
    forward_gmacs: float | None
    activations_millions: float | None
    source: str | None


def read_gpu_speeds(
    path: Path, warn: Callable[[str], None], choice: ColumnChoice | None = None
) -> list[SpeedRow]:
    table = read_table(path, _HEADINGS, _REQUIRED, warn, choice or ColumnChoice())
    refuse_estimates(table)
    table = measured_rows(table, ["images_per_second"], warn)
    counts = {key: read_numbers(table, key, "count", warn) for key in ("devices", "batch_size")}
    amounts = ("images_per_second", "forward_gmacs", "activations_millions")
    numbers = {key: read_numbers(table, key, "rate", warn) for key in amounts} | counts
    rows = []
    for row in table.rows:
        values = {key: column.get(row.number) for key, column in numbers.items()}
        for key, value in values.items():
            least, most = (1, MAX_COUNT) if key in counts else RATE_RANGE
            if value is not None and not least <= value <= most:
                fix = "Give a number above 0, or leave the cell empty."
                raise table.error(row, key, "is out of range", fix)
        if not (gpu := table.text(row, "gpu")):
            raise table.error(row, "gpu", "names no GPU", "Write its model there, such as T4.")
        if (values["devices"] or 1) > 1:
            continue
        model, batch = table.text(row, "model"), values["batch_size"]
        rows.append(
            SpeedRow(
                place=table.place(row, "gpu"),
                series=table.text(row, "series") or model or path.stem,
                gpu=gpu,
                images_per_second=numbers["images_per_second"][row.number],
                model=model,
                precision=_precision(table, row),
                batch_size=int(batch) if batch else None,
                image_size=_side(table.text(row, "image_size")),
                forward_gmacs=values["forward_gmacs"],
                activations_millions=values["activations_millions"],
                source=table.text(row, "source"),
            )
        )
    if left := len(table.rows) - len(rows):
        warn(f"{path}: rows of several GPUs are left out ({left:,}). tfdist predict reads those.")
    return rows


def _side(text: str | None) -> int | None:
    """Read the first number of "224" or "224x224"."""
    found = re.match(r"[0-9]{1,5}", text or "")
    return int(found[0]) if found else None


def _precision(table: FoundTable, row: TableRow) -> str | None:
    if not is_given(text := table.text(row, "precision")):
        return None
    for name, others in _PRECISIONS.items():
        if normalise_name(text or "") in (name, *others):
            return name
    raise table.error(row, "precision", "is not a precision", "Write fp32, tf32, fp16 or bf16.")
