"""Run the command line on stand-in GPUs, and check what every such run must show."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.commands import command, records
from tests.stand_in.counts import Counts, read_counts
from tfdist.results.record import RunRecord

SCRIPT = Path(__file__).parents[2] / "scripts/stand-in-gpus"
# Start-up copies and waits far fewer times than this, so a total below it rules out one a step.
STEPS = 400
# These keys have numbers that say what was asked for or rented, and not what was measured.
NOT_MEASURED = {
    *("devices", "nodes", "devices_per_node", "workers", "batch_size", "global_batch_size"),
    *("repeats", "failed_repeats", "diverged_repeats", "attempts", "epochs", "augment_copies"),
    *("train_examples", "threads", "price_usd_per_gpu_hour", "usd_per_hour", "billed_gpus"),
    *("servers", "server_nodes", "flops_per_example"),
}


@dataclass
class Run:
    record: RunRecord
    point: dict
    workers: list[dict[int, Counts]]
    """Each worker's counts, for each GPU that it touched."""

    @property
    def steps(self):
        return sum(window.steps for window in self.record.windows)

    @property
    def gpus(self):
        return [counts for worker in self.workers for counts in worker.values()]


def on_stand_ins(gpus, text, *more, folder, env=None, status=0):
    counts, out = folder / "counts", folder / "out"
    counts.mkdir(exist_ok=True)
    flags = ("--format", "json", "--price-per-gpu-hour", "2", "--collective-timeout", "120")
    done = subprocess.run(
        [SCRIPT, str(gpus), *command(text, *flags, *more, out=out)],
        env=os.environ | {"STAND_IN_COUNTS": str(counts)} | (env or {}),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == status, done.stderr
    (record,), (point,) = records(out), json.loads(done.stdout)["points"]
    logs = sorted(out.rglob("worker-*.log"))
    files = [counts / re.search(r"tfdist worker (\d+)", log.read_text())[1] for log in logs]
    return Run(record, point, [read_counts(file) if file.exists() else {} for file in files])


def check_marked_and_unmeasured(run):
    assert (run.point["status"], run.point["stand_in"]) == ("ok", True)
    numbers = {key for key, value in run.point.items() if type(value) in (int, float)}
    assert numbers <= NOT_MEASURED
    assert not run.point["metrics"]
    assert any("stand-in GPUs" in note for note in run.point["notes"])
    assert not run.record.effective.arithmetic_checked
    assert {window.loss for window in run.record.windows} == {None}
    assert not any(epoch.logs for epoch in run.record.epochs)


def check_own_gpus(run, expected):
    """Even a context counts as touching a GPU, since it takes hundreds of megabytes there."""
    assert [sorted(worker) for worker in run.workers] == expected
    assert all(gpu.launches > run.steps >= STEPS for gpu in run.gpus)


def check_nccl_as_recorded(run, collective):
    """Where the record says NCCL, each GPU sends it every gradient once a step, and else none."""
    assert run.point["effective_collective"] == collective
    sums = [gpu.nccl_elements / run.record.effective.trainable_parameters for gpu in run.gpus]
    if collective == "nccl":
        assert all(run.steps <= each < 1.1 * run.steps for each in sums), sums
    else:
        assert not any(gpu.nccl_all_reduces for gpu in run.gpus)


def check_no_step_waits(run):
    assert all(gpu.copies_to_host < run.steps and gpu.waits < run.steps for gpu in run.gpus), (
        run.gpus
    )


def check_only_the_logs_are_fetched(run, logs):
    """Keras's own `fit` fetches each step's logs for its callbacks. tfdist must add nothing."""
    for worker in run.workers:
        first, *others = worker.values()
        assert first.copies_to_host < (logs + 1) * run.steps, first
        assert all(gpu.copies_to_host < run.steps for gpu in others), others


def check_sums_go_through_the_host(run, bytes_each=4):
    gradients = bytes_each * run.record.effective.trainable_parameters
    sent = [gpu.bytes_to_host for gpu in run.gpus]
    # Asynchronous workers share the updates unequally.
    least = min(sent) if run.record.effective.reproducible else sum(sent) / len(sent)
    assert least >= 0.99 * run.steps * gradients, run.gpus
