"""A text regression model of the user's, in real workers. Multi-worker is in tests/cluster."""

import numpy as np
import pytest

from tests.in_workers import in_workers
from tests.usercode import plain_loop

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_subprocesses")]


def check(scenario, strategy, folder):
    options = plain_loop.OPTIONS | {"code_dir": plain_loop.PROJECT, "input_shape": None}
    weights = folder / "w.npz"
    found = in_workers(
        f"tests.usercode.scenarios:{scenario}", strategy, 2, save_weights=weights, **options
    )
    epoch, ran = found[0]["epoch"], found[0]["ran"]
    assert plain_loop.gap(weights) < 1e-5
    assert epoch["val_loss"] == pytest.approx(plain_loop.trained()[1], abs=1e-5)
    assert (epoch["val_examples"], epoch["val_correct"]) == (19, None)
    assert (ran["kernels"], ran["replicas"]) == ("stock", 2)
    first, second = np.concatenate([worker["draws"] for worker in found])
    assert ((first != second).mean(axis=1) > 0.2).all(), "replicas drew the same noise"
    return found[0]


def test_horovod_trains_the_weights_of_a_plain_loop(tmp_path):
    check("training", "horovod", tmp_path)


def test_mirrored_does_too_and_resumes_with_dropout_and_batch_norm(tmp_path):
    found = check("training_and_resuming", "mirrored", tmp_path)
    assert 0 < found["resumed"][0]["step"] < 7
    # Batch norm's statistics are averaged for a checkpoint, which rounds them.
    assert max(found["gaps"].values()) < 1e-6
