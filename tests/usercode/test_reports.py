"""Records of the user's models, read where their code is not."""

import tfdist
from tests.records import make_record, save_records
from tfdist.results.record import Epoch


def regression(code, val_loss, repeat=0):
    record = make_record(epochs=1, global_batch_size=100, repeat=repeat, model="absent.net:build")
    epoch = Epoch(
        epoch=1,
        step=600,
        train_loss=1.0,
        val_loss=val_loss,
        val_correct=None,
        val_examples=50,
        evaluation_seconds=1.0,
    )
    data = record.data.model_copy(update={"classes": 0, "fingerprint": f"0123+{code}"})
    return record.model_copy(update={"id": f"{record.id}{code}", "data": data, "epochs": [epoch]})


def test_other_code_is_not_pooled_and_a_loss_stands_in_for_accuracy(tmp_path):
    runs = [regression("aaaa", 0.25), regression("aaaa", 0.75, 1), regression("bbbb", 0.125)]
    save_records(runs, tmp_path)
    report = tfdist.Report(tmp_path, target_accuracy=0.9)
    points = report.points
    repeats = {name[-9:]: count for name, count in zip(points.series, points.repeats, strict=True)}
    assert repeats == {"code aaaa": 2, "code bbbb": 1}
    assert points.val_accuracy.isna().all()
    assert not [name for name in report.figure_names if "error" in name or "accuracy" in name]
    report.write_html(tmp_path / "page.html")
    for text in (" ".join(str(report).split()), (tmp_path / "page.html").read_text()):
        assert "Final validation loss: 0.5." in text
        assert "applies only to classifiers" in text
