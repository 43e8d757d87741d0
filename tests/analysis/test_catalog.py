"""The catalog's machines: which exist, on which day, and what is said of those that do not."""

import csv
import json
import re
from datetime import date
from pathlib import Path

import pytest

from tests.cli.tree import COMMANDS, help_of
from tests.diagnosed import command
from tests.records import make_matrix, save_records
from tfdist.analysis.prices import calendar_dates
from tfdist.analysis.prices.availability import why_unusable
from tfdist.analysis.prices.catalog import shipped_prices
from tfdist.analysis.prices.pricing import Pricing
from tfdist.util.errors import InputError

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared/data"

RELEASED_WITH_SPOT = """p3.2xlarge p3.8xlarge p3.16xlarge g4dn.xlarge g4dn.12xlarge g4dn.metal
g5.xlarge g5.12xlarge g5.48xlarge g6.xlarge g6.12xlarge g6.48xlarge p4d.24xlarge p5.48xlarge K80 T4
P100 V100 n1-standard-8 n1-standard-32 g2-standard-4 g2-standard-24 g2-standard-48 g2-standard-96
a2-highgpu-1g a2-highgpu-2g a2-highgpu-4g a2-highgpu-8g a3-highgpu-8g 4xT4 n1-standard-8+2xP100"""
RELEASED_WITHOUT_SPOT = "p2.xlarge p2.8xlarge p2.16xlarge"


@pytest.fixture(autouse=True)
def set_day(monkeypatch):
    def to(day):
        monkeypatch.setattr(calendar_dates, "today", lambda: date.fromisoformat(day))

    to("2026-12-01")
    return to


@pytest.fixture
def measured(tmp_path):
    def on(gpu):
        environment = {"device_model": gpu, "gpu_count": 4}
        records = make_matrix(["horovod"], (1, 2, 4), modes=["weak"], environment=environment)
        save_records(records, tmp_path / "runs")
        return str(tmp_path / "runs")

    return on


def said(*arguments):
    done = command(*arguments)
    assert done.exit_code == 0, done.output
    return " ".join(done.stdout.split())


def recommended(results, instances, *flags):
    arguments = ("--epochs", "9", "--measured-only", "--instance", instances, *flags)
    return json.loads(said("recommend", results, *arguments, "--format", "json"))


def published(name):
    return list(csv.DictReader((SHARED / name).read_text().splitlines()))


@pytest.mark.skipif(not SHARED.exists(), reason="the shared price tables are absent")
def test_the_catalog_has_the_published_figures():
    shipped = {price.name: price for price in shipped_prices()}
    older = {
        f"{row['provider']}:{row['instance'] or row['accelerator']}": row
        | {"gpu": row["accelerator"], "gpu_count": row["accelerators"]}
        for row in published("gpu-prices.csv")
    }
    newer = {f"{row['cloud']}:{row['instance']}": row for row in published("gpu-prices-2026.csv")}
    specs = {row["gpu"]: row for row in published("gpu-specs.csv")}
    specs["P100"] = specs["P100-PCIe"]
    assert shipped.keys() == (older | newer).keys()
    for name, row in (older | newer).items():
        price = shipped[name]
        assert price.usd_per_hour == float(row["usd_per_hour"])
        assert (price.gpus, price.vcpus or 0) == (int(row["gpu_count"]), int(row["vcpus"] or 0))
        assert (price.gpu or "").startswith(row["gpu"].replace("-SERVER", ""))
        assert price.includes_host == (row["includes_host"] == "true")
        spot_row = row if row["spot_usd_per_hour"] else older.get(name, row)
        assert (price.spot_usd_per_hour or 0) == float(spot_row["spot_usd_per_hour"] or 0)
        for one, origin in ((price, row), (price.credited(spot=True), spot_row)):
            assert (one.region, one.date) == (origin["region"], origin["as_of"] or "undated")
            place = origin["source"].split()[0].replace("@", "/blob/").replace(":", "/")
            assert one.source_url == f"https://github.com/{place}"
        if spec := specs.get(price.gpu):
            assert price.gpu_memory_gb == float(spec["memory_gb"])
            assert (price.interconnect or "") == spec["interconnect"]
            assert (price.interconnect_gb_per_s or 0) == float(spec["interconnect_gb_per_s"] or 0)


