"""What is stored comes back exactly, and gives the figures that went into it."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_strategies

from tests.properties.seeded import seeded
from tests.records import make_record
from tfdist.results.checkpoint import Progress, read_checkpoint, write_checkpoint
from tfdist.results.record import Window
from tfdist.results.store import Store

windows = st.fixed_dictionaries(
    {
        "warmup": st.booleans(),
        "steps": st.integers(1, 10**6),
        "worker_seconds": st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=3),
        "loss": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "examples": st.none() | st.integers(1, 10**9),
    }
)
options = st.fixed_dictionaries(
    {"devices": st.integers(1, 8), "batch_size": st.integers(1, 512)},
    optional={
        "strategy": st.sampled_from(["mirrored:nccl", "multiworker:ring", "horovod"]),
        "epochs": st.integers(1, 90),
        "seed": st.integers(0, 10**6),
        "learning_rate": st.floats(1e-6, 1),
        "lr_warmup": st.sampled_from(["gradual:0.5", "stepping:3"]),
        "lr_decay": st.sampled_from(["30/60", "cosine", "exponential:0.97"]),
        "data_dir": st.sampled_from(["/data/é 1", "/a,b"]),
    },
)
awkward_text = st.text("a \"'\\\n\r\0\x1b\u2028é猫🙂", max_size=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("round-trips")


@seeded(50)
@given(options, st.lists(windows, max_size=4), st.lists(awkward_text, max_size=3))
def test_a_record(folder, options, windows, command):
    measured = {"windows": [Window(**window) for window in windows], "command": command}
    record = make_record(**options).model_copy(update=measured)
    store = Store(folder)
    store.save(record)
    written = json.loads(store.folder(record.id).record.read_bytes())
    assert (written["windows"], written["command"]) == (windows, command)

    back = store.load(record.id)
    assert back == record
    timed = [window for window in windows if not window["warmup"]]
    batch = options["devices"] * options["batch_size"]
    images = sum(window["examples"] or window["steps"] * batch for window in timed)
    seconds = sum(max(window["worker_seconds"]) for window in timed)
    assert back.images_per_second == (pytest.approx(images / seconds) if timed else None)


variables = st.dictionaries(
    st.sampled_from(["conv/kernel", "optimizer/0", "é.npy"]),
    np_strategies.arrays(
        st.sampled_from([np.float16, np.float32, np.int64, np.bool_]),
        np_strategies.array_shapes(min_dims=0, max_side=3),
    ),
)


def bits(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@seeded(30)
@given(variables, st.integers(1, 10**9), st.lists(windows, max_size=2))
def test_a_checkpoint(folder, variables, step, windows):
    progress, path = Progress(run="a", step=step, windows=windows), folder / "checkpoint.npz"
    write_checkpoint(path, progress, variables)
    progress_back, variables_back = read_checkpoint(path)
    assert progress_back == progress
    assert bits(variables_back) == bits(variables)
