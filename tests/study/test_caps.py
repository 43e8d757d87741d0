import pytest

from tests.machines import plan
from tfdist.analysis.prices.pricing import Pricing
from tfdist.study import caps
from tfdist.study.caps import Caps, Meter, parse_duration
from tfdist.util.errors import InputError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("45m", 2700), ("1.5 Hours", 5400), ("1h30m", 5400), ("2:00:05", 7205)],
)
def test_durations(text, seconds):
    assert parse_duration(text, "--max-time") == seconds


@pytest.mark.parametrize("text", ["", "0", "-1", "soon", "1:30", "2 months", "inf"])
def test_a_bad_duration(text):
    with pytest.raises(InputError, match="--max-time cannot be"):
        parse_duration(text, "--max-time")


def test_a_cost_cap_needs_a_price():
    with pytest.raises(InputError, match="--instance"):
        Caps(max_cost_usd=5)


def test_only_what_runs_is_billed_and_all_time_counts(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(caps.time, "monotonic", lambda: now[0])
    meter = Meter(Caps(max_cost_usd=10, max_seconds=20_000, pricing=Pricing(per_gpu_hour=2)))
    timer = Meter(Caps(max_seconds=7200))
    layout = plan(devices=4)[0].layout
    with meter.running(layout):
        now[0] += 3600
    now[0] += 3599
    assert meter.stop() is timer.stop() is None
    with meter.running(layout):
        now[0] += 899
        assert meter.stop() is None
        now[0] += 2
        assert "--max-cost of $10.00" in meter.stop().failure.reason
    assert "--max-time of 7200 s" in timer.stop().failure.reason
