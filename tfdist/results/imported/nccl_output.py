"""Read what nccl-tests' all_reduce_perf prints, as a measurement of the link between GPUs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tfdist.util.errors import InputError

MAX_RUNS = 200
MAX_SIZES = 20_000

_HEADER = re.compile(r"\bsize[ \t]+count[ \t]+type[ \t][^\n]{0,100}?\balgbw[ \t]+busbw")
_START = re.compile(r"nThread[ \t]+(\d{1,4})[ \t]+nGpus[ \t]+(\d{1,4})")
_RANK = re.compile(
    r"Rank +(\d{1,6}) (?:Group +\d+ )?Pid +\d+ on +(\S{1,255}) device +\d+ \[\S*\] ?(.{0,80})"
)
_PREFIX = re.compile(r"^(\[\S*\]<stdout>:|\s*\d+: )")  # mpirun and srun can label each line.
_FAILED = re.compile(r"Out of bounds values *: *[1-9]")
_WHOLE = "Give the whole output of all_reduce_perf, from its line that starts with # nThread."


@dataclass(frozen=True, kw_only=True)
class NcclRun:
    path: Path
    devices: int
    nodes: int
    gpu: str | None
    times: tuple[tuple[int, float], ...]
    """These are each message's bytes and seconds, out of place, in order of size."""


def is_nccl_output(text: str) -> bool:
    return bool(_HEADER.search(text) or _START.search(text))


def read_nccl_output(path: Path, text: str, warn: Callable[[str], None]) -> list[NcclRun]:
    starts = [found.start() for found in _START.finditer(text)] or [0]
    if len(starts) > MAX_RUNS:
        raise InputError(
            f"{path} is over the limit of {MAX_RUNS} runs.", "Keep those that you need."
        )
    runs, refusals = [], []
    for start, end in pairwise([*starts, len(text)]):
        line = text.count("\n", 0, start) + 1
        try:
            runs.append(_run(path, f"{path}, line {line}", text[start:end]))
        except InputError as error:
            refusals.append(error)
    if not runs:
        raise refusals[-1]
    for refusal in refusals:
        warn(f"{refusal.cause} It is left out.")
    return runs


def _run(path: Path, at: str, text: str) -> NcclRun:
    rows = _rows(at, text)
    ranks = {int(rank): (host, gpu.strip()) for rank, host, gpu in _RANK.findall(text)}
    start = _START.search(text)
    devices = max(ranks) + 1 if ranks else int(start[1]) * int(start[2]) if start else 0
    largest = max(rows, key=lambda row: float(row["algbw"]))
    algorithm, bus = float(largest["algbw"]), float(largest["busbw"])
    if _FAILED.search(text):
        raise InputError(
            f"{at}: this run's sums were wrong.", "Mend the cluster, and run it again."
        )
    if devices < 2:
        raise InputError(f"{at}: this run names no second GPU, so it shows no link.", _WHOLE)
    # The output may not name its program, but only an all-reduce has this ratio and no root.
    sums = largest.get("redop", "none") != "none" and largest.get("root", "-1") == "-1"
    if not sums or abs(algorithm * 2 * (devices - 1) / devices - bus) > 0.02 + bus / 500:
        raise InputError(
            f"{at}: {algorithm:g} and {bus:g} GB/s do not fit an all-reduce on {devices} GPUs.",
            _WHOLE,
        )
    floats = [row for row in rows if row["type"] == "float" and row["redop"] == "sum"]
    times = {int(row["size"]): float(row["time"]) / 1e6 for row in floats or rows}
    return NcclRun(
        path=path,
        devices=devices,
        nodes=len({host for host, _ in ranks.values()}) or 1,
        gpu=next((gpu for _, gpu in ranks.values()), None) or None,
        times=tuple(sorted(times.items())),
    )


def _rows(at: str, text: str) -> list[dict[str, str]]:
    """Return the out-of-place cells of each whole row. NCCL's own log may lie among them."""
    header = _HEADER.search(text)
    names = header[0].split() if header else []
    rows = []
    for line in text[header.end() :].split("\n") if header and "time" in names else ():
        row = dict(zip(names, _PREFIX.sub("", line).split(None, len(names)), strict=False))
        numbers = (row.get(name, "") for name in ("time", "algbw", "busbw"))
        whole = all(re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,9})?(e\+\d\d)?", cell) for cell in numbers)
        if whole and re.fullmatch(r"[1-9][0-9]{0,14}", row["size"]) and float(row["time"]):
            rows.append(row)
    if not 0 < len(rows) <= MAX_SIZES:
        raise InputError(
            f"{at}: this run has {len(rows):,} results, not 1 to {MAX_SIZES:,}.", _WHOLE
        )
    return rows
