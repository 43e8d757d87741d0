"""Build what `tfdist predict` prints: predictions, or a backtest."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tfdist.analysis.prediction.backtest import METHODS, Backtest, HeldOutPoint
from tfdist.analysis.prediction.forecast import Outlook, Prediction, Refusal
from tfdist.analysis.prediction.overheads import OverheadBook
from tfdist.analysis.prediction.totals import totals
from tfdist.analysis.prices.hardware import hardware_mismatch
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.statistics import estimate_keys
from tfdist.analysis.trained_work import common_unit
from tfdist.report import numbers, tables
from tfdist.report.document import Block, Document, Items, Paragraphs, Table
from tfdist.report.notes import epoch_size, marks, substitution_lines
from tfdist.report.tables import Column, Interval, Row, number
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, listed

_SHARE = "{:.1%}".format
_SIGNED = "{:+.1%}".format
_RANGE = Interval("images_per_second", "80%\ninterval", numbers.significant)
_WHERE = [*tables.SIZE, number("link_gbps", "Link\nGbit/s")]
_AFTER_SPEED = [
    _RANGE,
    number("efficiency", "Efficiency", numbers.share),
    Column("basis", "Basis"),
    tables.FOOTNOTES,
]
_TOTALS = [
    *_WHERE,
    number("train_seconds", "Training\ntime", numbers.duration),
    Interval("train_seconds", "80%\ninterval", numbers.duration),
    number("cost_usd", "Cost", numbers.dollars),
    Interval("cost_usd", "80%\ninterval", numbers.dollars),
]
_HELD_OUT = [
    number("images_per_second", "Predicted", numbers.significant),
    _RANGE,
    Column("inside", "Inside", lambda inside: "yes" if inside else "no"),
    number("error", "Error", _SIGNED),
    number("linear_error", "Linear\nbaseline", _SIGNED),
    number("log_error", "Log n\nbaseline", _SIGNED),
]
_SCORES = [
    Column("name", "Method"),
    number("count", "Scored"),
    number("mean_error", "Mean\nerror", _SHARE),
    number("median_error", "Median\nerror", _SHARE),
    number("worst_error", "Worst\nerror", _SHARE),
    number("coverage", "Inside the\n80% interval", numbers.share),
]


def _prediction_row(
    prediction: Prediction, book: OverheadBook, pricing: Pricing, epochs: int, examples: int | None
) -> dict[str, Any]:
    """Return plain values, with the time and cost of `epochs` if the size of an epoch is known."""
    basis, speed = prediction.basis, prediction.images_per_second
    size = prediction.devices, prediction.nodes
    examples = examples or basis.train_examples or 0
    overheads = book.of(prediction.as_point())
    times = totals(basis, speed, prediction.global_batch_size, epochs, examples, overheads)
    hourly = pricing.usd_per_hour(*size)
    notes = [*prediction.notes, *pricing.cautions(*size)]
    if (vm := pricing.vm(*size)) and (mismatch := hardware_mismatch(prediction.as_point(), vm)):
        notes.append(f"The priced instance does not match the hardware measured: {mismatch}.")
    return {
        "series": prediction.series,
        "strategy": basis.strategy,
        "mode": basis.mode,
        "devices": prediction.devices,
        "nodes": prediction.nodes,
        "global_batch_size": prediction.global_batch_size,
        "link_gbps": prediction.link_gbps,
        "basis": "measured" if prediction.measured else "predicted",
        "images_per_second": speed.value,
        "low": speed.low,
        "high": speed.high,
        **estimate_keys("step_seconds", prediction.step_seconds),
        "baseline_devices": prediction.baseline_devices,
        **estimate_keys("efficiency", prediction.efficiency),
        "compute_share": prediction.compute_share,
        "communication_share": prediction.communication_share,
        "crosses_unmeasured_boundary": prediction.crosses_unmeasured_boundary,
        "epochs": epochs if times else None,
        **estimate_keys("train_seconds", times.train_seconds if times else None),
        "usd_per_hour": hourly,
        **estimate_keys("cost_usd", times.cost_usd(pricing, *size) if times else None),
        **estimate_keys(
            "cost_usd_per_million_images",
            None if hourly is None else speed.into(1e6 * hourly / 3600),
        ),
        "notes": notes,
        "unit": basis.unit,
        "substituted": list(basis.substituted),
    }


def outlook_document(
    outlook: Outlook, *, pricing: Pricing, epochs: int, examples: int | None = None
) -> Document:
    book = OverheadBook([point for one in outlook.evidence for point in one.points])
    rows = [_prediction_row(one, book, pricing, epochs, examples) for one in outlook.predictions]
    whole = {"predictions": rows, "refused": list(map(asdict, outlook.refusals))}
    assumed = list(dict.fromkeys(_assumptions(outlook.predictions, pricing, examples)))
    blocks = _outlook_blocks(rows, outlook, assumed, pricing, epochs)
    return Document(blocks=blocks, json=whole, csv=rows)


def _assumptions(
    predictions: Sequence[Prediction], pricing: Pricing, examples: int | None
) -> Iterator[str]:
    yield from epoch_size([one.basis for one in predictions], examples)
    for one in predictions:
        yield from pricing.sources(one.devices, one.nodes)
    if any(one.measured for one in predictions):
        yield "The interval of a measured size is for one more run, not for the mean of its runs."


def _outlook_blocks(
    plain_rows: Sequence[Row],
    outlook: Outlook,
    assumed: list[str],
    pricing: Pricing,
    epochs: int,
) -> Iterator[Block]:
    notes = list(dict.fromkeys(note for row in plain_rows for note in _notes(row)))
    rows = [
        with_range(row) | {"footnotes": marks(notes.index(note) + 1 for note in _notes(row))}
        for row in plain_rows
    ]
    unit = common_unit(one.basis for one in outlook.predictions)
    speed = tables.throughput("images_per_second", unit)
    yield Table("Predicted throughput", rows, [*_WHERE, tables.GLOBAL_BATCH, speed, *_AFTER_SPEED])
    timed = any(row["epochs"] for row in rows)
    if timed or pricing:
        what = " and ".join(["time"] * timed + ["cost"] * bool(pricing))
        length = f" of {counted(epochs, 'epoch')}" if timed else ""
        title = f"Predicted {what}{length} {pricing.title}".rstrip()
        yield Table(title, rows, [*_TOTALS, tables.per_million(unit)])
    yield Items("Notes", notes, numbered=True)
    yield Items("What this rests on", assumed)
    yield Items("Not predicted", list(refusal_lines(outlook.refusals)))
    if not timed:
        yield Paragraphs(["For the time of a training, add --dataset-size and --epochs."])


def _notes(row: Row) -> Iterator[str]:
    yield from row["notes"]
    if row["baseline_devices"] != 1:
        yield f"Efficiency is relative to {row['baseline_devices']} devices."


def with_range(row: Row) -> dict[str, Any]:
    """Add the keys that an Interval column reads. In JSON they are just "low" and "high"."""
    return {**row, "images_per_second_low": row["low"], "images_per_second_high": row["high"]}


def refusal_lines(refusals: Sequence[Refusal]) -> Iterator[str]:
    """Yield each reason for a refusal once, with the series that it holds for."""
    for (cause, fix), group in grouped(refusals, lambda one: (one.cause, one.fix)).items():
        names = (f"{one.series} at {', '.join(map(str, one.devices))}" for one in group)
        yield f"{listed(names)}: {cause} {fix}"


def backtest_document(result: Backtest) -> Document:
    rows = list(map(_held_out_row, result.held_out))
    whole = {
        "predictions": rows,
        "scores": {score.method: asdict(score) for score in result.scores},
        "refused": list(map(asdict, result.refusals)),
    }
    scores = [
        asdict(score) | {"name": METHODS[score.method], "count": score.series}
        for score in result.scores
    ]
    title = "The largest point of each series, predicted from the rest"
    points = [one.prediction.basis for one in result.held_out]
    actual = number("actual", f"Measured\n{common_unit(points)}/s", numbers.significant)
    blocks: list[Block] = [
        Table(title, list(map(with_range, rows)), [*tables.SIZE, actual, *_HELD_OUT]),
        Table("Errors in throughput over all series", scores, _SCORES, by_series=False),
        Items("Notes", substitution_lines(points)),
        Items("Not tested", list(refusal_lines(result.refusals))),
    ]
    return Document(blocks=blocks, json=whole, csv=rows)


def _held_out_row(point: HeldOutPoint) -> dict[str, Any]:
    prediction, speed = point.prediction, point.prediction.images_per_second
    return {
        "series": prediction.series,
        "devices": prediction.devices,
        "nodes": prediction.nodes,
        "images_per_second": speed.value,
        "low": speed.low,
        "high": speed.high,
        "actual": point.actual,
        "inside": point.inside,
        "error": point.error("model"),
        "linear_error": point.error("linear"),
        "log_error": point.error("log"),
    }
