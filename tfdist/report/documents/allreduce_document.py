"""Build what `tfdist allreduce` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tfdist.analysis.allreduce import NCCL_TESTS, Benchmark, MessageTiming
from tfdist.analysis.rows import plain_row
from tfdist.report import numbers, tables
from tfdist.report.document import Details, Document, Items, Paragraphs, Part, Table
from tfdist.report.documents import output_rows
from tfdist.report.tables import Column, number
from tfdist.util.wording import counted, size_name


def _rate(key: str, header: str) -> Column:
    return number(key, header, lambda rate: numbers.significant(rate / 1e6))


_TIMING_COLUMNS = [
    number("size_bytes", "Size", numbers.byte_size),
    number("seconds", "Time", numbers.milliseconds),
    _rate("algorithm_bytes_per_second", "Algorithm\nMB/s"),
    _rate("bus_bytes_per_second", "Bus\nMB/s"),
    Column("what", "Message"),
]
FIT_COLUMNS = [
    *tables.SIZE,
    tables.REPEATS,
    number("latency_seconds", "Latency", numbers.milliseconds),
    _rate("bus_bytes_per_second", "Bus\nMB/s"),
    number("bus_gigabits_per_second", "Bus\nGbit/s", numbers.significant),
    tables.COLLECTIVE,
]


def fit_row(benchmark: Benchmark) -> dict[str, Any]:
    record, rate = benchmark.record, benchmark.bus_bytes_per_second
    ran = record.effective.collective.name if record and record.effective else None
    row = output_rows.FitRow(
        series=benchmark.series,
        strategy=record.spec.strategy if record else NCCL_TESTS,
        effective_collective=ran if record else "nccl",
        devices=benchmark.devices,
        nodes=benchmark.nodes,
        model=record.spec.model if record else None,
        status=record.status if record else "ok",
        failure_kind=record.failure_kind if record else None,
        reason=record.reason if record else None,
        repeats=benchmark.repeats,
        latency_seconds=benchmark.latency_seconds,
        bus_bytes_per_second=rate,
        bus_gigabits_per_second=rate and rate * 8 / 1e9,
        notes=list(benchmark.notes),
    )
    return plain_row(row)


def note_lines(benchmarks: Sequence[Benchmark]) -> list[str]:
    return [f"{one.name}: {note}" for one in benchmarks for note in one.notes]


def benchmarks_document(benchmarks: Sequence[Benchmark]) -> Document:
    """Build the document. Its CSV has a row for each message, with its benchmark's fit."""
    points = [fit_row(one) | {"messages": list(map(asdict, one.timings))} for one in benchmarks]
    flat = [
        fit_row(one) | {f"message_{key}": value for key, value in message.items()}
        for one in benchmarks
        for message in list(map(asdict, one.timings)) or [{}]
    ]
    more = "For the time of each message, add --details."
    return Document(blocks=_blocks(benchmarks), json={"points": points}, csv=flat, more=more)


def _answer(benchmarks: Sequence[Benchmark]) -> str:
    """Name the highest bandwidth at the largest size. The fits have no intervals to rank by."""
    if not (fitted := [one for one in benchmarks if one.bus_bytes_per_second]):
        return "No bandwidth could be fitted."
    size = max((one.devices, one.nodes) for one in fitted)
    rivals = [one for one in fitted if (one.devices, one.nodes) == size]
    best = max(rivals, key=lambda one: one.bus_bytes_per_second or 0)
    rate = numbers.significant((best.bus_bytes_per_second or 0) / 1e6)
    latency = best.latency_seconds
    return (
        f"{best.series} reached {'the highest' if rivals[1:] else 'a'} bus bandwidth"
        f"{' in these runs,' if rivals[1:] else ' of'} {rate} MB/s on {size_name(*size)}"
        f"{f', with a latency of {numbers.milliseconds(latency)}' if latency else ''}."
    )


def _blocks(benchmarks: Sequence[Benchmark]) -> Iterator[Part]:
    yield Paragraphs([_answer(benchmarks)])
    title = "Fitted: time = latency + 2(n − 1)/n × size / bus bandwidth"
    yield Table(title, list(map(fit_row, benchmarks)), FIT_COLUMNS)
    if rows := [_timing_row(one, timing) for one in benchmarks for timing in one.timings]:
        yield Details([Table("One all-reduce, with its sums checked", rows, _TIMING_COLUMNS)])
    yield Items("Notes", note_lines(benchmarks))


def _timing_row(benchmark: Benchmark, timing: MessageTiming) -> dict[str, Any]:
    record, gradients = benchmark.record, counted(timing.tensors, "gradient")
    what = f"{record.spec.model}'s {gradients}" if record and timing.gradients else None
    return asdict(timing) | {"series": benchmark.name, "what": what}