def test_every_released_name_still_has_a_price(set_day):
    set_day("2040-01-01")
    for names, spot in ((RELEASED_WITH_SPOT, True), (RELEASED_WITHOUT_SPOT, False)):
        for name in names.split():
            provider = "aws" if "." in name else "gcp"
            for typed in (name, f"{provider}:{name}"):
                assert Pricing.of(instance=typed, spot=spot).usd_per_hour(1, 1) > 0


def test_a_spot_price_is_credited_to_its_own_source(measured):
    flags = ("report", measured("NVIDIA A10G"), "--instance", "aws:g5.12xlarge", "--format", "json")
    on_demand, spot = (json.loads(said(*flags, *more))["points"][0] for more in ([], ["--spot"]))
    assert (on_demand["usd_per_hour"], on_demand["price_date"]) == (5.672, "2026-07-20")
    assert (spot["usd_per_hour"], spot["price_date"]) == (2.4982, "undated")
    assert "karpenter" in on_demand["price_source"]
    assert "skypilot" in spot["price_source"]


def test_a_retired_machine_prices_results_and_is_never_recommended(measured):
    results, retired = measured("Tesla V100-SXM2-16GB"), "aws:p3.8xlarge"
    for flags in (["report"], ["predict", "--devices", "8"]):
        assert f"{retired} is retired." in said(*flags, results, "--instance", retired)
    advice = recommended(results, f"{retired},gcp:4xV100")
    assert {option["instance"] for option in advice["options"]} == {"gcp:4xV100"}
    assert advice["left_out"] == [f"{retired} is retired."]


@pytest.mark.parametrize(
    ("gpu", "instance", "cause", "fix"),
    [
        ("Tesla V100-SXM2-16GB", "aws:p3.8xlarge", "is retired", "--instance gcp:V100, or"),
        ("Tesla P100-PCIE-16GB", "gcp:4xP100", "retired on 2026-09-15", "Measure on the hardware"),
        ("NVIDIA T4G", "aws:g5g.metal", "Arm host", "Measure on the hardware"),
        ("Tesla K80", "own:old", "too old for TensorFlow", "Measure on the hardware"),
        ("NVIDIA H100 80GB HBM3", "gcp:a3-highgpu-4g", "needs --spot", "aws:p5.48xlarge"),
    ],
)
def test_recommend_says_why_it_has_no_machine(measured, tmp_path, gpu, instance, cause, fix):
    (own := tmp_path / "own.csv").write_text("instance,gpu,gpus,usd_per_hour\nold,K80,4,1\n")
    with pytest.raises(InputError, match=cause) as caught:
        recommended(measured(gpu), instance, "--prices", str(own))
    assert fix in caught.value.fix


def test_a_machine_sold_only_as_spot_is_recommended_as_spot(measured):
    advice = recommended(measured("NVIDIA H100 80GB HBM3"), "gcp:a3-highgpu-4g", "--spot")
    assert advice["recommended"]["usd_per_hour"] == pytest.approx(25.30477)


def test_a_retirement_is_announced_and_takes_effect_on_its_day(measured, set_day):
    results, machines = measured("Tesla T4"), "gcp:T4,aws:g4dn.12xlarge"
    set_day("2027-07-31")
    best = recommended(results, machines)["recommended"]
    assert best["instance"] == "gcp:T4"
    assert "gcp:T4 will be retired on 2027-08-01." in best["warnings"]
    set_day("2027-08-01")
    advice = recommended(results, machines)
    assert advice["recommended"]["instance"] == "aws:g4dn.12xlarge"
    assert advice["left_out"] == ["gcp:T4 was retired on 2027-08-01."]


@pytest.mark.parametrize("format", ["table", "json"])
@pytest.mark.parametrize("typed", ["report", "predict --devices 8", "recommend --epochs 9"])
def test_a_price_over_a_year_old_is_warned_of(measured, set_day, typed, format):
    flags = (measured("NVIDIA A10G"), "--instance", "aws:g5.12xlarge", "--format", format)
    for day, warned in (("2027-07-20", False), ("2027-07-21", True)):
        set_day(day)
        assert ("over a year old (2026-07-20)" in said(*typed.split(), *flags)) == warned
        assert ("over a year old" in said("prices", "g5.12xlarge")) == warned


@pytest.mark.parametrize(
    ("written", "old"),
    [
        *((text, True) for text in ("2025-11-30", "2025/1/2 0:00", "2025-11", "14/03/2025")),
        *((text, True) for text in ("3/14/25", "14 Mar 2025", "March 2025", "Q3 2024")),
        *((text, False) for text in ("2025-12-01", "2025-12", "12/01/2025", "2026-13-45", "soon")),
    ],
)
def test_a_users_date_is_old_only_if_it_surely_is(tmp_path, written, old):
    (own := tmp_path / "own.csv").write_text(f"instance,gpus,price,date\nbox,1,2,{written}\n")
    assert bool(Pricing.of(instance="box", prices=own).cautions(1, 1)) == old


