"""Output in a pipe, in a log and in a narrow terminal."""

import io
import json
import os
import pty
import subprocess
import sys
import termios
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.commands import command as command_line
from tests.diagnosed import command
from tests.records import make_script_record
from tfdist.cli import streams
from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.report import progress
from tfdist.report.document import Code, Document, Items, Table
from tfdist.report.export import export
from tfdist.report.tables import Column
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_run
from tfdist.worker.events import Phase

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "notebooks/results/scaling"


def test_a_wide_table_is_cut_into_parts_and_text_is_wrapped():
    columns = [
        Column("size", "Size", numeric=True),
        Column("speed", "Speed", numeric=True),
        Column("time", "Step\ntime", numeric=True),
        Column("notes", "Notes"),
    ]
    cells = [(1, 10, "80 ms", "quick"), (2, "日", "90 ms", "shared cores, so a little slow")]
    keys = [column.key for column in columns]
    rows = [dict(zip(keys, row, strict=True), series="one series") for row in cells]
    notes = Items("", ["A note that goes on for a while."], numbered=True)
    document = Document(blocks=[Table("", rows, columns), notes], json={}, csv=[])
    wide = """\
              Step
Size  Speed   time  Notes
────  ─────  ─────  ──────────────────────────────
one series
   1     10  80 ms  quick
   2     日  90 ms  shared cores, so a little slow

  1. A note that goes on for a while."""
    assert export(document, "table") == export(document, "table", 80) == wide
    beside = """\
              Step
Size  Speed   time  Notes
────  ─────  ─────  ────────────────────────
one series
   1     10  80 ms  quick
   2     日  90 ms  shared cores, so a
                    little slow

  1. A note that goes on for a while."""
    assert export(document, "table", 44) == beside
    in_parts = """\
Size  Speed
────  ─────
one series
   1     10
   2     日

       Step
Size   time
    Notes
────  ─────  ────
one series
   1  80 ms
    quick
   2  90 ms
    shared cores,
    so a little
    slow

  1. A note that
     goes on for
     a while."""
    assert export(document, "table", 17) == in_parts


def test_commands_stay_whole_in_a_narrow_terminal():
    lines = ["#SBATCH --gpus-per-node 4", "", "tfdist train --devices 4"]
    document = Document(blocks=[Code(lines)], json={}, csv=[])
    assert export(document, "table", 10).splitlines() == lines


@pytest.mark.parametrize(
    "words",
    [
        ["report", RESULTS, "--instance", "aws:p3.16xlarge", "--details"],
        ["diagnose", ROOT / "tests/fixtures/diagnosis-1", "--details"],
        ["diagnose", ROOT / "tests/fixtures/diagnosis-1"],
        ["studies"],
        ["prices"],
    ],
    ids=lambda words: words[0],
)
def test_a_narrow_terminal_loses_no_word(words, monkeypatch):
    text = command(*words).stdout
    assert max(map(len, text.splitlines())) > 60
    terminal = SimpleNamespace(stdout=SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr(streams, "sys", terminal)
    for width in (40, 60):
        monkeypatch.setenv("COLUMNS", str(width))
        fitted = command(*words).stdout
        too_long = [line for line in fitted.splitlines() if len(line) > width]
        assert [line for line in too_long if len(line.split()) > 2] == []
        lost = Counter(text.split()) - Counter(fitted.split())
        assert [word for word in lost if word.strip("─")] == []


def test_a_narrow_terminal_costs_the_short_report_only_its_batch_and_efficiency(monkeypatch):
    words = ["report", RESULTS, "--instance", "aws:p3.16xlarge"]
    text = command(*words).stdout
    terminal = SimpleNamespace(stdout=SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr(streams, "sys", terminal)
    monkeypatch.setenv("COLUMNS", "40")
    lost = Counter(text.split()) - Counter(command(*words).stdout.split())
    points = json.loads(command(*words, "--format=json").stdout)["points"]
    spare = {"Global", "batch", "Efficiency", "–", *(f"{p['global_batch_size']:,}" for p in points)}
    assert {word for word in lost if word.strip("─") and not word.endswith("%")} <= spare


def in_terminal(text, columns):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    env = {name: value for name, value in os.environ.items() if name != "COLUMNS"}
    with subprocess.Popen(command_line(text), stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(reader, 2**16):
                shown += chunk
    os.close(reader)
    return shown.decode().splitlines()


def test_only_what_people_read_follows_the_terminal():
    for text in ("--help", "studies"):
        assert 30 < max(map(len, in_terminal(text, 40))) <= 40
    as_csv = "prices t4 --format csv"
    assert in_terminal(as_csv, 40) == command(*as_csv.split()).stdout.splitlines()


@pytest.mark.parametrize("text", ["--help", "prices"])
def test_a_reader_that_has_left_is_no_error(text):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command_line(text), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.fixture(scope="module")
def job():
    spec = make_spec({"model": "convnet", "device_type": "cpu"})
    return plan_run(spec, LocalLauncher(Machine()), lambda _: None).job


def progress_of(job, monkeypatch, *, on_terminal):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: on_terminal
    with progress.show_progress() as observer:
        observer.study_started([job], stored=0, skipped=0)
        observer.run_started(job)
        for name in ("data", "data", "data", "model"):
            observer.run_progressed(Phase(name=name, seconds=1))
        observer.warn("a worker said \x1b[31mno\x1b[0m\a")
    return stream.getvalue()


def test_a_log_gets_each_status_once_and_no_control_codes(job, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", -1)
    lines = progress_of(job, monkeypatch, on_terminal=False).splitlines()
    said = [line.rpartition(": ")[2].strip() for line in lines]
    assert said == ["building the model", "tracing", "a worker said no"]


def test_no_color_is_obeyed(job, monkeypatch):
    yellow = "\x1b[33m"
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert yellow in progress_of(job, monkeypatch, on_terminal=True)
    monkeypatch.setenv("NO_COLOR", "1")
    assert yellow not in progress_of(job, monkeypatch, on_terminal=True)


def test_the_live_line_is_whole_in_a_narrow_terminal(job, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "30")
    assert "tracing" in progress_of(job, monkeypatch, on_terminal=True)


def test_progress_of_a_script_whose_length_is_unknown(job, monkeypatch):
    record = make_script_record(logs=[{"loss": None, "val_\x1bauc": 0.9}], examples=0)
    script = job.model_copy(update={"spec": record.spec, "data": record.data})
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", -1)
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    with progress.show_progress() as observer:
        observer.study_started([script], stored=0, skipped=0)
        observer.run_started(script)
        observer.run_progressed(record.windows[0])
        observer.run_progressed(record.epochs[0])
        observer.run_ended(record.model_copy(update={"windows": []}))
    assert [line.rpartition(": ")[2] for line in stream.getvalue().splitlines()] == [
        "step 16, 640 examples/s",
        "epoch 1, loss not finite, val_ auc 0.9000",
        "done in 1 min 0 s",
    ]


@pytest.mark.parametrize("text", ["prices", "prices --format json", "--help"])
def test_a_full_standard_output_is_an_error_without_a_traceback(text):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command_line(text), stdout=full, stderr=subprocess.PIPE, text=True)
        assert subprocess.run(command_line(text), stdout=full, stderr=full).returncode == 1
    assert done.returncode == 1
    assert done.stderr.startswith("Error: standard output could not be written: No space left")
    assert len(done.stderr.splitlines()) == 2


def test_a_full_standard_error_changes_no_status():
    with Path("/dev/full").open("w") as full:
        assert subprocess.run(command_line("report nowhere"), stderr=full).returncode == 2
