"""A run that the release began ends with the weights that the release would have reached."""

import json
import shutil

import numpy as np
import pytest

from tests.diagnosed import command
from tests.released.frozen import FORMAT_1, key_paths, stored_records

pytestmark = pytest.mark.slow

# Other CPUs round differently. Losing any state of the optimizer moves the weights far more.
TOLERANCE = 1e-5


@pytest.mark.usefixtures("released_machine")
@pytest.mark.parametrize("name", ["adam", "own-model"])
def test_a_checkpoint_resumes_to_the_same_weights(name, project):
    released, out = FORMAT_1 / "checkpoints" / name, project / "interrupted"
    shutil.copytree(released / "runs", out / "runs")
    ((run_id, before),) = stored_records(released).items()
    with np.load(released / "runs" / run_id / "checkpoint.npz") as archive:
        progress = json.loads(archive["progress.json"])
    words = before["command"][1 : before["command"].index("--checkpoint-every")]

    done = command(*words, "--save-weights", "weights.npz", "--out", out)

    assert done.exit_code == 0, done.output
    (after,) = stored_records(out).values()
    assert [attempt["first_step"] for attempt in after["attempts"]] == [0, progress["step"]]
    # No second try could repeat these times, so the run did not start again.
    times = [window["worker_seconds"] for window in progress["windows"]]
    assert [window["worker_seconds"] for window in after["windows"][: len(times)]] == times
    with np.load("weights.npz") as weights, np.load(released / "weights.npz") as expected:
        assert sorted(weights.files) == sorted(expected.files)
        for key in expected.files:
            np.testing.assert_allclose(weights[key], expected[key], rtol=0, atol=TOLERANCE)

    whole = json.loads((released / "uninterrupted.json").read_text())
    assert not key_paths(whole) - key_paths(after)
    losses = [[epoch["train_loss"] for epoch in record["epochs"]] for record in (after, whole)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
