import json

import numpy as np
import pytest

from tests.diagnosed import benchmark, command
from tests.records import make_record, save_records
from tfdist import run_study
from tfdist.analysis.allreduce import fit
from tfdist.analysis.summary import summarise
from tfdist.report.html import render_html
from tfdist.study.allreduce_study import parse_size
from tfdist.util.errors import InputError


@pytest.mark.parametrize("devices", [2, 3, 16])
def test_the_fit_gives_back_the_ring_whatever_its_size(devices):
    (found,) = summarise([benchmark(0.002, 1e8, devices=devices)]).benchmarks
    assert (found.latency_seconds, found.bus_bytes_per_second) == pytest.approx((0.002, 1e8))
    largest = max(found.timings, key=lambda timing: timing.size_bytes)
    assert largest.algorithm_bytes_per_second == pytest.approx(2**26 / largest.seconds)
    assert largest.bus_bytes_per_second == pytest.approx(1e8, rel=0.01)
    assert found.link.seconds(2**26) == pytest.approx(largest.seconds)


def test_noise_in_large_messages_does_not_drown_the_latency():
    random, sizes = np.random.default_rng(0), 4 ** np.arange(5, 15)
    for _ in range(50):
        seconds = (1e-4 + sizes / 1e9) * random.uniform(0.9, 1.1, len(sizes))
        times = list(zip(sizes.tolist(), seconds.tolist(), strict=True))
        assert fit(times) == pytest.approx((1e-4, 1e9), rel=0.15)


def test_messages_that_are_all_latency_give_no_bandwidth():
    (found,) = summarise([benchmark(0.01, 1e9, largest=2**20)]).benchmarks
    assert (found.bus_bytes_per_second, found.link) == (None, None)
    assert "Raise --max-size" in found.notes[0]


def test_repeats_pool_and_benchmarks_are_no_points(tmp_path):
    repeats = [benchmark(0.001, 1e8), benchmark(0.003, 1e8, repeat=1)]
    failed = benchmark(0.001, 1e8, strategy="horovod", status="failed", reason="<b>wrong sums")
    save_records([*repeats, failed, make_record()], tmp_path)
    assert len(json.loads(command("report", tmp_path, "--format", "json").stdout)["points"]) == 1
    shown = json.loads(command("allreduce", tmp_path, "--format", "json").stdout)["points"]
    good, bad = sorted(shown, key=lambda point: -point["repeats"])
    assert (good["repeats"], good["latency_seconds"]) == (2, pytest.approx(0.002))
    assert good["bus_gigabits_per_second"] == pytest.approx(0.8)
    assert (bad["status"], bad["bus_bytes_per_second"]) == ("failed", None)
    assert "resnet50's 8 gradients" in command("allreduce", tmp_path, "--details").stdout
    page = render_html(summarise([*repeats, failed]))
    assert "All-reduce by message size" in page
    assert "&lt;b&gt;wrong sums" in page


def test_sizes_as_people_write_them():
    assert set(map(parse_size, ["16MB", "16 MiB", "16m", "16384KB", "16777216"])) == {2**24}
    assert parse_size("1.5k") == 1536


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--max-size 2GB", "from 1KB to 1GB"),
        ("--max-size lots", "cannot be 'lots'"),
        ("--devices 1", "nothing to sum"),
        ("--strategy rign", "no strategy named"),
        ("somewhere --devices 4", "use --out somewhere"),
    ],
)
def test_bad_input_is_refused_before_any_work(words, message, tmp_path):
    with pytest.raises(InputError, match=message):
        command("allreduce", *words.split(), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_training_study_cannot_ask_for_it(tmp_path):
    with pytest.raises(InputError, match="no option named"):
        run_study(allreduce_bytes=4096, out=tmp_path)


def test_predict_needs_only_one_device_and_the_link(tmp_path):
    ring = {"strategy": "multiworker:ring"}
    one = make_record(0.1, effective={"trainable_parameters": 5_000_000}, **ring)
    link = benchmark(0.001, 1e8, **ring)
    other = benchmark(0.001, 1e8, environment={"device_model": "Other GPU"}, **ring)
    runs, here, there = (save_records([r], tmp_path / r.id) for r in (one, link, other))

    done = command("predict", runs, here, "--devices", 2, "--format", "json")
    (found,) = json.loads(done.stdout)["predictions"]
    # XLA overlaps nothing, so the step is 0.1 s of compute and 20 MB at 100 MB/s.
    assert 256 / found["images_per_second"] == pytest.approx(0.3, rel=0.05)
    with pytest.raises(InputError, match="nothing can be predicted"):
        command("predict", runs, there, "--devices", 2)
    with pytest.raises(InputError, match="only all-reduce benchmarks"):
        command("predict", here, "--devices", 2)


@pytest.mark.parametrize(("strategy", "warned"), [("horovod", True), ("mirrored", False)])
def test_only_an_unusable_link_of_a_chosen_strategy_is_warned_of(tmp_path, strategy, warned):
    link = benchmark(0.001, 1e8, strategy=strategy, effective={"shared_cores": True})
    save_records([link, *(make_record(strategy="horovod", devices=n) for n in (1, 2))], tmp_path)
    assert ("is not used" in command("predict", tmp_path, "--devices", 4).stderr) == warned
