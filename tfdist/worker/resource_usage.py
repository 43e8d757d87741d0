"""Measure what a worker uses of its CPUs, memory and GPUs, and what other processes take."""

import math
import resource
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np
import psutil
import pynvml

from tfdist.results.diagnostics import GpuTrace, Usage, WorkerUsage
from tfdist.results.record import Closing
from tfdist.util.cores import allowed_cpus
from tfdist.worker.peers import Peers

SAMPLE_SECONDS = 1.0
# When there are this many intervals, neighbours merge, so days take no more room than a minute.
MAX_INTERVALS = 64
# The GPUs' use is also kept finely enough to show the dip that ends each of 300 epochs.
MAX_FINE_INTERVALS = 2048
MAX_WORKERS = 8
SEND_EVERY_SECONDS = 30.0

_GPU_READINGS: dict[str, Callable[[Any], float]] = {
    "gpu_percent": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "gpu_memory_mib": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used / 2**20,
    "gpu_watts": lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
}
COLUMNS = ("cpu_cores", "memory_mib", *_GPU_READINGS)

Result = TypeVar("Result")
Row = list[float]
"""A sample's Row has a value for each of COLUMNS, which is NaN where it could not be read."""


class Trace:
    """A Trace merges evenly spaced rows, with `merged`, into fewer than `most` equal intervals."""

    def __init__(self, merged: Callable[[Row, Row], Row], most: int) -> None:
        self._merged, self._most = merged, most
        self.rows: list[Row] = []
        self.samples_per_row = 1
        self._open: list[tuple[int, Row]] = []
        """This is the interval under way, as runs of 2^k samples, longest first."""

    def add(self, row: Row) -> None:
        samples = 1
        while self._open and self._open[-1][0] == samples:
            samples, row = 2 * samples, self._merged(self._open.pop()[1], row)
        if samples < self.samples_per_row:
            self._open.append((samples, row))
            return
        self.rows.append(row)
        if len(self.rows) == self._most:
            self.rows = list(map(self._merged, self.rows[::2], self.rows[1::2]))
            self.samples_per_row *= 2


class Sampler:
    """A Sampler reads the usage in a thread, into a table of bounded size."""

    def __init__(self, gpu_uuids: Sequence[str] = ()) -> None:
        self._uuids = gpu_uuids
        self._trace = Trace(_merged, MAX_INTERVALS)
        self._gpu_trace = Trace(_mean_and_lowest, MAX_FINE_INTERVALS)
        self._lock = threading.Lock()
        self._sampler_seconds = 0.0

    def start(self) -> None:
        threading.Thread(target=self._sample_forever, name="sampler", daemon=True).start()

    def usage(self, rank: int) -> Usage:
        """Return the usage of this worker alone."""
        return self._usage([_unpacked(rank, self._packed())])

    def add(self, row: Row) -> None:
        """Take one sample."""
        busy = row[COLUMNS.index("gpu_percent")]
        with self._lock:
            self._trace.add(row)
            self._gpu_trace.add([busy, busy])

    def alongside(
        self, report: Callable[[Result], None], send: Callable[[Usage], None], rank: int
    ) -> Callable[[Result], None]:
        """Wrap `report` to send the usage too now and then, so that a killed run keeps it.

        The sampler's own thread must not send it: any event counts as a sign that nothing hangs.
        """
        sent = time.monotonic()

        def both(result: Result) -> None:
            nonlocal sent
            report(result)
            pause = max(SEND_EVERY_SECONDS, self._trace.samples_per_row * SAMPLE_SECONDS)
            if time.monotonic() - sent > pause:
                sent = time.monotonic()
                send(self.usage(rank))

        return both

    def gathered(self, peers: Peers) -> Usage:
        """Return the usage of up to MAX_WORKERS evenly spread workers. All must call this."""
        table = peers.gather(self._packed())
        ranks = range(0, peers.workers, math.ceil(peers.workers / MAX_WORKERS))
        return self._usage([_unpacked(rank, table[rank].tolist()) for rank in ranks])

    def _usage(self, workers: list[WorkerUsage]) -> Usage:
        with self._lock:
            rows = list(takewhile(lambda row: not math.isnan(row[0]), self._gpu_trace.rows))
            samples = self._gpu_trace.samples_per_row
        trace = None
        if rows:
            mean, lowest = (
                [round(value) for value in column] for column in zip(*rows, strict=True)
            )
            seconds = samples * SAMPLE_SECONDS
            trace = GpuTrace(interval_seconds=seconds, mean=mean, lowest=lowest * (samples > 1))
        return Usage(workers=workers, sampler_seconds=self._sampler_seconds, gpu_trace=trace)

    def _packed(self) -> list[float]:
        """Flatten the trace to a list that is of the same length on every worker."""
        with self._lock:
            rows, samples = list(self._trace.rows), self._trace.samples_per_row
        padding = [math.nan] * len(COLUMNS) * (MAX_INTERVALS - len(rows))
        return [samples * SAMPLE_SECONDS, *(value for row in rows for value in row), *padding]

    def _sample_forever(self) -> None:
        process, gpus = psutil.Process(), open_gpus(self._uuids)
        due = then = time.monotonic()
        used = time.process_time()
        while True:
            due += SAMPLE_SECONDS
            time.sleep(max(0.0, due - time.monotonic()))
            now, used_now = time.monotonic(), time.process_time()
            row = [(used_now - used) / (now - then), process.memory_info().rss / 2**20]
            row += read_gpus(gpus)
            then, used = now, used_now
            # A long call into C++ can keep this thread out. The sample then stands for all of it.
            missed = int((now - due) / SAMPLE_SECONDS)
            due += missed * SAMPLE_SECONDS
            for _ in range(1 + missed):
                self.add(row)
            self._sampler_seconds = time.thread_time()


