import json
import math
import random

import pytest
from click.testing import CliRunner

from tests.analysis.simulated import table_points
from tests.records import make_record, make_repeats, save_records
from tfdist.analysis.compare import compare_points
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Sample
from tfdist.analysis.summary import summarise
from tfdist.cli.compare_command import compare
from tfdist.util.errors import InputError

STEADY = [0.099, 0.1, 0.101]
UPGRADED = {"versions": {"tensorflow": "2.22.0", "nvidia_driver": "580"}}


@pytest.fixture
def run(tmp_path):
    def run(a, b, *flags):
        folders = [str(save_records(a, tmp_path / "a")), str(save_records(b, tmp_path / "b"))]
        return CliRunner().invoke(compare, [*folders, *flags], catch_exceptions=False)

    return run


def test_ratio_interval_and_what_differs(run):
    a = [*make_repeats([0.09, 0.1, 0.11]), make_record(devices=2)]
    b = [*make_repeats([0.18, 0.2, 0.22], environment=UPGRADED), make_record(devices=4)]
    result = run(a, b, "--format", "json")
    pair, left, right = json.loads(result.stdout)["points"]
    factor = math.exp(2.77645 * math.sqrt(2 * 0.1**2 / 3))  # t for 4 degrees of freedom
    bounds = (pair["ratio_low"], pair["ratio"], pair["ratio_high"])
    assert bounds == pytest.approx((0.5 / factor, 0.5, 0.5 * factor), rel=1e-5)
    assert pair["differences"] == {"nvidia_driver": {"a": None, "b": "580"}}
    assert [row["verdict"] for row in (pair, left, right)] == ["slower", "only in A", "only in B"]
    assert result.exit_code == 0


@pytest.mark.parametrize(
    ("b", "status", "words"),
    [
        (make_repeats([0.119, 0.12, 0.121]), 1, "surely below 0.95"),
        (make_repeats([0.102, 0.103, 0.104]), 0, "Passed"),
        (make_repeats([0.09, 0.11, 0.14]), 0, "within noise"),
        ([make_record(status="failed")], 1, "A ran and B did not"),
        ([make_record(status="skipped")], 1, "A ran and B did not"),
    ],
)
def test_the_gate(run, b, status, words):
    result = run(make_repeats(STEADY), b, "--fail-below", "0.95")
    assert result.exit_code == status
    assert words in result.stderr


def test_a_gate_that_can_judge_nothing_does_not_pass(run):
    with pytest.raises(InputError, match="--repeats 3"):
        run([make_record(0.1)], [make_record(0.2)], "--fail-below", "0.95")


def test_other_settings_do_not_match(run):
    with pytest.raises(InputError, match="differ in --batch-size"):
        run([make_record(batch_size=32)], [make_record(batch_size=64)])


def test_of_several_environments_the_like_ones_are_paired():
    def side(slow, fast):
        other = {"device_model": "Fast GPU"}
        return summarise([make_record(slow), make_record(fast, environment=other)]).points

    pairs = compare_points(side(0.4, 0.1), side(0.2, 0.1)).pairs
    ratios = {pair.a.device_model: pair.ratio.value for pair in pairs}
    assert ratios == pytest.approx({"Fast GPU": 1, "Test GPU": 2})


@pytest.mark.parametrize("repeats", [(3, 3), (2, 10)])
def test_noise_alone_seldom_fires_the_gate_however_many_points_there_are(repeats):
    noise = random.Random(0)

    def side(n):
        samples = [Sample.of([noise.lognormvariate(0, 0.1) for _ in range(n)]) for _ in range(20)]
        return [
            Point(
                series="s",
                strategy="s",
                mode="weak",
                devices=devices,
                step_sample=sample,
                images_per_second=sample.as_time().into(1),
            )
            for devices, sample in enumerate(samples, 1)
        ]

    # The worst case: the true ratio is the limit itself. Judged singly, a third would fire.
    alarms = sum(bool(compare_points(*map(side, repeats), 1.0).failures) for _ in range(200))
    assert alarms <= 10


def test_a_table_of_one_series_is_matched_by_name_in_a_table_of_several(tmp_path):
    a = table_points(tmp_path / "a.csv", "series,devices,images_per_second\nx,1,100\n")
    b = table_points(tmp_path / "b.csv", "series,devices,images_per_second\ny,1,50\nx,1,110\n")
    (pair,) = compare_points(a, b).pairs
    assert (pair.b.series, pair.ratio.value) == ("x", pytest.approx(1.1))
