"""Read the logs of Horovod's synthetic benchmark and of tf_cnn_benchmarks as results."""

import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfdist.results.imported.outside_row import MAX_COUNT, RATE_RANGE, OutsideRow
from tfdist.results.imported.sheets import MAX_TABLE_ROWS
from tfdist.util.errors import InputError
from tfdist.util.wording import joined

_NUMBER = r"\d{1,12}(?:\.\d{1,12})?(?![\d.,]*\d)"
_TOTAL = re.compile(
    rf"total (?:img|images)/sec(?: on (?P<devices>\d{{1,9}}) (?P<kind>\w+)\(s\))?"
    rf": +(?P<rate>{_NUMBER})",
    re.I,
)
# Launchers put the rank or the time before each line, so nothing is anchored to its start.
_SETTING = re.compile(
    r"\b(?P<name>Model|Dataset|Mode|Variables|AllReduce|Batch size|Number of [GC]PUs)"
    r":[ \t]+(?P<value>\S.{0,200})"
    rf"|(?<![\d.])(?P<each>{_NUMBER}) per device"
)
_KEPT = ("Model", "Batch size")
"""Horovod's benchmark prints these before the line that shows a run to be another."""
_FIX = "Give the whole log of a run, from the line that names its model."


@dataclass
class _Run:
    line: int
    settings: dict[str, str] = field(default_factory=dict)
    totals: list[re.Match[str]] = field(default_factory=list)


def is_benchmark_log(text: str) -> bool:
    return bool(_TOTAL.search(text) or re.search(r"(?m)Number of [GC]PUs: \d+$|SingleSess: ", text))


def read_benchmark_log(path: Path, text: str, warn: Callable[[str], None]) -> list[OutsideRow]:
    rows = []
    for run in _runs(
        text, lambda line: warn(f"{path}, line {line}: this run did not finish, and is left out.")
    ):
        at = f"{path}, line {run.line}"
        if "train" in (mode := run.settings.get("Mode", "training")).lower():
            rows.append(_row(path, at, run))
        else:
            warn(f"{at}: this run's mode is {mode!r} and not training, so it is left out.")
        if len(rows) > MAX_TABLE_ROWS:
            raise InputError(f"{path} is over the limit of {MAX_TABLE_ROWS:,} runs.", "Split it.")
    if not rows:
        raise InputError(f"{path} is a benchmark's log, with no finished training run.", _FIX)
    return rows


def _runs(text: str, unfinished: Callable[[int], None]) -> Iterator[_Run]:
    """Yield each finished run. Every rank of tf_cnn_benchmarks prints settings and a total."""
    run = _Run(1)
    for number, line in enumerate(text.split("\n"), 1):
        if total := _TOTAL.search(line):
            run.totals.append(total)
            if total["devices"]:
                yield run
                run = _Run(number + 1)
        elif setting := _SETTING.search(line):
            name, value = setting["name"] or "each", (setting["value"] or setting["each"]).strip()
            if run.totals:
                yield run
                run = _Run(number)
            elif run.settings.get(name, value) != value:
                if "Batch size" in run.settings:  # Other programs print a line for a model too.
                    unfinished(run.line)
                run = _Run(number, {k: v for k, v in run.settings.items() if k in _KEPT})
            run.line = run.line if run.settings else number
            run.settings[name] = value
    if run.totals:
        yield run
    elif "Batch size" in run.settings:
        unfinished(run.line)


def _row(path: Path, at: str, run: _Run) -> OutsideRow:
    settings, horovod = run.settings, bool(run.totals[-1]["devices"])
    stated = re.match(r"\d{1,9}\b", settings.get("Batch size", ""))
    batch = int(stated[0]) if stated else None
    if horovod:
        devices, each = int(run.totals[-1]["devices"]), batch
    elif batch and (each := int(float(settings.get("each", 0)))) and not batch % each:
        devices = batch // each
    else:
        raise InputError(f"{at}: the log does not say how many devices this run had.", _FIX)
    if len(run.totals) > devices:
        raise InputError(
            f"{at}: {len(run.totals)} processes each give a total for {devices} of the devices, "
            "so none is that of the whole run.",
            "Add them up, in a table of devices and images_per_second.",
        )
    rate = statistics.fmean(float(total["rate"]) for total in run.totals)
    if not (0 < devices <= MAX_COUNT and RATE_RANGE[0] <= rate <= RATE_RANGE[1]):
        raise InputError(f"{at}: {run.totals[-1][0]!r} cannot be a run's throughput.", _FIX)
    return OutsideRow(
        path=path,
        number=run.line,
        program="Horovod's benchmark" if horovod else "tf_cnn_benchmarks",
        devices=devices,
        images_per_second=rate,
        batch_size=each or None,
        global_batch_size=each * devices if each else None,
        model=settings.get("Model"),
        dataset=settings.get("Dataset"),
        strategy="horovod"
        if horovod
        else joined(*map(settings.get, ("Variables", "AllReduce"))) or None,
        hardware=run.totals[-1]["kind"],
        source=path.name,
    )
