import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import tfdist
from tests import commands
from tests.diagnosed import command as run_command
from tests.records import make_record, make_repeats, save_records
from tfdist.util.network import free_ports

STORED = Path(__file__).parents[1] / "fixtures/format-1/results"
OWN_LOOP = Path(__file__).with_name("own_loop.py")


def test_every_public_name_is_there_and_documented():
    code = (
        "import sys, tfdist; assert 'pandas' not in sys.modules; "
        "assert all(getattr(tfdist, n).__doc__ for n in tfdist.__all__ if n != 'Strategy'); "
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    assert [name for name in tfdist.__all__ if name not in manual] == []


def test_the_frame_holds_what_the_command_prints(tmp_path):
    (table := tmp_path / "paper.csv").write_text("devices,images_per_second\n1,100\n4,300\n")
    frame = tfdist.load_results(STORED, str(table), price_per_gpu_hour=2)
    printed = commands.points(STORED, table, "--price-per-gpu-hour", 2)
    assert list(frame.columns) == list(printed[0])
    assert frame["cost_usd"].fillna(-1).tolist() == pytest.approx(
        [p["cost_usd"] or -1 for p in printed]
    )
    assert frame["efficiency"].iloc[-1] == 0.75


def test_figures_findings_and_the_page(tmp_path):
    report = tfdist.Report(STORED, instance="aws:p3.2xlarge")
    assert {"throughput", "cost"} <= set(report.figure_names)
    assert isinstance(report.figure("throughput"), Figure)
    assert any("us-east-1" in note for note in report.notes)
    report.write_html(tmp_path / "page.html")
    assert report.findings[0][:20] in (tmp_path / "page.html").read_text()
    with pytest.raises(tfdist.InputError, match="Did you mean throughput"):
        report.figure("thruput")


def test_the_answer_opens_the_text_that_the_command_prints(tmp_path):
    one, two = (
        make_repeats([step] * 3, devices=n, batch_size=100) for n, step in ((1, 0.1), (2, 0.125))
    )
    report = tfdist.Report(save_records(one + two, tmp_path), price_per_gpu_hour=3.6)
    # Two devices take 200 images in 0.125 s, and so 600,000 in 375 s, at $0.002 a second.
    for fact in ("2 devices", "1,600 images/s", "1.60 times as fast", "6.25 min", "$0.75"):
        assert fact in report.answer
    assert str(report).split()[: len(report.answer.split())] == report.answer.split()
    assert "Unit costs" not in report.text()
    for text, flags in (
        (str(report), []),
        (report.text(details=True), ["--details"]),
        (report.text("csv"), ["--format=csv"]),
    ):
        printed = run_command("report", tmp_path, "--price-per-gpu-hour=3.6", *flags).stdout
        assert printed == f"{text}\n"
    assert "Unit costs" in report.text(details=True)
    with pytest.raises(tfdist.InputError, match="Did you mean markdown"):
        report.text("markdwon")


def test_figures_are_written_with_their_notes_beside_them(tmp_path):
    report = tfdist.Report(save_records([make_record()], tmp_path / "results"))
    folder = tmp_path / "figures"
    written = report.write_figures(str(folder), "svg")
    assert written == [folder / f"{name}.svg" for name in report.figure_names]
    assert set(folder.iterdir()) == {*written, *(p.with_suffix(".notes.txt") for p in written)}
    notes = report.figure_notes("throughput")
    assert "one repeat" in " ".join(notes).lower()
    assert (folder / "throughput.notes.txt").read_text().splitlines()[-len(notes) :] == notes
    assert "one repeat" not in (folder / "throughput.svg").read_text().lower()
    with pytest.raises(tfdist.InputError, match="no format 'docx'"):
        report.write_figures(folder, "docx")
    with pytest.raises(tfdist.InputError, match="Did you mean throughput"):
        report.figure_notes("thruput")


def test_mistakes_raise_before_any_work(tmp_path):
    with pytest.raises(tfdist.InputError, match="Did you mean devices"):
        tfdist.run_study(devises=[1, 2], out=tmp_path)
    with pytest.raises(tfdist.InfeasibleError, match="does not divide"):
        tfdist.train(devices=3, global_batch_size=8, out=tmp_path)
    with pytest.raises(tfdist.InfeasibleError, match="drops the last replica"):
        tfdist.create_strategy("mirrored:hierarchical", devices=3, device_type="cpu")
    with pytest.raises(tfdist.InfeasibleError, match="needs as many processes"):
        tfdist.create_strategy("multiworker", devices=2, device_type="cpu")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_study_runs_and_is_found_again(tmp_path, capfd):
    small = {"model": "convnet", "input_shape": (12, 12, 1), "dataset_size": 200, "epochs": 2}
    options = small | {"global_batch_size": np.int64(20), "out": tmp_path, "quiet": True}
    report = tfdist.run_study(devices=range(1, 4, 2), price_per_gpu_hour=3600, **options)
    assert report.points["status"].tolist() == ["ok", "skipped"]
    assert report.points["cost_usd"][0] == pytest.approx(report.points["train_seconds"][0])
    assert report.epochs["epoch"].tolist() == [1, 2]
    assert tfdist.train(**options).points["run_ids"][0] == report.points["run_ids"][0]
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "processes"), [("mirrored", 1), ("multiworker", 2), ("horovod", 2)]
)
def test_a_loop_of_ones_own(name, processes):
    commands.require_strategy(name)
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(processes)]}
    children = [
        subprocess.Popen(
            [sys.executable, OWN_LOOP, name],
            env=os.environ
            | {
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": index}}
                )
            },
            stdout=subprocess.PIPE,
            text=True,
        )
        for index in range(processes)
    ]
    try:
        slopes = [float(child.communicate(timeout=300)[0].split()[-1]) for child in children]
    finally:
        for child in children:
            child.kill()
    # The mean of 2x² over x = 1 and 2 is 5, so each step halves the distance to 3.
    assert slopes == pytest.approx([3 - 3 / 8] * processes)


@pytest.mark.parametrize("command", [tfdist.train, tfdist.run_study])
def test_a_folder_that_cannot_hold_results_is_refused_before_data_is_read(command, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tfdist.InputError, match="Give --out a folder"):
        command(dataset="folder", data_dir=tmp_path / "absent", out=tmp_path / "file/out", env=None)
