import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from tests.records import make_matrix, make_record, save_records
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.cli.prices_command import prices
from tfdist.cli.report_command import report
from tfdist.cli.reporting import report_options
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.util.errors import InputError

DOCS = Path(__file__).parents[2] / "docs"
FIXED_KEYS = {
    *("series", "strategy", "effective_collective", "mode", "devices", "nodes", "workers"),
    *("batch_size", "global_batch_size", "status", "failure_kind", "reason", "repeats"),
    *("images_per_second", "step_seconds", "train_seconds", "wall_seconds", "baseline_devices"),
    *("speedup", "efficiency", "step_time_increase", "cost_usd", "val_accuracy"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    records = [
        make_record(0.1, batch_size=100, steps=18),
        make_record(0.125, batch_size=100, steps=18, devices=2, effective={"shared_cores": True}),
        make_record(batch_size=100, steps=18, devices=4, status="failed", reason="a <b> died"),
        make_record(batch_size=100, steps=18, devices=16, status="skipped", reason="too few GPUs"),
    ]
    return save_records(records, tmp_path_factory.mktemp("results"))


def run(*arguments):
    return CliRunner().invoke(report, list(map(str, arguments)), catch_exceptions=False)


def in_detail(records, **options):
    return export(report_document(summarise(records, **options)), "table", details=True)


def test_table(results):
    text = run(results, "--price-per-gpu-hour", 2, "--project-epochs", 6, "--details").stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "2 200 1,600 125 ms 1.60 80.0% nccl 1" in lines
    assert "16 1,600 skipped – – – 3" in lines
    assert "2 60.0 s 2.25 s $0.00250 3.75 min $0.250" in lines
    assert "1. The devices shared cores: this shows overhead, not speed-up." in lines
    assert "projected to 6 epochs" in text
    assert "--html" in run(results).stdout
    assert not list(results.rglob("*.png"))


@pytest.mark.parametrize("format", ["table", "markdown", "json", "csv"])
def test_every_format_carries_the_notes(results, format):
    text = run(results, "--format", format).stdout
    for note in ("overhead, not speed-up", "too few GPUs", "died", "One repeat", "not measured"):
        assert note in text


def test_markdown_names_the_series_in_each_row_and_escapes_reasons(results):
    text = run(results, "--format", "markdown", "--details").stdout
    assert "| mirrored, weak | 2 | 200 | 1,600 | 125 ms | 1.60 | 80.0% | nccl | 1 |" in text
    assert r"a \<b\> died" in text


def test_json_and_csv_hold_the_same_points_and_nothing_else(results):
    result = run(results, "--format", "json")
    points = json.loads(result.stdout)["points"]
    table = list(csv.DictReader(io.StringIO(run(results, "--format", "csv").stdout)))
    assert [point["status"] for point in points] == ["ok", "ok", "failed", "skipped"]
    assert all(point.keys() >= FIXED_KEYS for point in points)
    assert [list(row) for row in table] == [list(point) for point in points]
    assert float(table[1]["images_per_second"]) == points[1]["images_per_second"] == 1600
    assert "too few GPUs. (mirrored, weak at 16 devices)" in result.stderr


def test_the_manual_lists_every_key():
    manual = (DOCS / "reference/keys.md").read_text()
    (row,) = summarise([make_record()]).rows()
    keys = {re.sub("_(low|high)$", "", key) for key in row}
    assert keys - set(re.findall(r"`(\w+)`", manual)) == set()


def test_a_typical_study_is_about_100_columns_wide_and_says_who_won():
    records = make_matrix(["mirrored:hierarchical", "auto", "horovod"], devices=(1, 2, 4))
    text = in_detail(records, pricing=Pricing(per_gpu_hour=3.06))
    assert max(map(len, text.splitlines())) <= 110
    words = " ".join(text.split())
    assert "at 2 and 4 devices, mirrored:hierarchical is the fastest, about 6.8% to 20%" in words
    assert "global batch 256 (strong), batch 256 per device (weak)" in words


def test_on_cpus_hours_are_of_devices_and_only_a_gpu_price_is_explained():
    records = [make_record(layout={"device_type": "cpu"})]
    text = in_detail(records)
    assert "Device-hours" in text
    assert "GPU-hours" not in text
    assert "count CPU devices" in in_detail(records, pricing=Pricing(per_gpu_hour=1))


def test_accuracy_is_shown_only_when_there_is_any():
    assert "91.25%" in export(
        report_document(summarise([make_record(epochs=1, accuracy=0.9125)])), "table"
    )
    assert "accuracy" not in export(report_document(summarise([make_record()])), "table").lower()
    assert "Accuracy" not in in_detail([make_record()])


def test_nothing_but_skipped_points(tmp_path):
    save_records([make_record(status="skipped", reason="no NCCL")], tmp_path)
    result = run(tmp_path, "--figures", tmp_path / "figures")
    assert "Skipped: no NCCL." in result.stdout
    assert "no figures" in result.stderr


def test_a_damaged_record_is_a_warning_on_standard_error(results, tmp_path):
    save_records([make_record()], tmp_path)
    (tmp_path / "record.json").write_text("{")
    result = run(results, tmp_path, "--format", "json")
    assert len(json.loads(result.stdout)["points"]) == 5
    assert "cut short" in result.stderr


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--price-per-gpu-hour", "nan"),
        ("--price-per-gpu-hour", "inf"),
        ("--price-per-gpu-hour", "-1"),
        ("--project-epochs", "0"),
        ("--instance", "aws:p9.large"),
        ("--html", f"{__file__}/page.html"),
    ],
)
def test_bad_options_stop_a_command_before_it_starts(flag, value):
    @click.command()
    @report_options
    def train(**options):
        pytest.fail("the command ran")

    with pytest.raises(InputError, match=flag):
        CliRunner().invoke(train, [flag, value], catch_exceptions=False)


