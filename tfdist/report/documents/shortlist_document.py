"""Build what `tfdist shortlist` prints."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfdist.analysis.prices.availability import price_cautions
from tfdist.analysis.recommend.command_text import flags_of, script_from_here
from tfdist.analysis.rows import plain_row
from tfdist.analysis.shortlist.options import SET_UP_SECONDS, GpuEstimate, MachineOption, Shortlist
from tfdist.analysis.shortlist.roofline import half_precision
from tfdist.analysis.shortlist.trainings import KnownTraining
from tfdist.report import numbers
from tfdist.report.document import Code, Details, Document, Items, Paragraphs, Part, Table
from tfdist.report.documents import output_rows
from tfdist.report.documents.predict_document import with_range
from tfdist.report.documents.recommend_document import goal_words
from tfdist.report.tables import Column, Interval, Row, number
from tfdist.spec.code_names import slug
from tfdist.spec.models import MODELS
from tfdist.util.wording import capitalised, counted, listed

ESTIMATE = (
    "These are estimates, not measurements: each range should hold the truth 4 times in 5, if the "
    "input keeps up. Measure before you commit, and give the results to tfdist recommend."
)
MOST_SERIES = 3
_NOT_FOR_MEASURING = (
    *("strategy", "devices", "nodes", "devices_per_node", "device_type", "threads"),
    *("global_batch_size", "epochs", "steps", "seconds", "warmup_seconds", "earlier_steps"),
    *("target_accuracy", "stop_at_target", "script_args", "overrides", "lr_decay"),
)


def _rough(value: float) -> str:
    """Format a number with two digits, since no estimate is good for more."""
    return numbers.significant(float(f"{value:.2g}"), 2)


def shortlist_document(
    lists: Sequence[Shortlist], top: int, spot: bool, prices: Path | None = None
) -> Document:
    gpus = [_gpu_row(one.training, gpu) for one in lists for gpu in one.gpus if not gpu.measured]
    terms = {"spot": spot or None, "prices": prices}
    machines = [[_machine_row(one, m, terms) for m in one.machines[:top]] for one in lists]
    whole = {"estimates": gpus, "options": [row for rows in machines for row in rows]}
    more = "For each GPU's speed and largest batch, and the sources of the prices, add --details."
    return Document(blocks=_blocks(lists, machines, spot), json=whole, csv=gpus, more=more)


def _gpu_row(training: KnownTraining, estimate: GpuEstimate) -> dict[str, Any]:
    speed = estimate.images_per_second
    row = output_rows.GpuRow(
        series=training.series,
        gpu=estimate.gpu.name,
        images_per_second=speed.value,
        low=speed.low,
        high=speed.high,
        fits_in_memory=estimate.fits,
        largest_batch_size=estimate.largest_batch,
        memory_gb=estimate.gpu.memory_gb,
        batch_size=training.batch_size,
        precision=training.precision,
        basis="estimated",
        measured_on=[one.gpu.name for one in training.measured],
        unit=training.unit,
    )
    return plain_row(row)


def _machine_row(
    shortlist: Shortlist, machine: MachineOption, terms: dict[str, Any]
) -> dict[str, Any]:
    training = shortlist.training
    row = output_rows.MachineRow(
        instance=machine.vm.name,
        devices=machine.vm.gpus,
        usd_per_hour=machine.usd_per_hour,
        examples=training.total_examples,
        seconds=machine.seconds,
        cost_usd=machine.cost_usd,
        within_limits=shortlist.goal.excess(machine) <= 1,
        clear=shortlist.clear and machine is shortlist.machines[0],
        command=_command(training, machine, terms),
        measuring_seconds=machine.measuring_seconds,
        measuring_usd=machine.measuring_seconds * machine.usd_per_hour / 3600,
    )
    on_all = replace(machine.on_one, images_per_second=machine.images_per_second)
    return _gpu_row(training, on_all) | plain_row(row)


def _command(training: KnownTraining, machine: MachineOption, terms: dict[str, Any]) -> str:
    spec, model = training.spec, (training.model or "").lower()
    values: dict[str, Any] = {"model": model} if model in MODELS else {"script": "YOUR_SCRIPT.py"}
    if spec:
        settings = spec.model_dump(mode="json", include=set(spec.settings()))
        values = {"script": None} if spec.script else {"model": spec.model}
        values |= {k: v for k, v in settings.items() if k not in _NOT_FOR_MEASURING}
        if spec.script:  # On the rented machine, the project will lie in another folder.
            values["script"] = script_from_here(spec) or spec.script
        values |= {"data_dir": spec.data_dir, **spec.labelling._asdict()}
    half = half_precision(training.precision)
    values |= {"batch_size": training.batch_size, "precision": half, "devices": machine.sizes}
    values |= {"instance": machine.vm.name, **terms, "out": f"results/{slug(machine.vm.name)}"}
    arguments = ["--", *shlex.split(spec.script_args)] if spec and spec.script_args else []
    return shlex.join(["tfdist", "scale", *flags_of(values), *arguments])


def _blocks(
    lists: Sequence[Shortlist], machines: Sequence[Sequence[Row]], spot: bool
) -> Iterator[Part]:
    shown = list(zip(lists, machines, strict=True))[:MOST_SERIES]
    for shortlist, rows in shown:
        yield Paragraphs([_verdict(shortlist, rows), _heading(shortlist.training)])
        if rows:
            title = f"Estimates for {_length(shortlist.training)}, with the start-up"
            columns = _machine_columns(shortlist.training.unit)
            yield Table(title, list(map(_for_table, rows)), columns, by_series=False)
            yield Paragraphs(["To measure them, run one of these on each:"])
            yield Code([row["command"] for row in rows])
        if len(lists) == 1:
            yield Details([_gpu_table(shortlist)])
    vms = [m.vm for shortlist, rows in shown for m in shortlist.machines[: len(rows)]]
    prices = dict.fromkeys(price.credited(spot) for vm in vms for price in vm.prices)
    notes = [ESTIMATE, *(line for price in prices for line in price_cautions(price, spot))]
    assumed = [
        f"Measuring allows {SET_UP_SECONDS / 60:g} minutes to set the machine up. Several GPUs "
        "each take the batch, and a larger global batch may need more epochs.",
        f"Prices: {'; '.join(dict.fromkeys(price.short_credit for price in prices))}.",
    ]
    if len(lists) > MOST_SERIES:
        more = counted(len(lists) - MOST_SERIES, "more series is", "more series are")
        notes.append(f"{more} not shown. Choose with --series TEXT, or use --format json.")
    yield Details([Items("Notes", notes + assumed * bool(prices))], [Items("Notes", notes)])


def _heading(training: KnownTraining) -> str:
    names = [one.gpu.name for one in training.measured]
    source = f"its speed on {listed(names)}" if names else "datasheets alone"
    batch = f" at a batch of {training.batch_size:,}" if training.batch_size else ""
    return f"{training.series}{batch} in {training.precision}, estimated from {source}."


def _verdict(shortlist: Shortlist, rows: Sequence[Row]) -> str:
    goal, training = shortlist.goal, shortlist.training
    if not rows:
        if not shortlist.on_sale:
            return "No machine is on sale on these terms. See tfdist prices."
        most = max(one.largest_batch or 0 for one in shortlist.on_sale)
        fix = f"Give --batch-size {most} or less" if most else "Use a smaller model"
        half = "" if half_precision(training.precision) else ", or --precision fp16"
        return f"The batch should fit on no GPU that is on sale. {fix}{half}."
    names = listed((row["instance"] for row in rows), most=len(rows))
    if not rows[0]["within_limits"]:
        return f"No machine is likely to finish{goal_words(goal)}. The nearest: {names}."
    aim = f"{goal.aim}{goal_words(goal)}"
    if shortlist.clear:
        return f"Worth trying: {names}. The first should be the {aim}."
    return f"Worth trying: {names}. Ranges overlap, so only measuring can say which is the {aim}."


def _length(training: KnownTraining) -> str:
    size = f"{training.total_examples // training.planned_epochs:,} {training.unit}"
    assumed = "" if training.examples else " (assumed: give --dataset-size)"
    return f"{counted(training.planned_epochs, 'epoch')} of {size}{assumed}"


def _machine_columns(unit: str) -> list[Column]:
    return [
        Column("instance", "Machine"),
        Column("gpus", "GPUs"),
        number("usd_per_hour", "Per\nhour", numbers.dollars),
        Interval("images_per_second", f"{capitalised(unit)}/s", _rough),
        Interval("seconds", "Time", numbers.Duration(_rough)),
        Interval("cost_usd", "Cost", lambda usd: f"${_rough(usd)}"),
        number("measuring_usd", "Cost to\nmeasure", "${:,.2f}".format),
        Column("within_limits", "Limits", lambda met: "met" if met else "missed", usual=True),
    ]


def _gpu_table(shortlist: Shortlist) -> Table:
    training = shortlist.training
    gpus = [one for one in shortlist.gpus if one.measured or one in shortlist.on_sale]
    gpus.sort(key=lambda one: one.images_per_second.value)
    rows = [
        _for_table(_gpu_row(training, one))
        | {"measured": one.images_per_second.value if one.measured else None}
        for one in gpus
    ]
    columns = [
        Column("gpu", "GPU"),
        number("memory_gb", "Memory", "{:g} GB".format),
        Column("fits_in_memory", "Batch\nfits", lambda fits: "yes" if fits else "no"),
        number("largest_batch_size", "Largest\nbatch", lambda most: f"{_two_digits(most):,}"),
        Interval("images_per_second", f"Estimated\n{training.unit}/s", _rough),
        number("measured", f"Measured\n{training.unit}/s", numbers.significant),
    ]
    return Table("On one of each GPU that is on sale", rows, columns, by_series=False)


def _two_digits(count: int) -> int:
    """Round a large batch down, so that it still fits."""
    return count - count % 10 ** max(len(str(count)) - 2, 0) if count > 999 else count


def _for_table(row: Row) -> dict[str, Any]:
    return {**with_range(row), "gpus": f"{row.get('devices', 1)} × {row['gpu']}"}
