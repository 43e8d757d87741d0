"""Count the launches and the host's time in a step, on stand-in GPUs whose kernels do nothing.

    scripts/stand-in-gpus 8 python scripts/benchmark_host.py

This tree's step takes turns with an earlier commit's. Keras fit under MirroredStrategy follows.
The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from exit_status import run_and_exit

from tfdist.report.document import rows_document
from tfdist.report.export import export
from tfdist.report.tables import Column
from tfdist.spec.models import MODELS
from tfdist.util.errors import InputError, TfdistError
from tfdist.util.logged_commands import log_ending

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "scripts/peers"
PRECISIONS = ("fp32", "fp16")
OURS, FIT = "tfdist", "Keras fit"
PARTS = {"outside": "outside the gradient stage", "whole": "whole"}
TARGET_MODEL, TARGET_GPUS = "resnet50", 8
MOST_LAUNCHES, SHARE_OF_BASELINE, SHARE_OF_FIT = 100, 0.25, 0.5

Costs = dict[str, float]
Turns = dict[tuple[str, str], list[Costs]]
"""These are the costs at each turn, by the contender's name and the part of its step."""


@dataclass(frozen=True)
class Entry:
    """An Entry is a script in `peers`, with the tree whose tfdist it imports."""

    name: str
    script: str
    tree: Path


@dataclass(frozen=True)
class Contender:
    """A Contender is a running process that takes a turn whenever it is asked to."""

    process: subprocess.Popen[str]
    answers: IO[str]
    log: Path

    def ask(self, part: str) -> None:
        print(part, file=self.process.stdin, flush=True)

    def hear(self) -> Costs:
        if not (line := self.answers.readline()):
            raise TfdistError(f"a contender failed. {log_ending(self.log)}")
        return json.loads(line)


@dataclass(frozen=True)
class Heat:
    """A Heat holds the turns that all contenders took at one size and precision."""

    gpus: int
    precision: str
    turns: Turns

    def cost(self, name: str, part: str, key: str) -> float:
        return statistics.median(turn[key] for turn in self.turns[name, part])

    def time_over(self, other: str, part: str) -> float:
        return self.cost(OURS, part, "cpu_ms") / self.cost(other, part, "cpu_ms")


@contextmanager
def started(entry: Entry, arguments: list[str], log: Path) -> Iterator[Contender]:
    variables = {"PYTHONPATH": f"{entry.tree}:{os.environ['PYTHONPATH']}"}
    reading, writing = os.pipe()
    with log.open("w") as output, os.fdopen(reading) as answers:
        process = subprocess.Popen(
            [sys.executable, PEERS / entry.script, *arguments, f"--answers={writing}"],
            cwd=entry.tree,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[writing],
            text=True,
        )
        os.close(writing)
        try:
            yield Contender(process, answers, log)
        finally:
            process.kill()
            process.wait()


def play(flags: argparse.Namespace, scratch: Path, gpus: int, precision: str) -> Heat:
    arguments = [f"--model={flags.model}", f"--gpus={gpus}", f"--precision={precision}"]
    ours = Entry(OURS, "host_tfdist.py", ROOT)
    baseline = Entry(flags.baseline, "host_tfdist.py", scratch)
    # Each part has processes of its own, since one that has compiled the whole step is slower.
    groups = [
        ("outside", [ours, baseline]),
        # XLA compiles once for each GPU, and no target needs the baseline's whole step.
        ("whole", [ours, baseline] if gpus == 1 else [ours]),
        # On 8 GPUs fit's graph takes over 12 GB, so it has the machine to itself.
        ("whole", [Entry(FIT, "host_fit.py", ROOT)]),
    ]
    turns: Turns = {}
    for part, entries in (group for group in groups if group[0] in flags.parts):
        print(f"{precision} on {gpus} GPU(s), {PARTS[part]}", file=sys.stderr, flush=True)
        turns |= take_turns(entries, part, arguments, flags.turns, scratch)
    return Heat(gpus, precision, turns)


def take_turns(
    entries: list[Entry], part: str, arguments: list[str], count: int, scratch: Path
) -> Turns:
    with ExitStack() as stack:
        field = {
            entry.name: stack.enter_context(started(entry, arguments, scratch / f"{number}.log"))
            for number, entry in enumerate(entries)
        }
        # The first turn compiles. All take it at once, since it is not measured.
        for contender in field.values():
            contender.ask(part)
        for contender in field.values():
            contender.hear()
        turns: Turns = {(name, part): [] for name in field}
        for _ in range(count):
            for name, contender in field.items():
                contender.ask(part)
                turns[name, part].append(contender.hear())
    for (name, _), costs in turns.items():
        times = ", ".join(f"{one['cpu_ms']:.1f}" for one in costs)
        print(f"  {name}: {times} ms", file=sys.stderr, flush=True)
    return turns


