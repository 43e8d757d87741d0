"""--target-accuracy as a bound on any metric."""

import pytest

from tests.records import make_record, make_script_record
from tfdist.analysis.summary import summarise
from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.report.findings import findings
from tfdist.results.store import Store
from tfdist.spec.options.target import missing_metric
from tfdist.spec.run_spec import make_spec, parse_accuracy
from tfdist.study.plan import plan_run
from tfdist.study.reuse import update_target
from tfdist.util.errors import InfeasibleError, InputError

LOGS = [
    {"loss": 0.9, "val_loss": 0.5, "val_auc": 0.7},
    {"loss": 0.5, "val_loss": 0.2, "val_auc": 0.9},
    {"loss": 0.3, "val_loss": 0.3, "val_auc": None},
]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        *((text, 0.94) for text in (0.94, "94", "94%", "val_accuracy>=94%")),
        ("val_auc >= 0.90", "val_auc>=0.9"),
        ("val_auc:above:90%", "val_auc>0.9"),
        ("val_loss:below:2", "val_loss<2"),
        ("elbo>=-1e2", "elbo>=-100"),
        ("errors<=0", "errors<=0"),
    ],
)
def test_a_target_is_stored_in_one_way(given, stored):
    assert parse_accuracy(given) == parse_accuracy(stored) == stored


@pytest.mark.parametrize(
    "given", ["val_auc", "val_auc=0.9", "val_auc=>0.9", ">=0.9", "loss<nan", "loss<", "0", "101"]
)
def test_a_bad_target_is_refused_with_the_forms(given):
    with pytest.raises(InputError, match=r"val_auc:above:0\.9"):
        parse_accuracy(given)


@pytest.mark.parametrize(
    ("target", "reached"),
    [
        ("val_auc>=0.9", [False, True, False]),
        ("val_auc>0.9", [False, False, False]),
        ("val_loss<=0.3", [False, True, True]),
        ("val_loss<0.3", [False, True, False]),
        (0.1, [False, False, False]),
    ],
)
def test_the_epochs_that_reach_a_target(target, reached):
    assert [epoch.reaches(target) for epoch in make_script_record(logs=LOGS).epochs] == reached


def test_an_accuracy_is_found_under_any_usual_name():
    (epoch,) = make_script_record(logs=[{"val_binary_accuracy": 0.8}]).epochs
    assert (epoch.reaches(0.8), epoch.reaches(0.81)) == (True, False)
    assert missing_metric(0.8, epoch.metrics) is None


def test_a_missing_metric_is_named_with_those_that_there_are():
    assert missing_metric("val_auc>=0.9", LOGS[0]) is None
    assert missing_metric("val_auc>=0.9", ["loss", "auc"]) == (
        "the target needs val_auc, and the run measures loss and auc. Give --target-accuracy a "
        "bound on one of those, or give fit some validation data."
    )
    (point,) = summarise([make_script_record(logs=LOGS)], target_accuracy="f1>0.5").points
    assert point.target_reached is None
    assert any("needs f1" in note.text for note in point.notes)


def test_the_builtin_trainer_refuses_a_metric_that_it_lacks_before_training():
    spec = make_spec({"device_type": "cpu", "epochs": 1, "target_accuracy": "val_auc>=0.9"})
    with pytest.raises(InfeasibleError, match="needs val_auc"):
        plan_run(spec, LocalLauncher(Machine()), lambda _: None)


def test_time_to_a_loss_and_the_nearest_miss():
    # An epoch of 1,000 examples at 64 in 0.128 s takes 2 s, after a start of 10 s.
    records = [make_script_record(0.128, logs=LOGS)]
    (point,) = summarise(records, target_accuracy="val_loss<=0.25").points
    assert (point.epochs_to_target, point.target_best, point.target_accuracy) == (2, 0.2, None)
    assert point.wall_seconds_to_target.value == pytest.approx(14)
    assert point.train_seconds_to_target.value == pytest.approx(4)
    missed = summarise(records, target_accuracy="val_loss<0.1")
    assert findings(missed)["Target"] == [
        "1 of 1 set-up did not reach val_loss<0.1 in any epoch. The nearest reached 0.2."
    ]


def test_a_stored_run_of_the_builtin_trainer_takes_a_target_on_its_loss(tmp_path):
    record, store = make_record(epochs=2, curve=[0.5, 0.6]), Store(tmp_path)
    update_target(record, record.spec.changed(target_accuracy="val_loss:below:1.5"), store)
    stored = store.load(record.id)
    assert stored.spec.settings() == record.spec.settings()
    (row,) = summarise([stored]).rows()
    assert (row["target"], row["epochs_to_target"]) == ("val_loss<1.5", 1)
