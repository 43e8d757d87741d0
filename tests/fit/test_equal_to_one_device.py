"""Under every strategy, `fit` ends with the weights and history of plain Keras on one device.

The combined cases run under every family, and each other case on one layout. EVERY_CASE=1 runs all
on all.
"""

import os

import numpy as np
import pytest

from tests.commands import require_strategy
from tests.fit.cases import BETWEEN_WORKERS, CASES, COMBINED, IN_THE_STEP
from tests.fit.workers import differences, outcomes, run_cases

pytestmark = pytest.mark.slow

_SHARED_OUT = ["seeded_by_rank", "position_embeddings", *BETWEEN_WORKERS]
# The variants that need NCCL need GPUs.
LAYOUTS = {
    ("mirrored", 2): [*COMBINED, *IN_THE_STEP],
    ("mirrored:one-device", 3): ["combined_arrays", "batch_of_one_left"],
    ("central-storage", 2): [*COMBINED, "spectral_norm", "backup_and_restore", "jit_compile"],
    ("multiworker:ring", 2): [*COMBINED, *_SHARED_OUT[::2]],
    ("horovod:mpi", 2): _SHARED_OUT[1::2],
    ("horovod:gloo", 3): list(COMBINED),
}
if os.environ.get("EVERY_CASE"):
    # These differ from the others only in a collective, which tests/training holds to one device.
    LAYOUTS |= {("mirrored:hierarchical", 2): [], ("multiworker", 3): []}


def cases_of(layout):
    return list(CASES) if os.environ.get("EVERY_CASE") else LAYOUTS[layout]


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    results = run_cases("plain", 1, tmp_path_factory.mktemp("plain"), list(CASES))
    return {name: outcomes(ranks)[0] for name, ranks in results.items()}


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: "{}-{}".format(*layout))
def test_every_rank_ends_as_one_device_does(layout, one_device, tmp_path):
    require_strategy(layout[0])
    results = run_cases(*layout, tmp_path, cases_of(layout))
    wrong = {
        case: found
        for case, ranks in results.items()
        for outcome in outcomes(ranks)
        if (found := differences(outcome, one_device[case]))
    }
    assert wrong == {}


def test_the_cases_exercise_what_they_name(one_device):
    assert all(np.isfinite(v).all() for outcome in one_device.values() for v in outcome.values())
    assert 2 < len(one_device["early_stopping"]["fit 0: loss"]) < 6
    assert len(set(one_device["plateau"]["fit 0: learning_rate"])) > 2
    assert len(one_device["backup_and_restore"]["fit 0: loss"]) == 2
    like_sgd = [
        name
        for name, outcome in one_device.items()
        if np.shape(outcome["weight 0"]) == np.shape(one_device["sgd"]["weight 0"])
        and np.allclose(outcome["weight 0"], one_device["sgd"]["weight 0"], atol=1e-3)
    ]
    # These change how the same training is written or fed, and all the others what it learns.
    assert set(like_sgd) == {
        *("sgd", "user_step", "user_step_decorated", "user_step_compiled_loss"),
        *("steps_per_execution", "jit_compile", "run_eagerly", "from_generator"),
        *("built_by_fit", "built_outside_scope", "seeded_by_rank", "validation_dataset"),
    }