def cost_rows(heat: Heat) -> Iterator[dict[str, str]]:
    for name, part in sorted(heat.turns, key=lambda key: key[1]):
        keys = dict.fromkeys(["launches", "copies_on_device", "copies_to_host"], ",.0f")
        keys |= dict.fromkeys(["cpu_ms", "wall_ms"], ",.1f")
        yield {
            "gpus": str(heat.gpus),
            "precision": heat.precision,
            "part": PARTS[part],
            "name": name,
        } | {key: format(heat.cost(name, part, key), form) for key, form in keys.items()}


def verdicts(heats: list[Heat], baseline: str) -> Iterator[dict[str, str]]:
    def verdict(measure: str, heat: Heat, value: float, most: float) -> dict[str, str]:
        return {
            "name": f"{measure}, {heat.precision}, {heat.gpus} GPU(s)",
            "value": f"{value:.3g}",
            "target": f"≤ {most}",
            "met": "yes" if value <= most else "NO",
        }

    for heat in (heat for heat in heats if (OURS, "outside") in heat.turns):
        launches = heat.cost(OURS, "outside", "launches")
        yield verdict("Launches a GPU outside the gradient stage", heat, launches, MOST_LAUNCHES)
    for measure, other, part, most in (
        ("outside the gradient stage", baseline, "outside", SHARE_OF_BASELINE),
        ("of the whole step", FIT, "whole", SHARE_OF_FIT),
    ):
        for heat in heats:
            if heat.gpus == TARGET_GPUS and (other, part) in heat.turns:
                yield verdict(
                    f"Host time {measure} / {other}", heat, heat.time_over(other, part), most
                )


def export_commit(commit: str, folder: Path) -> None:
    archive = ["git", "-C", str(ROOT), "archive", "--end-of-options", commit, "tfdist"]
    done = subprocess.run(archive, capture_output=True)
    if done.returncode:
        raise InputError(
            f"git cannot export {commit}: {done.stderr.decode().strip()}",
            "Name a commit of this repository with --baseline, or run git fetch --unshallow.",
        )
    subprocess.run(["tar", "-x", "-C", folder], input=done.stdout, check=True)


def show(rows: list[dict[str, str]], **titles: str) -> None:
    columns = [Column(key, title) for key, title in titles.items()]
    print(export(rows_document(rows, columns, json_key="rows"), "markdown"), end="\n\n")


def main() -> int:
    arguments = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    arguments.add_argument("--baseline", default="6b7dce9", help="the commit to compare with")
    arguments.add_argument("--model", choices=MODELS, default=TARGET_MODEL)
    sizes = {"type": int, "nargs": "+", "choices": range(1, 17), "metavar": "N"}
    arguments.add_argument("--gpus", default=[1, TARGET_GPUS], **sizes)
    arguments.add_argument("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments.add_argument("--turns", type=int, choices=range(1, 100), default=15, metavar="N")
    flags = arguments.parse_args()
    if int(os.environ.get("STAND_IN_GPUS", 0)) < max(flags.gpus):
        raise InputError(
            f"the benchmark needs {max(flags.gpus)} stand-in GPUs.",
            f"Start it with scripts/stand-in-gpus {max(flags.gpus)} python {sys.argv[0]}.",
        )
    with tempfile.TemporaryDirectory() as scratch:
        export_commit(flags.baseline, Path(scratch))
        heats = [play(flags, Path(scratch), n, p) for n in flags.gpus for p in flags.precision]

    print(f"One step of {flags.model}, on stand-in GPUs: the median of {flags.turns} turns\n")
    show(
        [row for heat in heats for row in cost_rows(heat)],
        gpus="GPUs",
        precision="Precision",
        part="Step",
        name="Of",
        launches="Launches a GPU",
        copies_on_device="Copies within it",
        copies_to_host="Copies to the host",
        cpu_ms="Host CPU, ms",
        wall_ms="Elapsed, ms",
    )
    if flags.model != TARGET_MODEL:
        return 0
    rows = list(verdicts(heats, flags.baseline))
    show(rows, name="Measure", value="Value", target="Target", met="Met")
    return int(any(row["met"] == "NO" for row in rows))


if __name__ == "__main__":
    run_and_exit(main)
