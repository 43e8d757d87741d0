import math
from dataclasses import replace
from pathlib import Path

import pytest

from tests.analysis.simulated import simulated_points, table_points
from tests.records import make_record
from tfdist.analysis.allreduce import Link
from tfdist.analysis.prediction.backtest import backtest
from tfdist.analysis.prediction.forecast import predict
from tfdist.analysis.prediction.overheads import Overheads
from tfdist.analysis.prediction.totals import totals
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import summarise
from tfdist.results.reading import read_inputs
from tfdist.util.errors import InputError

PUBLISHED = Path(__file__).parents[3] / "shared/data/published-scaling.csv"
# 10 MB of gradients take 0.4 s between two workers on this link.
SLOW = Link("multiworker:ring", 2, 2, latency_seconds=0.001, bus_bytes_per_second=25e6)


def worker(step, *, xla=False, inter_op=1, **options):
    """A run of a model with 10 MB of gradients, on CPUs."""
    return make_record(
        step,
        **{"strategy": "multiworker:ring"} | options,
        layout={"device_type": "cpu", "threads": 1},
        environment={"gpu_count": 0, "cpu_count": 2},
        effective={"xla": xla, "inter_op_threads": inter_op, "trainable_parameters": 2_500_000},
    )


def outlook(records, devices, **arguments):
    return predict(summarise(records).points, devices, **arguments)


def step(records, devices=2, **arguments):
    return outlook(records, [devices], **arguments).predictions[0].step_seconds.value


def width(prediction):
    return math.log(prediction.images_per_second.high / prediction.images_per_second.low)


def series(times, per_node=8, **options):
    options = {"strategy": "horovod", "effective": {"trainable_parameters": 25_000_000}} | options
    return [
        make_record(time, devices=n, nodes=-(-n // per_node), devices_per_node=per_node, **options)
        for n, time in times.items()
    ]


@pytest.mark.parametrize(
    ("mode", "sizes", "median"),
    [("weak", (1, 2, 4, 8, 16, 32), 0.03), ("strong", (1, 2, 4, 8, 16, 32), 0.12)],
)
def test_simulated_clusters_are_predicted_within_their_intervals(tmp_path, mode, sizes, median):
    model, *plain = backtest(simulated_points(tmp_path / "s.csv", 20, sizes, mode)).scores
    assert model.median_error < median
    assert model.coverage >= 0.7
    assert mode == "weak" or model.mean_error < min(score.mean_error for score in plain) / 3


@pytest.mark.skipif(not PUBLISHED.exists(), reason="../shared has the published series")
def test_the_published_series_meet_their_targets():
    model, linear, log = backtest(summarise(read_inputs([PUBLISHED], print)).points).scores
    assert (linear.mean_error, log.mean_error) == pytest.approx((0.067, 0.052), abs=0.001)
    assert model.series == 42
    assert model.mean_error < log.mean_error
    assert model.median_error <= min(linear.median_error, log.median_error)
    assert 0.7 <= model.coverage <= 0.9


def test_a_backtest_never_sees_the_hidden_size():
    def held_out(hidden):
        weak = series({1: 0.2, 2: 0.21, 4: hidden}, batch_size=64)
        strong = series({1: 0.75, 2: 0.4, 4: hidden}, global_batch_size=256)
        return backtest(summarise(weak + strong).points).held_out

    for usual, slow in zip(held_out(0.22), held_out(2.2), strict=True):
        assert usual.predicted == slow.predicted
        assert (usual.inside, slow.inside) == (True, False)


def test_one_worker_and_a_link_give_a_two_worker_step():
    assert step([worker(0.6)], links=[SLOW]) == pytest.approx(1.0, rel=0.05)
    faster = replace(SLOW, bus_bytes_per_second=100e6)
    assert step([worker(0.6)], links=[faster]) == pytest.approx(0.7, rel=0.05)
    late = replace(faster, latency_seconds=0.1)
    assert step([worker(0.6)], links=[late]) > 0.8
    halved = worker(0.6, strategy="horovod", compression="fp16")
    link = replace(SLOW, strategy="horovod:gloo")
    assert step([halved], links=[link]) == pytest.approx(0.8, rel=0.05)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1.3),  # Only the last of four packs is exposed.
        ({"xla": True}, 1.6),
        ({"bytes_per_pack": 0}, 1.6),
        ({"accumulate": 2}, 1.6),
    ],
)
def test_overlap_is_that_of_the_trainer(options, expected):
    records = [worker(1.2, inter_op=2, **options)]
    assert step(records, links=[SLOW]) == pytest.approx(expected, rel=0.05)