def test_a_users_price_revives_a_retired_machine_only_if_it_says_so(tmp_path):
    (own := tmp_path / "own.csv").write_text(
        "provider,instance,gpu,gpus,usd_per_hour,retired,retirement_date\n"
        "aws,p3.2xlarge,V100,1,2,,\naws,p3.8xlarge,V100,4,8,no,\nlab,box,A100,4,3,,2026-11-30\n"
    )
    cautions = {
        name: Pricing.of(instance=name, prices=own).cautions(1, 1)
        for name in ("p3.2xlarge", "p3.8xlarge", "box")
    }
    assert cautions == {
        "p3.2xlarge": ["aws:p3.2xlarge is retired."],
        "p3.8xlarge": [],
        "box": ["lab:box was retired on 2026-11-30."],
    }


def test_a_users_file_keeps_its_names_and_its_own_columns(tmp_path):
    (own := tmp_path / "own.csv").write_text(
        "instance,gpu,gpus,usd_per_hour,GPU memory (GB),Retired\ng5.2xlarge,A10G,1,0.9,lots,maybe\n"
    )
    warnings = []
    pricing = Pricing.of(instance="g5.2xlarge", prices=own, warn=warnings.append)
    assert (pricing.instance.name, pricing.usd_per_hour(1, 1)) == ("own:g5.2xlarge", 0.9)
    assert [re.search(r"'(lots|maybe)'", warning)[1] for warning in warnings] == ["lots", "maybe"]


def test_the_list_fits_a_terminal_and_hides_what_nobody_can_use():
    lines = command("prices").stdout.splitlines()
    assert max(len(line) for line in lines if re.match(r" +(aws|gcp|azure):", line)) <= 80
    listed, everything = said("prices"), said("prices", "--all")
    for name in ("aws:p3.2xlarge (retired)", "aws:g5g.metal (unusable)"):
        assert name in everything
        assert name.split()[0] not in listed
    rows = {row["name"]: row for row in json.loads(said("prices", "--format", "json"))["prices"]}
    assert (rows["aws:p3.2xlarge"]["retired"], rows["aws:g5g.metal"]["usable"]) == (True, False)


def test_many_machines_leave_a_short_recommendation(measured):
    names = ",".join(p.name for p in shipped_prices() if p.gpus)
    flags = ("recommend", measured("NVIDIA L4"), "--epochs", "9", "--measured-only")
    advice = recommended(flags[1], names)
    table = said(*flags, "--instance", names)
    assert len(advice["options"]) > 20
    assert 3 <= table.count(" projected") <= 5
    assert f"on {advice['runner_up']['instance']}, on demand" in table
    assert "Each of aws:g5g.xlarge, aws:g5g.2xlarge, aws:g5g.4xlarge and 3 more has an Arm" in table


def retired_names(text):
    """Announced retirements count too, so that no example goes bad as the calendar moves."""
    found = []
    for price in shipped_prices():
        if price.retirement_date or why_unusable(price):
            name = re.escape(price.instance)
            if not price.includes_host:
                name = rf"{price.provider}:(?:[\w-]+\+)?(?:\d+x)?{name}"
            found += re.findall(rf"(?<![\w.]){name}(?![a-wyz\d])", text, re.IGNORECASE)
    return found


def test_a_retired_name_is_found():
    text = "aws:p3.8xlarge, p3dn.24xlarge, gcp:4xV100, gcp:n1-standard-8+2xK80, gcp:T4 or a T4"
    assert sorted(retired_names(text)) == ["gcp:T4", "gcp:n1-standard-8+2xK80", "p3.8xlarge"]


def test_no_example_uses_a_retired_machine():
    patterns = ("README.md", "docs/*.md", "strategies/*", "notebooks/*.ipynb", "scripts/**/*")
    paths = [path for pattern in (*patterns, "tfdist/**/*.py") for path in ROOT.glob(pattern)]
    texts = {
        str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
        for path in paths
        if path.is_file() and path.suffix not in (".pyc", ".csv")
    }
    texts |= {name: help_of(name) for name in COMMANDS}
    assert {place: found for place, text in texts.items() if (found := retired_names(text))} == {}
