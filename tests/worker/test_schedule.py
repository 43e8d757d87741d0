"""Learning rates against values worked out by hand, and what holds of every schedule."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.machines import plan
from tfdist.spec.run_spec import make_spec
from tfdist.worker.schedule import Schedule

(PLANNED,) = plan(model="convnet")


def job(devices=16, examples=40_960, **options):
    """By default an epoch is 10 steps of 4,096."""
    usual = {"learning_rate": 0.1, "batch_size": 256, "epochs": 90, "lr_scaling": "linear"}
    spec = make_spec(usual | options)
    batch = spec.global_batch_size or spec.batch_size * devices
    parts = {
        "layout": PLANNED.job.layout.model_copy(update={"global_batch_size": batch}),
        "data": PLANNED.job.data.model_copy(update={"train_size": examples}),
    }
    return PLANNED.job.model_copy(update={"spec": spec} | parts)


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({}, 1.6),
        ({"devices": 1, "batch_size": 128}, 0.05),
        ({"lr_scaling": "sqrt"}, 0.4),
        ({"lr_scaling": "none"}, 0.1),
        ({"base_batch_size": 1024}, 0.4),
        ({"accumulate": 4, "augment": "crop-flip", "augment_copies": 8}, 1.6),
        ({"optimizer": "adam", "learning_rate": None, "lr_scaling": "sqrt"}, 0.004),
    ],
)
def test_scaling(options, rate):
    schedule = Schedule(job(**options))
    assert not schedule.varies
    assert [schedule.target, schedule.rate(0), schedule.rate(899)] == pytest.approx([rate] * 3)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"lr_warmup": "stepping:3"}, {0: 0.4, 9: 0.4, 10: 0.8, 29: 1.2, 30: 1.6}),
        ({"lr_warmup": "gradual:5"}, {0: 0.1, 1: 0.13, 25: 0.85, 49: 1.57, 50: 1.6}),
        ({"lr_warmup": "gradual:0.5"}, {0: 0.1, 1: 0.4, 5: 1.6}),
        ({"lr_warmup": "gradual-epoch:5"}, {0: 0.1, 9: 0.1, 10: 0.4, 49: 1.3, 50: 1.6}),
        ({"lr_warmup": "gradual:5", "batch_size": 128, "devices": 32}, {0: 0.05, 50: 1.6}),
        ({"lr_warmup": "gradual:5", "batch_size": 4096, "devices": 1}, {0: 0.1, 25: 0.85}),
        ({"lr_warmup": "gradual:0.9", "lr_scaling": "none"}, {0: 0.01, 4: 0.05, 9: 0.1}),
        ({"lr_decay": "30/60/80"}, {299: 1.6, 300: 0.16, 599: 0.16, 600: 0.016, 800: 0.0016}),
        ({"lr_decay": "step:30", "lr_warmup": "gradual:5"}, {25: 0.85, 299: 1.6, 300: 0.16}),
        ({"lr_decay": "exponential:0.5"}, {9: 1.6, 10: 0.8, 35: 0.2}),
        ({"lr_decay": "exponential:0.5", "lr_warmup": "5"}, {59: 1.6, 60: 0.8}),
        ({"lr_decay": "cosine"}, {0: 1.6, 300: 1.2, 450: 0.8, 600: 0.4}),
        ({"lr_decay": "cosine", "lr_warmup": "gradual:10"}, {50: 0.85, 100: 1.6, 500: 0.8}),
        ({"lr_decay": "polynomial"}, {0: 1.6, 450: 0.4, 675: 0.1}),
        ({"lr_decay": "polynomial:1", "epochs": None, "steps": 15}, {0: 1.6, 5: 1.2}),
    ],
)
def test_warmup_and_decay(options, rates):
    schedule = Schedule(job(**options))
    assert schedule.varies
    assert {step: schedule.rate(step) for step in rates} == pytest.approx(rates)


@pytest.mark.parametrize(
    ("warmup", "drops"),
    [("none", [0, 0, 1, 1, 1, 1, 1, 2, 2, 3]), ("stepping:3", [0, 0, 0, 0, 0, 0, 0, 1, 1, 2])],
)
def test_a_plateau_drops_the_rate_tenfold(warmup, drops):
    losses = [2.0, 2.1, 1.99999, 2.2, 1.5, 1.4, None, 1.45, 1.41, 1.4]
    epochs = [SimpleNamespace(step=10 * n, val_loss=loss) for n, loss in enumerate(losses, 1)]
    schedule = Schedule(job(lr_decay="plateau:2", lr_warmup=warmup))
    for count, dropped in enumerate(drops, start=1):
        schedule.observe(epochs[:count])
        assert schedule.rate(500) == pytest.approx(1.6 / 10**dropped)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    devices=st.integers(1, 32),
    batch_size=st.integers(16, 600),
    examples=st.integers(300, 3000),
    epochs=st.integers(1, 12),
    lr_scaling=st.sampled_from(["none", "linear", "sqrt"]),
    warmup=st.sampled_from(["stepping", "gradual", "gradual-epoch"]),
    length=st.integers(1, 6),
    lr_decay=st.sampled_from(["none", "2/5", "exponential:0.7", "cosine", "polynomial:0.5"]),
)
def test_every_schedule_rises_to_its_target_and_then_only_falls(warmup, length, **options):
    run = job(lr_warmup=f"{warmup}:{length}", **options)
    assume(run.total_steps)
    schedule = Schedule(run)
    rates = np.array([schedule.rate(step) for step in range(run.total_steps)])
    assert np.all((rates > 0) & (rates <= schedule.target * (1 + 1e-12)))
    warm = length * run.data.train_size // run.layout.global_batch_size
    assert np.all(np.diff(rates[warm:]) <= 0)
    if options["lr_decay"] == "none":
        assert np.all(np.diff(rates) >= 0)
        assert np.all(rates[warm:] == schedule.target)
    if warmup != "gradual" and options["lr_decay"] not in ("cosine", "polynomial:0.5"):
        for first, last in pairwise([0, *run.epoch_ends.values()]):
            assert len(set(rates[first:last])) == 1
