"""Every step's learning rate against a loop that counts examples as they go by."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.machines import plan
from tests.properties.seeded import seeded
from tfdist.spec.run_spec import make_spec
from tfdist.worker.schedule import Schedule

(PLANNED,) = plan(model="convnet")
RATE, BASE_BATCH = 0.1, 32


def job(global_batch, examples, **options):
    spec = make_spec({"learning_rate": RATE, "base_batch_size": BASE_BATCH} | options)
    parts = {
        "spec": spec,
        "layout": PLANNED.job.layout.model_copy(update={"global_batch_size": global_batch}),
        "data": PLANNED.job.data.model_copy(update={"train_size": examples}),
    }
    return PLANNED.job.model_copy(update=parts)


def epoch_of_each_step(global_batch, examples, epochs):
    """That of its last example. What is left over at the very end makes no step."""
    stream = [epoch for epoch in range(epochs) for _ in range(examples)]
    return np.array(stream[global_batch - 1 :: global_batch])


@seeded(120)
@given(
    devices=st.integers(1, 8),
    examples=st.integers(256, 900),
    epochs=st.integers(3, 8),
    scaling=st.sampled_from(["linear", "sqrt"]),
    warmup=st.sampled_from(["gradual", "gradual-epoch", "stepping"]),
    length=st.integers(1, 2),
    decay=st.sampled_from(["none", "2/5", "exponential:0.7", "cosine", "polynomial:2"]),
)
def test_the_rate_at_every_step(devices, examples, epochs, scaling, warmup, length, decay):
    global_batch = BASE_BATCH * devices
    epoch = epoch_of_each_step(global_batch, examples, epochs)
    warming = epoch[epoch < length]
    target = RATE * (devices if scaling == "linear" else math.sqrt(devices))
    expected = np.full(len(epoch), target)
    expected[: len(warming)] = {
        "gradual": np.linspace(RATE, target, len(warming), endpoint=False),
        "gradual-epoch": np.linspace(RATE, target, length, endpoint=False)[warming],
        "stepping": np.linspace(0, target, length + 2)[warming + 1],
    }[warmup]
    gone = np.zeros(len(epoch))
    gone[len(warming) :] = np.linspace(0, 1, len(epoch) - len(warming), endpoint=False)
    expected *= {
        "none": 1,
        "2/5": np.select([epoch >= 5, epoch >= 2], [0.01, 0.1], 1),
        "exponential:0.7": 0.7 ** (epoch - length).clip(0),
        "cosine": np.cos(gone * np.pi / 2) ** 2,
        "polynomial:2": (1 - gone) ** 2,
    }[decay]

    recipe = {"lr_scaling": scaling, "lr_warmup": f"{warmup}:{length}", "lr_decay": decay}
    run = job(global_batch, examples, batch_size=BASE_BATCH, epochs=epochs, **recipe)
    schedule = Schedule(run)
    np.testing.assert_allclose([schedule.rate(step) for step in range(run.total_steps)], expected)