def open_gpus(uuids: Sequence[str]) -> list[Any]:
    """Open the GPUs by UUID, since NVML's numbers take no notice of CUDA_VISIBLE_DEVICES."""
    with suppress(pynvml.NVMLError):
        if uuids:
            pynvml.nvmlInit()
            return list(map(pynvml.nvmlDeviceGetHandleByUUID, uuids))
    return []


def read_gpus(gpus: Sequence[Any]) -> Row:
    row = []
    for name, read in _GPU_READINGS.items():
        try:
            row.append(_combined(name, list(map(read, gpus))))
        except pynvml.NVMLError:  # MIG slices have no utilisation, and some cards no power meter.
            row.append(math.nan)
    return row


def _combined(column: str, values: Sequence[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    if not known:
        return math.nan
    return max(known) if column.endswith("_mib") else sum(known) / len(known)


def _merged(first: Row, second: Row) -> Row:
    return [_combined(name, pair) for name, *pair in zip(COLUMNS, first, second, strict=True)]


def _mean_and_lowest(first: Row, second: Row) -> Row:
    known = [row for row in (first, second) if not math.isnan(row[0])] or [first]
    return [sum(row[0] for row in known) / len(known), min(row[1] for row in known)]


def _unpacked(rank: int, packed: Sequence[float]) -> WorkerUsage:
    columns: dict[str, Any] = {}
    for index, name in enumerate(COLUMNS):
        columns[name] = []
        # A GPU that stops answering ends its line, and does not shift it.
        for value in packed[1 + index :: len(COLUMNS)]:
            if math.isnan(value):
                break
            columns[name].append(round(value, 2 if name == "cpu_cores" else None))
    return WorkerUsage(rank=rank, interval_seconds=packed[0], **columns)


# The kernel counts CPU time in ticks of 10 ms, which says little about a shorter run.
MIN_LOAD_SECONDS = 1.0


class OtherLoad:
    """This notices other processes on a worker's CPUs, which would pass for slow training."""

    def __init__(self) -> None:
        self._cpus = allowed_cpus()
        self._start = self._sample()

    def share(self) -> float:
        """Return the share of those CPUs that others have taken since this was made."""
        seconds, others = self._sample() - self._start
        if seconds < MIN_LOAD_SECONDS:
            return 0.0
        return float(np.clip(others / (seconds * len(self._cpus)), 0, 1))

    def _sample(self) -> Any:
        times = psutil.cpu_times(percpu=True)
        allowed = [times[cpu] for cpu in self._cpus if cpu < len(times)]
        busy = sum(cpu.user + cpu.nice + cpu.system for cpu in allowed)
        return np.array([time.perf_counter(), busy - time.process_time()])


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def peak_memory(peers: Peers, gpu_bytes: int = 0) -> Closing:
    """Return the largest peaks of any worker, given this worker's peak on its GPUs."""
    memory, gpu_memory = peers.gather([peak_resident_bytes(), gpu_bytes]).max(axis=0)
    return Closing(peak_memory_bytes=int(memory), peak_gpu_memory_bytes=int(gpu_memory) or None)
