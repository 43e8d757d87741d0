import pytest

from tests.records import STARTED, make_record
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.results.record import Attempt
from tfdist.util.errors import InputError

approx = pytest.approx

# An epoch is 100 steps of 0.1 s, and 1 s of validation. Start-up takes 7 s.
RUN = {"batch_size": 600, "epochs": 4, "warmup_steps": 0}
DIVERGED = {"status": "failed", "failure_kind": "diverged", "reason": "the loss is NaN"}


def row_of(*records, **options):
    (row,) = summarise(records, **options).rows()
    return row | {"notes": " ".join(row["notes"])}


def test_the_target_is_reached_at_the_first_epoch_that_equals_it():
    record = make_record(curve=[0.5, 0.94, 0.96, 0.93], target_accuracy=0.94, **RUN)
    row = row_of(record, pricing=Pricing(per_gpu_hour=3600))
    assert (row["target_reached"], row["epochs_to_target"]) == (True, 2)
    assert (row["train_seconds_to_target"], row["wall_seconds_to_target"]) == approx((20, 29))
    assert row["cost_usd_to_target"] == approx(20)
    assert row_of(record, pricing=Pricing(per_node_hour=3600))["cost_usd_to_target"] == approx(29)
    assert (row["val_accuracy"], row["best_val_accuracy"]) == (0.93, 0.96)
    assert row["val_top5_accuracy"] == approx(0.965)
    assert row_of(record, target_accuracy=0.95)["epochs_to_target"] == 3


def test_a_run_that_never_reaches_it_gives_its_best():
    row = row_of(make_record(curve=[0.5, 0.8, 0.7, 0.6], **RUN), target_accuracy=0.9)
    assert row["target_reached"] is False
    assert row["epochs_to_target"] is row["wall_seconds_to_target"] is None
    assert "Never reached 90% accuracy: the best was 80.00%, at epoch 2" in row["notes"]


def test_repeats_that_miss_the_target_are_counted_and_named():
    curves = ([0.9] * 4, [0.1, 0.1, 0.1, 0.9], [0.1] * 4)
    records = [make_record(curve=curve, repeat=i, **RUN) for i, curve in enumerate(curves)]
    row = row_of(*records, target_accuracy=0.9)
    assert (row["target_reached"], row["target_repeats"], row["epochs_to_target"]) == (
        False,
        2,
        2.5,
    )
    assert "Only 2 of 3 repeats" in row["notes"]


def test_a_diverged_repeat_is_one_that_missed_the_target():
    good = make_record(curve=[0.9] * 4, **RUN)
    row = row_of(good, make_record(curve=[0.2], repeat=1, **RUN, **DIVERGED), target_accuracy=0.9)
    assert (row["target_reached"], row["target_repeats"]) == (False, 1)
    assert (row["best_val_accuracy"], row["epochs_run"]) == (0.9, 4)
    assert "1 of 2 repeats diverged" in row["notes"]


def test_a_run_that_stopped_at_its_target_is_costed_by_the_epochs_that_ran():
    row = row_of(
        make_record(curve=[0.5, 0.9], target_accuracy=0.9, **RUN),
        pricing=Pricing(per_gpu_hour=3600),
    )
    assert (row["epochs"], row["epochs_run"], row["steps"]) == (4, 2, 200)
    assert row["cost_usd_per_epoch"] == approx(10)
    assert "stopped at its target" in row["notes"]


def test_a_diverged_run_keeps_its_curve():
    summary = summarise([make_record(curve=[0.4, 0.1], **RUN, **DIVERGED)])
    curve = [(row["epoch"], row["val_error"], row["diverged"]) for row in summary.epoch_rows()]
    assert curve == [(1, 0.6, True), (2, 0.9, True)]
    assert summary.points[0].val_accuracy is None
    assert "diverged  40.00%" in export(report_document(summary), "table", details=True)


@pytest.mark.parametrize(("resumed_at", "seconds"), [(50, 23), (200, 20)])
def test_time_to_target_counts_only_the_steps_lost_before_it(resumed_at, seconds):
    record = make_record(curve=[0.5, 0.9, 0.9, 0.9], **RUN)
    again = Attempt(started=STARTED, wall_seconds=60, first_step=resumed_at)
    clocked = [e.model_copy(update={"wall_seconds": 50.0 * e.epoch}) for e in record.epochs]
    changes = {"attempts": [*record.attempts, again], "lost_seconds": 3.0, "epochs": clocked}
    row = row_of(record.model_copy(update=changes), target_accuracy=0.9)
    assert (row["train_seconds_to_target"], row["wall_seconds_to_target"]) == approx((seconds, 100))


def test_augmented_copies_do_not_inflate_throughput_or_cheapen_images():
    record = make_record(0.1, batch_size=100, augment="crop-flip", augment_copies=4)
    row = row_of(record, pricing=Pricing(per_gpu_hour=3.6))
    assert (row["images_per_second"], row["augmented_images_per_second"]) == approx((1000, 4000))
    assert row["cost_usd_per_million_images"] == approx(1)


def test_a_target_needs_epochs_and_a_fraction():
    assert "--epochs" in row_of(make_record(), target_accuracy=0.9)["notes"]
    with pytest.raises(InputError, match=r"0\.94 for 94%"):
        summarise([], target_accuracy=94)


def test_the_best_top_5_is_reported_beside_the_last():
    # A made-up top-5 accuracy lies halfway between the accuracy and 1.
    curves = ([0.5, 0.9, 0.7], [0.8, 0.6, 0.5])
    summary = summarise(make_record(epochs=3, curve=c, repeat=n) for n, c in enumerate(curves))
    (row,) = summary.rows()
    assert row["val_top5_accuracy"] == pytest.approx((0.85 + 0.75) / 2)
    assert row["best_val_top5_accuracy"] == pytest.approx((0.95 + 0.9) / 2)
    table = export(report_document(summary), "table", details=True)
    assert "80.00% 92.50%" in " ".join(table.split())