def test_strong_scaling_takes_its_compute_from_a_second_batch_size():
    whole = worker(1.0, global_batch_size=128)
    (refusal,) = outlook([whole], [2], links=[SLOW]).refusals
    assert "--devices 1 --batch-size 64" in refusal.fix
    for half in (0.5, 0.8):
        found = outlook([whole, worker(half, batch_size=64)], [2], links=[SLOW]).predictions
        (strong,) = (one for one in found if one.basis.mode == "strong")
        assert strong.global_batch_size == 128
        assert strong.step_seconds.value == pytest.approx(half + 0.4, rel=0.06)


def test_runs_of_other_hardware_or_settings_lend_nothing():
    own = series({1: 0.4, 2: 0.22}, global_batch_size=256)
    other = series({1: 9.0}, batch_size=64, environment={"device_model": "K80"})
    other += series({1: 5.0}, batch_size=64, precision="fp16")
    assert step(own + other, 4) == step(own, 4)


def test_an_unmeasured_node_boundary_widens_the_interval():
    times = {1: 0.2, 2: 0.205, 4: 0.21, 8: 0.215}
    (within,) = outlook(series(times, per_node=16), [16]).predictions
    (blind,) = outlook(series(times), [16]).predictions
    (seen,) = outlook(series(times, per_node=4), [16]).predictions
    assert [p.crosses_unmeasured_boundary for p in (within, blind, seen)] == [False, True, False]
    assert "node boundary" in blind.notes[0]
    assert width(blind) > 2 * max(width(within), width(seen))


def test_what_if_links_replace_the_measured_network():
    # 100 MB over 10 Gbit/s at 80% take 0.19 s among 16 devices.
    records = series({1: 0.2, 8: 0.21, 16: 0.39, 32: 0.4})
    found = outlook(records, [8, 32], link_gbps=[1, 100]).predictions
    steps = {(one.devices, one.link_gbps): one.step_seconds.value for one in found}
    assert steps == {
        (8, None): pytest.approx(0.21),
        (32, None): pytest.approx(0.4),
        (32, 1): pytest.approx(0.21 + 1.94 / 0.8 * 0.8, rel=0.15),
        (32, 100): pytest.approx(0.235, rel=0.15),
    }
    assert [one.measured for one in found] == [True, True, False, False]


@pytest.mark.parametrize(
    ("records", "arguments", "fix"),
    [
        (series({1: 0.2}), {}, "--devices 1,2,4"),
        (series({1: 0.2}), {"links": [SLOW]}, "tfdist allreduce"),
        (series({1: 0.2, 2: 0.2}, strategy="mirrored"), {}, "multiworker or horovod"),
        (series({1: 0.2, 2: 0.1}, global_batch_size=100), {}, "count that divides"),
        (series({1: 0.2}, status="failed"), {}, "run it again"),
        (
            series({1: 0.2, 2: 0.2}) + series({16: 1}, status="failed", failure_kind="diverged"),
            {},
            "See why",
        ),
    ],
)
def test_a_refusal_says_what_to_run(records, arguments, fix):
    found = outlook(records, [16], **arguments)
    assert not found.predictions
    assert fix in found.refusals[0].fix


def test_bad_numbers_are_refused():
    for arguments in ({"link_gbps": [math.nan]}, {"links": [replace(SLOW, latency_seconds=-1)]}):
        with pytest.raises(InputError):
            outlook([worker(0.6)], [2], **arguments)