@pytest.mark.parametrize("format", ["table", "markdown", "json", "csv"])
def test_a_catalog_price_comes_with_its_source_region_and_date(results, format):
    text = run(results, "--format", format, "--instance", "gcp:V100", "--details").stdout
    for words in ("skypilot", "undated", "Cyclenerd", "2026-07-30", "us-central1", "Test"):
        assert words in text


def test_prices_filters_and_its_csv_is_a_price_file(tmp_path):
    def listed(*arguments):
        return CliRunner().invoke(prices, arguments, catch_exceptions=False).stdout

    lines = [" ".join(line.split()) for line in listed("aws", "V100").splitlines()]
    assert "aws:p3.16xlarge (retired) 8 64 $24.48 $4.04 $3.06 1,3" in lines
    assert "V100, 16 GB, NVLink 2 at 150 GB/s" in lines
    assert sum(line.startswith(("aws", "gcp")) for line in lines) == 4
    own = tmp_path / "own.csv"
    own.write_text(listed("--format", "csv").replace("24.48", "20"))
    shipped = listed("--format", "json")
    changed = shipped.replace("24.48", "20.0")
    again = listed("--format", "json", "--prices", str(own))
    for mine, theirs in zip(*(json.loads(t)["prices"] for t in (again, changed)), strict=True):
        assert mine | {"usd_per_gpu_hour": 0} == theirs | {"usd_per_gpu_hour": 0}


def test_a_target_after_the_fact_and_the_curve(tmp_path):
    save_records([make_record(epochs=2, curve=[0.8, 0.95])], tmp_path)
    for target in ("0.9", "90%"):
        text = run(tmp_path, "--target-accuracy", target, "--format", "json").stdout
        assert json.loads(text)["points"][0]["epochs_to_target"] == 2
    epochs = json.loads(run(tmp_path, "--per-epoch", "--format", "json").stdout)["epochs"]
    assert [epoch["val_accuracy"] for epoch in epochs] == [0.8, 0.95]


def test_the_page_and_figure_formats(tmp_path):
    save_records([make_record()], tmp_path)
    with pytest.raises(InputError, match="Did you mean svg"):
        run(tmp_path, "--figures", tmp_path, "--figure-format", "png,svgg")
    run(tmp_path, "--figures", tmp_path, "--figure-format", "SVG", "--html", tmp_path / "r.html")
    assert {path.suffix for path in tmp_path.glob("*.*")} == {".svg", ".txt", ".html"}


def test_heavy_libraries_are_loaded_only_when_needed(results):
    script = """
import sys
from tfdist.cli.report_command import report
assert not {"pydantic", "numpy", "scipy", "rich"} & sys.modules.keys()
report([sys.argv[1]], standalone_mode=False)
assert not {"matplotlib", "seaborn", "pandas", "tensorflow"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, results], check=True, capture_output=True)
