"""These promises of a distributed `fit` cannot be checked against one device."""

import math
import os

import numpy as np
import pytest

from tests.commands import require_strategy
from tests.fit.behaviours import BEHAVIOURS, IDS, MAPPED, TABLE, UNSEEDED
from tests.fit.case_data import BATCH, EXAMPLES
from tests.fit.workers import count_workers, outcomes, run_cases

pytestmark = pytest.mark.slow

# Only what workers exchange depends on the family, and the equal trainings cover that.
LAYOUTS = [("horovod", 2), *[("mirrored", 2), ("multiworker", 3)] * ("EVERY_CASE" in os.environ)]


class Seen:
    def __init__(self, strategy, replicas, folder):
        self.replicas, self.workers = replicas, count_workers(strategy, replicas)
        self._results = run_cases(strategy, replicas, folder, list(BEHAVIOURS))

    def __getitem__(self, behaviour):
        return outcomes(self._results[behaviour])

    def require_workers(self):
        if self.workers == 1:
            pytest.skip("this family has one process")


@pytest.fixture(scope="module", params=LAYOUTS, ids=lambda layout: "{}-{}".format(*layout))
def seen(request, tmp_path_factory):
    require_strategy(request.param[0])
    return Seen(*request.param, tmp_path_factory.mktemp("behaviours"))


def test_each_replica_computes_only_its_share(seen):
    """Workers that each trained alone on the whole batch would also equal one device."""
    sizes = [size for rank in seen["shares"] for size in rank]
    assert set(sizes) == {BATCH // seen.replicas}
    assert sum(sizes) == 2 * EXAMPLES


@pytest.mark.parametrize("source", UNSEEDED)
def test_each_example_is_seen_once_an_epoch_in_an_unseeded_order(seen, source):
    for visits in seen[f"visits_{source}"]:
        np.testing.assert_allclose(visits, [[epoch] * IDS for epoch in (1, 2, 3)], atol=1e-5)


def test_a_costly_map_runs_only_on_a_workers_share(seen):
    for rank in seen["costly_map"]:
        assert rank["split"] == ("before" if seen.workers > 1 else "none")
        # A few batches may be read ahead, or to learn their shape.
        assert MAPPED / seen.workers <= rank["calls"] <= MAPPED / seen.workers + 5 * BATCH
        assert rank["visits"] == pytest.approx([1] * MAPPED)


def test_an_endless_source_streams(seen):
    chief, *others = seen["endless_sources"]
    assert min(chief["generator"], chief["tf.data"]) >= 10
    # tf.data tunes how far it reads ahead.
    assert all(drawn < 1000 for rank in (chief, *others) for drawn in rank.values())


def test_embedding_gradients_stay_sparse_on_the_wire(seen):
    seen.require_workers()
    table = 4 * math.prod(TABLE)
    for rank in seen["traffic"]:
        assert rank["dense"] > 0.9 * table
        assert 0 < rank["sparse"] < table / 20


def test_replicas_draw_different_dropout_masks(seen):
    for masks in seen["dropout_masks"]:
        assert np.mean(masks) == pytest.approx(0.5, abs=0.1)
        assert len(np.unique(masks, axis=0)) == EXAMPLES


@pytest.mark.parametrize(("when", "latest_step"), [("epoch", 6), ("batch", 3)])
def test_a_stop_on_one_worker_stops_them_all(seen, when, latest_step):
    """An epoch has three steps, and the others may hear of a stop one step late."""
    chief, *others = seen[f"stop_after_{when}"]
    assert 2 <= chief["steps"] <= latest_step
    assert chief["epochs"] == latest_step // 3
    assert all(other == chief for other in others)


def test_savers_and_loggers_write_on_the_chief_alone(seen):
    chief, *others = seen["savers"]
    assert chief["files"] == ["backup", "best.keras", "log.csv", "step.weights.h5"]
    assert chief["logged"] == pytest.approx(chief["loss"])
    assert not [name for other in others for name in other["files"]]


def test_tensorboard_writes_on_the_chief_alone(seen):
    chief, *others = seen["tensorboard"]
    assert set(chief) == {"train", "validation"}
    assert not any(others)


def test_the_chief_can_evaluate_predict_and_save_alone(seen):
    chief, *others = seen["chief_alone"]
    assert chief["predicted"] == pytest.approx(chief["by hand"], abs=1e-5)
    errors = np.array(chief["errors"])
    assert chief["scores"] == pytest.approx([np.mean(errors**2), np.mean(abs(errors))], abs=1e-5)
    assert all(other["loss"] == pytest.approx(chief["loss"]) for other in others)


@pytest.mark.parametrize(
    ("what", "cause"), [("stateful", "stateful"), ("step_by_hand", "optimizer")]
)
def test_what_cannot_be_made_right_is_refused_before_training(seen, what, cause):
    for rank in seen[f"refuse_{what}"]:
        assert cause in (rank["message"] or "it was not refused")
        assert rank["untouched"]


def test_broadcast_takes_keras_variables(seen):
    assert [copy for rank in seen["broadcast"] for copy in rank] == [[7, 7]] * seen.replicas


def test_the_chiefs_preparation_holds_where_the_workers_differ(seen):
    chief, *others = seen["prepared_apart"]
    assert chief["mapped"] == pytest.approx([1] * IDS + [0, 0], abs=1e-5)
    assert chief["held out"] == [0] * 10
    assert all(other["predicted"] == chief["predicted"] for other in others)
