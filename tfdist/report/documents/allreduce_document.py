"""Build what `tfdist allreduce` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tfdist.analysis.allreduce import NCCL_TESTS, Benchmark, MessageTiming
from tfdist.report import numbers, tables
from tfdist.report.document import Block, Document, Items, Table
from tfdist.report.tables import Column, number
from tfdist.util.wording import counted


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
    """Return the JSON output for one benchmark's fit. None of its keys may be renamed."""
    record, rate = benchmark.record, benchmark.bus_bytes_per_second
    return {
        "series": benchmark.series,
        "strategy": record.spec.strategy if record else NCCL_TESTS,
        "effective_collective": record.effective and record.effective.collective.name
        if record
        else "nccl",
        "devices": benchmark.devices,
        "nodes": benchmark.nodes,
        "model": record.spec.model if record else None,
        "status": record.status if record else "ok",
        "failure_kind": record.failure_kind if record else None,
        "reason": record.reason if record else None,
        "repeats": benchmark.repeats,
        "latency_seconds": benchmark.latency_seconds,
        "bus_bytes_per_second": rate,
        "bus_gigabits_per_second": rate and rate * 8 / 1e9,
        "notes": list(benchmark.notes),
    }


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
    return Document(blocks=_blocks(benchmarks), json={"points": points}, csv=flat)


def _blocks(benchmarks: Sequence[Benchmark]) -> Iterator[Block]:
    if rows := [_timing_row(one, timing) for one in benchmarks for timing in one.timings]:
        yield Table("One all-reduce, with its sums checked", rows, _TIMING_COLUMNS)
    title = "Fitted: time = latency + 2(n − 1)/n × size / bus bandwidth"
    yield Table(title, list(map(fit_row, benchmarks)), FIT_COLUMNS)
    yield Items("Notes", note_lines(benchmarks))


def _timing_row(benchmark: Benchmark, timing: MessageTiming) -> dict[str, Any]:
    record, gradients = benchmark.record, counted(timing.tensors, "gradient")
    what = f"{record.spec.model}'s {gradients}" if record and timing.gradients else None
    return asdict(timing) | {"series": benchmark.name, "what": what}
