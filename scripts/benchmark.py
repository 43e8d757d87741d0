"""Race tfdist against Keras fit, PyTorch and plain Horovod on two cores of this machine.

Each round starts fresh processes, which take turns of one step. A ratio is the median over a
round's turns, and is shown as the median and range over rounds. The exit status is 1 if a target
is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from exit_status import run_and_exit

sys.path.insert(0, str(Path(__file__).parent / "peers"))

from common import WORKLOADS
from contenders import DDP_TURNS, Field, Samples

from tfdist.data.prepare import prepare_dataset
from tfdist.launch.machine import Machine
from tfdist.report.document import rows_document
from tfdist.report.export import export
from tfdist.report.tables import Column
from tfdist.util.errors import InputError
from tfdist.util.frameworks import environ_for


@dataclass(frozen=True)
class Measure:
    group: str
    name: str
    ours: str
    theirs: str
    at_least: float | None = None
    at_most: float | None = None
    scale: float = 1

    def of(self, samples: Samples) -> float:
        pairs = zip(samples[self.ours], samples[self.theirs], strict=True)
        return self.scale * statistics.median(ours / theirs for ours, theirs in pairs)


def one_device(group: str) -> list[Measure]:
    targets = {
        "fit": None,
        "fit at its best": 1,
        "PyTorch": 1.1,
        "torch.compile": None,
        "ddp": None,
    }
    title = WORKLOADS[group].title
    return [Measure(group, f"{title} / {peer}", "tfdist", peer, x) for peer, x in targets.items()]


def efficiency(name: str, target: float | None) -> Measure:
    return Measure("workers", f"2 workers, {name}: efficiency", name, "1 worker", target, scale=0.5)


def two_workers(strategy: str) -> list[Measure]:
    peers = ("PyTorch DDP", "plain Horovod")
    against = (Measure("workers", f"2 workers, {strategy} / {p}", strategy, p, 1) for p in peers)
    return [efficiency(strategy, 0.92), *against]


MEASURES = [
    *(measure for group in WORKLOADS for measure in one_device(group)),
    *two_workers("multiworker:ring"),
    *two_workers("horovod"),
    efficiency("no all-reduce", None),
    *(
        Measure(
            "ddp", f"{m}, {n} worker(s): ddp / plain", f"{m}, {n}, ddp", f"{m}, {n}, plain", 0.97
        )
        for m in DDP_TURNS
        for n in (1, 2)
    ),
    *(
        Measure(
            "script",
            f"Script, {x}-bound: reported / plain",
            f"{x}, reported",
            f"{x}, plain",
            0.97,
            1.03,
        )
        for x in ("compute", "input")
    ),
    *(
        Measure("script_workers", f"Script, {name} / plain Horovod", name, "plain Horovod", 1)
        for name in ("multiworker:ring", "horovod")
    ),
    Measure("overheads", "Real data, crop and flip / synthetic", "real data", "synthetic", 0.97),
    Measure("overheads", "Timed loop / bare step", "timed loop", "synthetic", 0.99),
    Measure("footprint", "Peak memory / fit", "tfdist MB", "fit MB", at_most=1),
    Measure("footprint", "Time to the first step / fit", "tfdist seconds", "fit seconds"),
]
GROUPS = list(dict.fromkeys(measure.group for measure in MEASURES))


def spread(values: list[float], digits: int) -> str:
    middle, low, high = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def verdict(measure: Measure, values: list[float]) -> dict[str, str]:
    row = {"name": measure.name, "value": spread(values, 3)}
    middle = statistics.median(values)
    if measure.at_least and measure.at_most:
        met = measure.at_least <= middle <= measure.at_most
        return row | {"target": f"{measure.at_least} to {measure.at_most}", "met": _yes(met)}
    if measure.at_least:
        return row | {"target": f"≥ {measure.at_least}", "met": _yes(middle >= measure.at_least)}
    if measure.at_most:
        return row | {"target": f"≤ {measure.at_most}", "met": _yes(middle <= measure.at_most)}
    return row


def _yes(met: bool) -> str:
    return "yes" if met else "NO"


def usual_groups() -> list[str]:
    """Leave bf16 out on a CPU that only emulates it, where a race would say nothing."""
    native = "bf16" in Path("/proc/cpuinfo").read_text()
    return [group for group in GROUPS if native or not group.endswith("bf16")]


def needs_horovod(flags: argparse.Namespace) -> bool:
    return any(group.endswith("workers") for group in flags.only)


def prepare(flags: argparse.Namespace) -> Machine:
    """Find whatever is missing before the first minute is spent."""
    machine = Machine()
    cores = machine.cores.physical
    if len(cores) < 2:
        raise InputError("the benchmark needs two cores.")
    os.sched_setaffinity(0, [core[0] for core in cores[:2]])
    if {*WORKLOADS, "workers", "ddp"} & set(flags.only):
        probe, env = [flags.torch_python, "-c", "import torch"], environ_for("torch", os.environ)
        if subprocess.run(probe, env=env, capture_output=True).returncode:
            raise InputError(
                f"{flags.torch_python} has no PyTorch.",
                "Run `tfdist setup torch`, or name a Python that has it with --torch-python.",
            )
    if needs_horovod(flags):
        machine.library("horovod")
    if {"overheads", "footprint"} & set(flags.only):
        prepare_dataset("fashion_mnist", flags.data_dir, lambda line: print(line, file=sys.stderr))
    return machine


def play(field: Field, group: str, number: int) -> Samples:
    samples = field.play(group)
    shown = "; ".join(f"{name} {statistics.median(xs):,.1f}" for name, xs in samples.items())
    print(f"round {number + 1}, {group}: {shown}", file=sys.stderr, flush=True)
    return samples


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    arguments.add_argument("--only", nargs="+", choices=GROUPS, default=usual_groups())
    arguments.add_argument("--data-dir", type=Path, help="Fashion-MNIST; default: download it")
    arguments.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    flags = arguments.parse_args()
    environment = prepare(flags).environment("cpu", libraries=("horovod",) * needs_horovod(flags))
    with tempfile.TemporaryDirectory() as scratch:
        field = Field(flags.torch_python, flags.data_dir, Path(scratch))
        rounds = {g: [play(field, g, number) for number in range(flags.rounds)] for g in flags.only}

    measures = [measure for measure in MEASURES if measure.group in rounds]
    verdicts = [verdict(m, [m.of(samples) for samples in rounds[m.group]]) for m in measures]
    absolute = [
        {
            "name": f"{group}: {name}" + ", images/s" * (group != "footprint"),
            "value": spread([statistics.median(samples[name]) for samples in played], 1),
        }
        for group, played in rounds.items()
        for name in played[0]
    ]
    versions = ", ".join(f"{name} {version}" for name, version in environment.versions.items())
    print(f"Two cores of {environment.cpu_model}; {versions}; {flags.rounds} rounds\n")
    first = [Column("name", "Measure"), Column("value", "Median (range)")]
    for rows, more in ((verdicts, ["target", "met"]), (absolute, [])):
        columns = first + [Column(key, key.capitalize()) for key in more]
        print(export(rows_document(rows, columns, json_key="rows"), "markdown"), end="\n\n")
    return int(any(row.get("met") == "NO" for row in verdicts))


if __name__ == "__main__":
    run_and_exit(main)
