import pytest

from tests.records import make_record
from tfdist.analysis.prices.catalog import shipped_prices
from tfdist.analysis.prices.gpu_specs import find_gpu, gpu_specs
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.results.diagnostics import Usage, WorkerUsage
from tfdist.results.record import Closing


@pytest.mark.parametrize(
    ("name", "found"),
    {
        "Tesla T4": "T4",
        "NVIDIA T4G": "T4G",
        "Tesla V100-SXM2-16GB": "V100",
        "Tesla V100-SXM2-32GB": "V100-32GB",
        "Tesla V100-PCIE-32GB": "V100-32GB-PCIe",
        "Tesla P100-PCIE-16GB": "P100-PCIe",
        "NVIDIA A10": "A10",
        "NVIDIA A10G": "A10G",
        "NVIDIA A100-SXM4-40GB": "A100",
        "NVIDIA A100-SXM4-80GB": "A100-80GB",
        "NVIDIA A100 80GB PCIe": "A100-80GB-PCIe",
        "NVIDIA H100 80GB HBM3": "H100",
        "NVIDIA H100 PCIe": "H100-PCIe",
        "NVIDIA H100 NVL": "H100-NVL",
        "NVIDIA L4": "L4",
        "NVIDIA GeForce RTX 2080 Ti": "RTX-2080Ti",
        "NVIDIA RTX A6000": "A6000",
        "NVIDIA RTX 6000 Ada Generation": "RTX-6000-Ada",
        "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTX-PRO-6000",
        "rtx-pro-server-6000": "RTX-PRO-SERVER-6000",
        "NVIDIA A100-SXM4-40GB MIG 1g.5gb": None,
        "NVIDIA GeForce RTX 3080 Ti": None,
        "NVIDIA L40": None,
        "Stand-in A100": None,
    }.items(),
)
def test_a_drivers_name_finds_its_datasheet_and_no_other(name, found):
    assert (find_gpu(name) and find_gpu(name).name) == found


def test_every_gpu_on_sale_has_a_datasheet():
    assert {price.gpu for price in shipped_prices() if price.gpu} <= gpu_specs().keys()


def on_a100(**effective):
    machine = {"device_model": "NVIDIA A100-SXM4-40GB"}
    ran = {"flops_per_example": 24e9} | effective
    return make_record(0.1, devices=2, batch_size=130, environment=machine, effective=ran)


@pytest.mark.parametrize(
    ("ran", "peak"), [({}, 156), ({"tf32": False}, 19.5), ({"precision": "mixed_float16"}, 312)]
)
def test_the_share_is_of_the_peak_in_the_precision_that_ran(ran, peak):
    (point,) = summarise([on_a100(**ran)]).points
    assert point.flops_per_second.value == pytest.approx(2600 * 24e9)
    assert point.share_of_peak_flops == pytest.approx(31.2 / peak)


def test_power_is_that_of_the_timed_steps_and_energy_that_of_the_whole_run():
    # The run starts up for 7 s, warms up for 10 s, and is timed for 2 s, of 60 s in all.
    watts = [60] * 17 + [300] * 2 + [60] * 41
    worker = WorkerUsage(rank=0, interval_seconds=1, cpu_cores=[], memory_mib=[], gpu_watts=watts)
    record = on_a100().model_copy(update={"usage": Usage(workers=[worker], sampler_seconds=0)})
    summary = summarise([record])
    (point,) = summary.points
    assert (point.gpu_watts, point.energy_wh) == pytest.approx((300, 2 * sum(watts) / 3600))
    assert point.energy_wh_per_million_images == pytest.approx(600 * 1e6 / 2600 / 3600)
    table = export(report_document(summary), "table", details=True)
    assert "62.4 20.0% 300 2.27 64.1" in " ".join(table.split())


def test_what_was_not_measured_is_null():
    (point,) = summarise([make_record()]).points
    assert {point.flops_per_second, point.share_of_peak_flops, point.energy_wh} == {None}


@pytest.mark.parametrize(("skipped", "warned"), [(3, False), (20, True)])
def test_skipped_updates_are_reported(skipped, warned):
    closing = Closing(peak_memory_bytes=1, skipped_updates=skipped)
    (point,) = summarise([make_record().model_copy(update={"closing": closing})]).points
    (note,) = (note.text for note in point.notes if note.kind == "overflow")
    assert point.row()["skipped_updates"] == skipped
    assert note.startswith(f"fp16 skipped {skipped} of 25 updates")
    assert ("bf16" in note) is warned


def test_a_model_without_classes_has_its_epochs_and_their_cost():
    record = make_record(epochs=2, curve=[0.5, 0.5])
    unscored = {"val_correct": None, "val_top5_correct": None, "train_accuracy": None}
    epochs = [epoch.model_copy(update=unscored) for epoch in record.epochs]
    summary = summarise(
        [record.model_copy(update={"epochs": epochs})], pricing=Pricing(per_node_hour=60)
    )
    (point,) = summary.points
    assert (point.val_accuracy, point.epochs_run, point.cost_usd_per_epoch.value) == (None, 2, 0.5)