@pytest.mark.parametrize(
    "speeds",
    [
        {1: 100, 2: 200, 4: 400, 8: 800},
        {1: 100, 2: 260, 4: 600},
        {1: 100, 2: 1, 4: 0.5},
        {64: 1e7, 256: 3.9e7},
        {1: 1e-3, 2: 1e6, 3: 1},
        {n: 100 * n**0.95 for n in range(1, 400)},
    ],
    ids=["ideal", "superlinear", "collapse", "large", "nonsense", "long"],
)
def test_any_table_gives_an_ordered_interval_that_widens(tmp_path, speeds):
    rows = "".join(f"{devices},{speed:f}\n" for devices, speed in speeds.items())
    points = table_points(tmp_path / "t.csv", f"devices,images_per_second\n{rows}")
    near, far = predict(points, [2 * max(speeds), 100_000]).predictions
    for one in (near, far):
        speed = one.images_per_second
        assert 0 < speed.low < speed.value < speed.high < math.inf
    assert width(far) > width(near)


def test_the_spread_of_start_up_widens_the_interval_of_the_whole_time():
    (point,) = summarise([worker(0.1)]).points
    point = replace(point, startup_seconds=50, startup_and_step=((40, 0.1), (50, 0.1), (60, 0.1)))
    speed = Estimate(10, 1000 / 109, 1000 / 100)
    wall = totals(point, speed, None, 1, 1000, Overheads(startup=50)).wall_seconds
    # 80% of a normal lies within 1.2816 standard deviations, and here one is 10 s.
    assert wall.value == 150
    assert wall.low == pytest.approx(150 - 12.816, abs=0.001)
    assert wall.high == pytest.approx(150 + math.sqrt(9**2 + 12.816**2), abs=0.001)


def test_repeats_that_disagree_widen_the_interval_by_their_whole_spread():
    uneven = [worker(seconds, repeat=repeat) for repeat, seconds in enumerate((0.08, 0.12))]
    (evidence,) = outlook(uneven, [2], links=[SLOW]).evidence
    # This is their standard error, stretched from the normal law to Student's with 1 degree.
    assert evidence.observations[0].noise == pytest.approx(0.02 / 0.1 * 3.0777 / 1.2816, rel=1e-3)


def test_a_device_that_is_unsteady_alone_keeps_the_others_waiting():
    def two_workers(*times):
        runs = [worker(seconds, repeat=repeat) for repeat, seconds in enumerate(times)]
        return step(runs, links=[replace(SLOW, bus_bytes_per_second=1e12, latency_seconds=0)])

    def slower_of_two(jitter):
        return pytest.approx(1 + jitter * math.sqrt(2 * math.log(2)), rel=0.03)

    assert two_workers(1.0, 1.0, 1.0) == slower_of_two(0.03)
    assert two_workers(0.8, 1.0, 1.2) == slower_of_two(0.2)
    assert two_workers(0.8, 1.2) == slower_of_two(0.03)


@pytest.mark.parametrize(
    ("nodes_by_size", "nodes"),
    [
        ({1: 1, 4: 1, 12: 2}, [1, 2, 4]),
        ({1: 1, 4: 1, 8: 2}, [2, 4, 8]),  # Four of each host's eight GPUs were given.
        ({1: 1, 4: 1, 5: 2}, [2, 4, 8]),
    ],
)
def test_a_partly_filled_node_does_not_shrink_the_others(nodes_by_size, nodes):
    records = [
        make_record(strategy="horovod", devices=n, nodes=k) for n, k in nodes_by_size.items()
    ]
    assert [one.nodes for one in outlook(records, [8, 16, 32]).predictions] == nodes


def test_a_size_that_the_strategy_cannot_run_on_is_refused():
    found = outlook(series({1: 0.1, 2: 0.11}, strategy="mirrored:hierarchical"), [6, 7, 16])
    assert [one.devices for one in found.predictions] == [6]
    assert [one.devices for one in found.refusals] == [(7,), (16,)]


def test_a_table_that_lacks_one_batch_size_keeps_the_others(tmp_path):
    text = "devices,batch_size,images_per_second\n1,,100\n2,64,190\n4,64,370\n"
    (found,) = predict(table_points(tmp_path / "t.csv", text), [8]).predictions
    assert found.global_batch_size == 512


def test_an_assumed_node_size_is_noted_for_a_measured_size_too(tmp_path):
    points = table_points(tmp_path / "t.csv", "devices,images_per_second\n1,100\n16,1300\n")
    (found,) = predict(points, [16]).predictions
    assert (found.measured, found.nodes) == (True, 2)
    assert "assumed to hold 8" in " ".join(found.notes)
