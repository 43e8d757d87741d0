"""Time `tfdist report`, `predict` or `recommend` over folders of many stored runs.

    python scripts/benchmark_report.py [--command NAME] [--sizes N] [--epochs N] [RUNS...]

The runs are copies of a real record, with other settings, sizes and times: 3 repeats to a point
and --sizes points to a series. Each time is a median over whole commands, start-up included.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tfdist.report.document import rows_document
from tfdist.report.export import export
from tfdist.report.tables import Column

SAMPLES = Path(__file__).parents[1] / "tests/fixtures/format-1/results/runs"
STRATEGIES = ("multiworker:ring", "multiworker", "horovod", "mirrored")
COMMANDS = {
    "report": ["--instance", "aws:p4d.24xlarge"],
    "predict": ["--devices", "16,32", "--price-per-gpu-hour", "3"],
    "recommend": ["--epochs", "10", "--price-per-gpu-hour", "3"],
}


def write_runs(folder: Path, count: int, epochs: int, sizes: int = 8) -> None:
    (sample,) = SAMPLES.glob("*-ring-weak-2dev-*/record.json")
    text = sample.read_text()
    noise = random.Random(0)
    for index in range(count):
        point, repeat = divmod(index, 3)
        series, size = divmod(point, sizes)
        batch, strategy = divmod(series, len(STRATEGIES))
        batch, devices = 8 * (batch + 1), size + 1
        record = json.loads(text) | {"id": f"run-{index}", "repeat": repeat}
        record["spec"] |= {"strategy": STRATEGIES[strategy], "batch_size": batch}
        record["spec"]["devices"] = devices
        record["layout"] |= {"devices": devices, "workers": devices, "batch_size": batch}
        record["layout"]["global_batch_size"] = batch * devices
        record["effective"]["shared_cores"] = False
        if epochs:
            _lengthen(record, epochs)
        for window in record["windows"]:
            seconds = (1 + size / 10) * noise.uniform(0.98, 1.02)
            window["worker_seconds"] = [seconds] * devices
        path = folder / "runs" / record["id"] / "record.json"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(record, indent=1))


def _lengthen(record: dict, epochs: int) -> None:
    record["spec"] |= {"steps": None, "epochs": epochs}
    record["windows"] = [record["windows"][-1] | {"steps": 100} for _ in range(epochs)]
    each = {"train_loss": 1.0, "val_loss": 1.0, "val_examples": 1000, "evaluation_seconds": 1.0}
    record["epochs"] = [
        each | {"epoch": epoch, "step": 100 * epoch, "val_correct": 900 * epoch // epochs}
        for epoch in range(1, epochs + 1)
    ]


def time_command(name: str, folder: Path) -> tuple[float, float]:
    """Seconds on the clock, and of CPU, which a busy machine changes far less."""
    command = [sys.executable, "-m", "tfdist", name, str(folder), *COMMANDS[name]]
    start, used = time.perf_counter(), _cpu_seconds()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start, _cpu_seconds() - used


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="*", type=int, default=[2_000, 20_000])
    parser.add_argument("--epochs", type=int, default=0, help="store full runs, not benchmarks")
    parser.add_argument("--command", choices=COMMANDS, default="report")
    parser.add_argument("--sizes", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    for count in arguments.runs:
        with tempfile.TemporaryDirectory() as folder:
            write_runs(Path(folder), count, arguments.epochs, arguments.sizes)
            times = [
                time_command(arguments.command, Path(folder)) for _ in range(arguments.repeats)
            ]
        wall, cpu = map(statistics.median, zip(*times, strict=True))
        rows.append({"runs": count, "wall": wall, "cpu": cpu})
        print(f"{count:,} runs: {wall:.1f} s, {cpu:.1f} s of CPU", file=sys.stderr)
    columns = [
        Column("runs", "Runs", "{:,}".format, True),
        Column("wall", "Wall time", "{:.1f} s".format, True),
        Column("cpu", "CPU time", "{:.1f} s".format, True),
    ]
    print(export(rows_document(rows, columns, json_key="times"), "markdown"))


if __name__ == "__main__":
    main()
