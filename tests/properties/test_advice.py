"""Advice never rewards a set-up for being worse, or depends on how its results were filed."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.properties.seeded import seeded
from tests.records import make_record, save_records
from tfdist.analysis.goal import Goal
from tfdist.analysis.recommend.choice import recommend
from tfdist.analysis.recommend.price_matching import offers_of
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.analysis.summary import summarise
from tfdist.cli.main import cli

EPOCHS, BATCH = 3, 256
STEPS = EPOCHS * 60_000 // BATCH
SIZES = st.tuples(
    st.sampled_from(["mirrored", "horovod", "multiworker"]), st.sampled_from([1, 2, 4, 8])
)
# Each set-up has a step time, and is a full run or a benchmark.
STUDIES = st.dictionaries(
    SIZES, st.tuples(st.floats(0.02, 0.5), st.booleans()), min_size=2, max_size=6
)
GOALS = st.sampled_from([Goal(), Goal(deadline_seconds=120), Goal(budget_usd=0.5)])
PRICES = st.sampled_from(["price_per_gpu_hour", "price_per_node_hour"])


def records_of(study, failed=None):
    return [
        make_record(
            step * factor,
            repeat=repeat,
            strategy=strategy,
            devices=devices,
            global_batch_size=BATCH,
            environment={"device_model": "A100" if strategy == "horovod" else "V100"},
            **{"epochs": EPOCHS, "curve": [0.9] * EPOCHS} if full else {},
            wall_seconds=7 + 10 + (STEPS - 5) * step * factor + EPOCHS + 2,
            **{"status": "failed", "failure_kind": "out_of_memory"}
            if failed == (strategy, devices, repeat)
            else {},
        )
        for (strategy, devices), (step, full) in study.items()
        for repeat, factor in enumerate((1, 1.02))
    ]


def advise(records, goal, price, a100=3.0, devices=()):
    offers = offers_of(**{price: [f"A100={a100}", "V100=3"]})
    length = TrainingLength(epochs=EPOCHS)
    return recommend(summarise(records).points, length, offers, goal, devices=devices).setups


def behind(setups, size):
    """The set-ups that rank behind this one. One that is left out has none."""
    order = [(setup.point.strategy, setup.point.devices) for setup in setups]
    return set(order[order.index(size) + 1 :]) if size in order else set()


@seeded(60)
@given(STUDIES, GOALS, PRICES, st.floats(1.01, 3), st.data())
def test_a_slower_set_up_overtakes_none(study, goal, price, factor, data):
    size = data.draw(st.sampled_from(sorted(study)))
    slower = study | {size: (study[size][0] * factor, study[size][1])}
    before, after = (advise(records_of(one), goal, price) for one in (study, slower))
    assert behind(after, size) <= behind(before, size)


@seeded(40)
@given(STUDIES, GOALS, PRICES, st.floats(3.01, 9))
def test_a_dearer_gpu_overtakes_no_other(study, goal, price, dearer):
    before, after = (advise(records_of(study), goal, price, a100) for a100 in (3, dearer))
    others = {size for size in study if size[0] != "horovod"}
    for size in study.keys() - others:
        assert behind(after, size) & others <= behind(before, size)


@seeded(40)
@given(STUDIES, GOALS, PRICES, st.integers(0, 1), st.data())
def test_what_ran_out_of_memory_is_not_offered_nor_any_larger_batch(
    study, goal, price, repeat, data
):
    strategy, devices = data.draw(st.sampled_from(sorted(study)))
    setups = advise(
        records_of(study, (strategy, devices, repeat)), goal, price, devices=[1, 2, 4, 8]
    )
    ran = {count for name, count in study if name == strategy} - {devices}
    for point in (setup.point for setup in setups if setup.point.strategy == strategy):
        assert point.devices != devices
        assert point.devices > devices or point.devices >= min(ran)


@seeded(40)
@given(SIZES, st.floats(0.02, 0.5), PRICES)
def test_measured_and_projected_forms_of_one_training_agree(size, step, price):
    records = records_of({size: (step, True)})
    # The seed keeps the two apart, and changes no time.
    benchmarks = [
        record.model_copy(update={"spec": record.spec.changed(seed=1)})
        for record in records_of({size: (step, False)})
    ]
    measured, projected = sorted(advise(records + benchmarks, Goal(), price), key=lambda s: s.basis)
    assert (measured.basis, projected.basis) == ("measured", "projected")
    assert projected.seconds.value == pytest.approx(measured.seconds.value)
    assert projected.cost_usd.value == pytest.approx(measured.cost_usd.value)


@seeded(12)
@given(STUDIES, st.randoms(use_true_random=False))
def test_the_order_and_duplication_of_folders_change_nothing(tmp_path_factory, study, random):
    def answers(*folders):
        flags = ["--price-per-node-hour", "V100=3", "--price-per-node-hour", "A100=4"]
        asked = (["recommend", "--epochs", "3", *flags], ["report"])
        results = (
            CliRunner().invoke(cli, [*c, *map(str, folders), "--format=json"]) for c in asked
        )
        return [json.loads(result.stdout) for result in results]

    records, root = records_of(study), tmp_path_factory.mktemp("advice")
    whole = save_records(records, root / "whole")
    random.shuffle(records)
    first, second = save_records(records[:3], root / "a"), save_records(records[1:], root / "b")
    assert answers(second, first, second) == answers(first, whole) == answers(whole)
