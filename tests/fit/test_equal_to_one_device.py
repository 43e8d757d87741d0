"""Under every strategy, `fit` ends with the weights and history of plain Keras on one device."""

import numpy as np
import pytest

from tests.commands import require_strategy
from tests.fit.cases import CASES
from tests.fit.workers import differences, outcomes, run_cases

pytestmark = pytest.mark.slow

LAYOUTS = [(family, n) for family in ("mirrored", "multiworker", "horovod") for n in (2, 3)]
# A bare `horovod` is Gloo here, and the variants that need NCCL need GPUs.
VARIANTS = ["mirrored:hierarchical", "mirrored:one-device", "multiworker:ring", "horovod:mpi"]


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    results = run_cases("plain", 1, tmp_path_factory.mktemp("plain"), list(CASES))
    return {name: outcomes(ranks)[0] for name, ranks in results.items()}


@pytest.fixture(scope="module", params=LAYOUTS, ids=lambda layout: "{}-{}".format(*layout))
def distributed(request, tmp_path_factory):
    strategy, devices = request.param
    require_strategy(strategy)
    return run_cases(strategy, devices, tmp_path_factory.mktemp(strategy), list(CASES))


@pytest.mark.parametrize("case", CASES)
def test_every_rank_ends_as_one_device_does(distributed, one_device, case):
    for outcome in outcomes(distributed[case]):
        assert not differences(outcome, one_device[case])


@pytest.mark.parametrize("strategy", VARIANTS)
def test_the_other_variants(strategy, one_device, tmp_path):
    require_strategy(strategy)
    results = run_cases(strategy, 2, tmp_path, ["embedding_clipped", "batch_of_one_left"])
    for case, ranks in results.items():
        for outcome in outcomes(ranks):
            assert not differences(outcome, one_device[case])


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
