"""Build what `tfdist predict` prints: predictions, or a backtest."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tfdist.analysis import equal_work
from tfdist.analysis.prediction.backtest import METHODS, Backtest, HeldOutPoint
from tfdist.analysis.prediction.forecast import Outlook, Prediction, Refusal
from tfdist.analysis.prediction.overheads import OverheadBook
from tfdist.analysis.prediction.totals import totals
from tfdist.analysis.prices.hardware import hardware_mismatch
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.rows import plain_row
from tfdist.analysis.trained_work import common_unit
from tfdist.report import numbers, tables
from tfdist.report.document import Details, Document, Items, Paragraphs, Part, Table
from tfdist.report.documents import output_rows
from tfdist.report.findings.opening import MOST_VERDICTS
from tfdist.report.findings.phrases import and_cost
from tfdist.report.notes import epoch_size, marks, substitution_lines
from tfdist.report.series_names import setup_name
from tfdist.report.tables import Column, Interval, Row, number
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, listed

_SHARE = "{:.1%}".format
_SIGNED = "{:+.1%}".format
_RANGE = Interval("images_per_second", "80%\ninterval", numbers.significant)
_WHERE = [*tables.SIZE, number("link_gbps", "Link\nGbit/s")]
_EFFICIENCY = number("efficiency", "Efficiency", numbers.share)
_BASIS_AND_NOTES = [Column("basis", "Basis"), tables.FOOTNOTES]
_TIME = number("train_seconds", "Training\ntime", numbers.duration)
_COST = number("cost_usd", "Cost", numbers.dollars)
_TOTALS = [
    *_WHERE,
    _TIME,
    Interval("train_seconds", "80%\ninterval", numbers.duration),
    _COST,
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
    row = output_rows.PredictionRow(
        **output_rows.naming(prediction.as_point()),
        link_gbps=prediction.link_gbps,
        basis="measured" if prediction.measured else "predicted",
        images_per_second=speed.value,
        low=speed.low,
        high=speed.high,
        step_seconds=prediction.step_seconds,
        baseline_devices=prediction.baseline_devices,
        efficiency=prediction.efficiency,
        compute_share=prediction.compute_share,
        communication_share=prediction.communication_share,
        crosses_unmeasured_boundary=prediction.crosses_unmeasured_boundary,
        epochs=epochs if times else None,
        train_seconds=times.train_seconds if times else None,
        usd_per_hour=hourly,
        cost_usd=times.cost_usd(pricing, *size) if times else None,
        cost_usd_per_million_images=None if hourly is None else speed.into(1e6 * hourly / 3600),
        notes=notes,
        unit=basis.unit,
        substituted=list(basis.substituted),
    )
    return plain_row(row)


def outlook_document(
    outlook: Outlook, *, pricing: Pricing, epochs: int, examples: int | None = None
) -> Document:
    book = OverheadBook([point for one in outlook.evidence for point in one.points])
    rows = [_prediction_row(one, book, pricing, epochs, examples) for one in outlook.predictions]
    whole = {"predictions": rows, "refused": list(map(asdict, outlook.refusals))}
    assumed = list(dict.fromkeys(_assumptions(outlook.predictions, pricing, examples)))
    blocks = _outlook_blocks(rows, outlook, assumed, pricing, epochs)
    more = "For the intervals of time and cost, and what they rest on, add --details."
    return Document(blocks=blocks, json=whole, csv=rows, more=more)


def _answer(
    predictions: Sequence[Prediction], rows: Sequence[Row], pricing: Pricing
) -> Iterator[str]:
    """Say what the fastest size of each kind of work would do, on the network as it is."""
    pairs = [pair for pair in zip(predictions, rows, strict=True) if not pair[0].link_gbps]
    by_work = grouped(
        pairs, lambda p: p[0].series if p[0].basis.outside else equal_work.epoch_key(p[0].basis)
    )
    everyone = [one.as_point() for one, _ in pairs]
    for alike in list(by_work.values())[:MOST_VERDICTS]:
        best, row = max(alike, key=lambda pair: pair[0].images_per_second.value)
        point = best.as_point()
        name = point.name if point.outside else setup_name(point, everyone, always_sized=True)
        speed = numbers.with_interval(best.images_per_second, numbers.significant, "80% interval")
        verb = "trained" if best.measured else "is predicted to train"
        highest = f", the most of {len(alike):,} here" * bool(alike[1:])
        text = f"{name} {verb} {speed.replace(' (', f' {point.unit}/s (', 1)}{highest}."
        if row["epochs"]:
            cost = and_cost(row["cost_usd"], pricing.bills_wall_time)
            time = numbers.duration(row["train_seconds"])
            text += f" {counted(row['epochs'], 'epoch')} would take {time}{cost}."
        yield text
    if (left := len(by_work) - MOST_VERDICTS) > 0:
        yield f"The table has {counted(left, 'more workload')}."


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
) -> Iterator[Part]:
    notes = list(dict.fromkeys(note for row in plain_rows for note in _notes(row)))
    rows = [
        with_range(row) | {"footnotes": marks(notes.index(note) + 1 for note in _notes(row))}
        for row in plain_rows
    ]
    unit = common_unit(one.basis for one in outlook.predictions)
    speed = tables.throughput("images_per_second", unit)
    timed = any(row["epochs"] for row in rows)
    what = " and ".join(["time"] * timed + ["cost"] * bool(pricing))
    length = f" of {counted(epochs, 'epoch')}" if timed else ""
    of_totals = f"{what}{length} {pricing.title}".rstrip()
    first, last = [*_WHERE, tables.GLOBAL_BATCH, speed, _RANGE, _EFFICIENCY], _BASIS_AND_NOTES
    full = [Table("Predicted throughput", rows, [*first, *last])]
    if what:
        full.append(Table(f"Predicted {of_totals}", rows, [*_TOTALS, tables.per_million(unit)]))
    amounts = [_TIME, _COST] if timed else [tables.per_million(unit)]
    title = "Predicted throughput" + f", and {of_totals}" * bool(what)
    yield Paragraphs(list(_answer(outlook.predictions, rows, pricing)))
    yield Details(full, [Table(title, rows, [*first, *amounts, *last])])
    yield Items("Notes", notes, numbered=True)
    yield Details([Items("What this rests on", assumed)])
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
    model = next(score for score in result.scores if score.method == "model")
    answer = (
        f"Over {counted(model.series, 'series', 'series')}, the model's mean error is "
        f"{_SHARE(model.mean_error)}, and {numbers.share(model.coverage or 0)} of the hidden "
        "points lie inside their 80% interval."
    )
    blocks: list[Part] = [
        Paragraphs([answer]),
        Details([Table(title, list(map(with_range, rows)), [*tables.SIZE, actual, *_HELD_OUT])]),
        Table("Errors in throughput over all series", scores, _SCORES, by_series=False),
        Items("Notes", substitution_lines(points)),
        Items("Not tested", list(refusal_lines(result.refusals))),
    ]
    return Document(blocks=blocks, json=whole, csv=rows, more="For each series, add --details.")


def _held_out_row(point: HeldOutPoint) -> dict[str, Any]:
    prediction, speed = point.prediction, point.prediction.images_per_second
    row = output_rows.HeldOutRow(
        series=prediction.series,
        devices=prediction.devices,
        nodes=prediction.nodes,
        images_per_second=speed.value,
        low=speed.low,
        high=speed.high,
        actual=point.actual,
        inside=point.inside,
        error=point.error("model"),
        linear_error=point.error("linear"),
        log_error=point.error("log"),
    )
    return plain_row(row)
