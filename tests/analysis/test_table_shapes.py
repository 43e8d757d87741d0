"""Tables in the shapes that papers, READMEs and lab books have."""

import datetime
import io
import json
import re
import shlex
import zipfile

import openpyxl
import pytest
from click.testing import CliRunner

import tfdist
from tests.records import make_matrix, save_records
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.cli.main import cli
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.results.reading import read_inputs
from tfdist.util.errors import InputError

approx = pytest.approx


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(tmp_path, warnings):
    def read(content, columns=None, name="t.csv", dataset_size=None, **options):
        (path := tmp_path / name).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return summarise(
            read_inputs([path], warnings.append, columns, dataset_size), **options
        ).points

    return read


def speedups(points):
    found = {}
    for point in points:
        found.setdefault(point.series, {})[point.devices] = point.speedup and round(
            point.speedup.value, 3
        )
    return found


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


THREE_TIMES = [
    "gpus,time_per_epoch_s\n1,120\n4,40",
    "# GPUs;Epoch time (min)\n1;4,5\n4;1,5",
    "GPUs,Training time\n1,5h9min\n4,1h 43m",
    "GPUs,Time to train\n1,3 days\n4,24 hours",
    "GPUs,Elapsed\n1,1:30:00\n4,30:00",
    "GPUs,Time\n1,12:30\n4,4:10",
    "numGpus,trainingTimeSeconds\n1,900\n4,300",
    "GPUs,Epochs,Wall-clock (h)\n1,10,3\n4,20,2",
    "GPUs,Steps,Time (s),Batch per GPU\n1,100,30,64\n4,50,20,64",
    "GPUs,ms/step\n1,300\n4,400",
    "GPUs,ms/step\n1,300\n4,100",
    "GPUs,Global batch,sec/iter\n1,256,0.9\n4,256,0.3",
    "GPUs,Batch size,it/s\n1,32,4\n4,32,3",
    "GPUs,Throughput\ncount,steps/s\n1,4\n4,3",
    "GPUs,Images/s per GPU\n1,200\n4,150",
    "GPUs,Throughput\n,img/s per worker\n1,200\n4,150",
    "GPUs,Comm time (s),Total time (s),GPU-hours\n1,1,900,0.25\n4,50,300,0.33",
    "world_size,throughput_mean,throughput_std\n1,100,5\n4,300,1",
    "GPUs,Img/s,Speed-up\n1,~100 ± 3,1.0\n4,**300** (3.0x),3.0",
    "num_nodes,gpu_num_per_node,throughput\n1,1,100\n2,2,300",
    "Nodes x GPUs,Note,GPUs,Img/s\n1x1,base,1x1,100\n2x2,best,2x2,300",
    "Hardware,Images/sec\n1 x V100,100\n4 x V100,300",
    "run,GPUs,Img/s\na1,1,100\na2,1,100\na3,4,300",
    "GPUs,Throughput (s/epoch)\n1,90\n4,30",
    "GPUs,Throughput (ms)\n1,90\n4,30",
    "Nodes,GPUs,Throughput per node\n1,1,100\n2,4,150",
    "GPUs,Time per 100 iterations (s),Batch size per GPU\n1,30,64\n4,40,64",
    "gpus,time,unit\n1,2,h\n4,40,min",
    "GPUs,Time\n1,2 (h)\n4,40 (min)",
    "GPUs,Elapsed\n1,1-03:00:00\n4,09:00:00",
    "GPUs,Speed\n1,300ms/step\n4,400ms/step",
    "GPUs,Time\n1,300ms/step\n4,400ms/step",
    "GPUs,Throughput\n1,4.0 it/s\n4,3.0 it/s",
    "GPUs,Batch,Time per epoch (s),Time per step (ms)\n1,256,90,90\n4,256,30,85",
    "GPUs,Overall batch size,Step time\n1,8k,0.9\n4,8k,0.3",
    "GPUs,Epoch,Time (s)\n1,5,300\n4,20,400",
    "GPUs,Img/s\n1x3090,100\n4x3090,300",
    "GPUs,Img/s\nCPU,5\nTesla P100 x 1,100\n2 nodes (4 GPUs),300",
    "Nodes,GPUs per node,Workers,Images/s\n1,1,1,100\n2,2,2,300",
    "Model,Single GPU,2x2 GPUs (2 nodes)\nResNet,100,300",
    "GPUs,Images/s (mean),Images/s (median),Theoretical throughput\n1,100,99,100\n4,300,9,400",
    "GPUs,Repetition,node,Loss,Img/s\n"
    "1,1,n1,0.3,100\n1,2,n2,0.4,100\n4,1,n1,0.3,300\n4,2,n2,0.4,300",
    ",throughput,throughput\n,mean,std\ngpus,,\n1,100,2\n4,300,5",
    "Rechenzentrumsbetriebszeitmessungsprotokollauswertung 2026,by me\nGPUs,Img/s\n1,100\n4,300",
    "GPUs,Speed-up\n1,1.0\n4,3.0",
    "| ResNet | |\n|---|---|\n| GPUs | Img/s |\n| 1 | 100 |\n\n| 4 | 300 |",
    "Number of GPUs: 8\nGPUs,Img/s\n1,100\n# rerun\n4,300",
    "## Training\n|GPUs|Img/s|\n|-|-|\n|1|10|\n|4|30|\n## Inference\n|GPUs|Img/s|\n|-|-|\n|1|90|",
    "GPUs,1,4\nImages/s,100,300\nSpeed-up,1,3",
    "Notes\n\n| GPUs | **Images/s** |\n|--|--|\n| 1 | `100` |\n"
    "| **4** | [**300**](log.txt)<sup>1</sup> |",
]


@pytest.mark.parametrize("content", THREE_TIMES)
def test_four_devices_are_three_times_as_fast(read, content):
    points = read(content)
    assert list(speedups(points).values()) == [{1: 1, 4: 3}]
    assert points[1].efficiency.value == approx(0.75)


TWO_SERIES = {
    "bare names": "GPUs,a,b\n1,100,50\n4,300,200",
    "thousands": "GPUs;a;b\n1;400;500\n4;1.200;2.000",
    "bare times": "GPUs,a,b\n1,900,800\n4,300,200",
    "units in cells": "GPUs,a,b\n1,15min,8 h\n4,300 s,2 h",
    "a title": "Step time (ms)\nGPUs,a,b\n1,300,50\n4,400,50",
    "headings": "GPUs,Throughput - a,Throughput - b,Throughput speedup (a - b)\n"
    "1,100,50,2\n4,300,200,1.5",
    "a row above": ",a,,b,\nGPUs,img/s,speed-up,img/s,speed-up\n1,100,1,50,1\n4,300,3,200,4",
    "a row below": "GPUs,Images/s,\n,a,b\n1,100,50\n4,300,200",
    "a column for each size": "Model,1 GPU,4 GPUs\na,100,300\nb,50,200",
    "stacked": "a\nGPUs,Img/s\n1,100\n4,300\nb\nGPUs,Time (s)\n1,800\n4,200",
    "sub-titles": "## a\n### batch 8\n|GPUs|Img/s|\n|-|-|\n|1|100|\n|4|300|\n"
    "## b\n### batch 8\n|GPUs|Img/s|\n|-|-|\n|1|50|\n|4|200|",
    "captions": "a:\n\nGPUs|Img/s\n-|-\n1|100\n4|300\n\nb:\n\nGPUs|Img/s\n-|-\n1|50\n4|200",
    "sheets": workbook(
        a=[["GPUs", "Img/s"], [1, 1.125], [4, 3.375]],
        notes=[["Nothing"]],
        b=[
            [],
            [None, "GPUs", "Time"],
            [None, 1, datetime.time(8)],
            [None, 4, datetime.timedelta(hours=2)],
        ],
    ),
    "a text column": "workload,world_size,throughput\na,1,100\nA,4,300\nb,1,50\nb.,4,200",
    "merged cells": "workload,world_size,throughput\na,1,100\n,4,300\nb,1,50\n,4,200",
    "names with sizes": "tag,GPUs,Img/s\na_1gpu,1,100\na_4gpu,4,300\nb_1gpu,1,50\nb_4gpu,4,200",
    "no heading": ",GPUs,Img/s\na,1,100\na,4,300\nb,1,50\nb,4,200",
    "# titles": "# a\nGPUs,Img/s\n1,100\n4,300\n# b\nGPUs,Img/s\n1,50\n4,200",
    "merged sizes": "GPUs,Model,Img/s\n1,a,100\n,b,50\n4,a,300\n,b,200",
    "beside an accuracy": "GPUs,a,b,Accuracy\n1,100,50,76\n4,300,200,75",
    "sequences": "GPUs,Throughput - a(sequences/sec),Throughput - b(sequences/sec)\n"
    "1,100,50\n4,300,200",
    "kinds of GPU": "GPUs,Img/s\n1xa,100\n4xa,300\n1xb,50\n4xb,200",
}


@pytest.mark.parametrize("shape", TWO_SERIES)
def test_two_series_are_kept_apart_and_named(read, shape):
    found = {
        name.removeprefix("t, "): one for name, one in speedups(read(TWO_SERIES[shape])).items()
    }
    assert found == {"a": {1: 1, 4: 3}, "b": {1: 1, 4: 4}}


@pytest.mark.parametrize(
    "content",
    [
        "task,GPUs,Img/s\na,1,100\na,2,200\nb,4,50\nb,8,100",
        "# a\n|GPUs|Img/s|\n|-|-|\n|1|100|\n|2|200|\n# b\n|GPUs|Img/s|\n|-|-|\n|4|50|\n|8|100|",
    ],
)
def test_series_need_no_size_in_common_to_be_apart(read, content):
    assert list(speedups(read(content)).values()) == [{1: 1, 2: 2}, {4: 1, 8: 2}]


def test_a_numeric_setting_parts_series_and_a_seed_does_not(read):
    rows = "224,1,100\n224,2,200\n299,1,50\n299,2,90"
    assert list(speedups(read(f"side,GPUs,Img/s\n{rows}"))) == ["t, side 224", "t, side 299"]
    assert [p.repeats for p in read(f"seed,GPUs,Img/s\n{rows}")] == [2, 2]
    assert [p.repeats for p in read(f"side,GPUs,Img/s\n{rows}", "ignore=side")] == [2, 2]


def test_a_constant_global_batch_is_strong_scaling(read):
    header = "world_size,global_batch_size,local_batch_size,throughput\n"
    points = read(header + "1,256,256,800\n2,256,128,1000\n1,16,16,100\n2,16,8,90")
    assert speedups(points) == {
        "t, global batch 256": {1: 1, 2: 1.25},
        "t, global batch 16": {1: 1, 2: 0.9},
    }
    assert {point.mode for point in points} == {"strong"}
    both = read(header + "1,64,64,100\n2,64,32,150\n2,128,64,190")
    assert [(p.mode, p.speedup.value) for p in both[1::2]] == [("weak", 1.9), ("strong", 1.5)]


def test_times_and_accuracies_are_kept_and_no_throughput_is_made_up(read):
    table = "GPUs,Epochs,Time,top-1 error (%),Top-5\n8,90,29 hours,23.6,93.1\n256,90,1h,23.74,93%"
    last = read(table, pricing=Pricing(per_gpu_hour=2))[1].row()
    expected = {"train_seconds": 3600, "epoch_seconds": 40, "speedup": 29, "cost_usd": 512}
    expected |= {"val_accuracy": 0.7626, "val_top5_accuracy": 0.93, "images_per_second": None}
    assert {key: last[key] for key in expected} == approx(expected)
    assert read(table, dataset_size=1000)[1].images_per_second.value == approx(25)
    assert read("GPUs,Time\n1,9\n2,5")[0].train_seconds is None
    assert read("GPUs,Time\n1,9\n2,5", "time_unit=min")[0].train_seconds.value == 540
    both = read("GPUs,Batch,s/epoch,ms/step\n1,256,100,100\n2,256,120,120")[1]
    assert (both.mode, both.global_batch_size, both.step_time_increase.value) == (
        "strong",
        256,
        approx(0.2),
    )
    stepped = read("GPUs,Batch size,Step time (ms)\n1,32,100\n4,32,125")[1]
    assert (stepped.images_per_second.value, stepped.step_seconds.value) == approx((1024, 0.125))


def test_a_papers_accuracy_table_is_shown_beside_runs(tmp_path):
    (table := tmp_path / "paper.md").write_text(
        "|GPUs|Total batch|Accuracy|\n|-|-|-|\n|1|128|93.1|\n|8|1024|**91.7**|"
    )
    report = tfdist.Report(save_records(make_matrix(["mirrored"]), tmp_path / "runs"), table)
    assert re.search(r"Validation accuracy.*1,024 +91\.7", report.text(details=True), re.DOTALL)
    (line,) = [
        one for one in report.figure("best-accuracy").axes[0].lines if len(one.get_ydata()) == 2
    ][:1]
    assert list(line.get_ydata()) == approx([93.1, 91.7])
    report.write_html(tmp_path / "page.html")
    assert "91.7" in (tmp_path / "page.html").read_text()


def test_a_speed_that_is_not_understood_beside_an_accuracy_is_a_warning(read, warnings):
    assert read("GPUs,Speed,Accuracy\n1,100,76\n4,360,75")[1].val_accuracy.value == 0.75
    assert "--columns devices=GPUs,images_per_second=Speed" in warnings[0]


def test_a_table_deep_in_a_readme(read, warnings):
    prose = "".join(f"Step {n}, of the set-up.\n\n" for n in range(200))
    others = "| Option | Supported |\n|---|---|\n| Nodes | yes |\n\n"
    others += "| GPUs | Memory |\n|-|-|\n| 1 | 16 |\n\n"
    code = "```\n| GPUs | Img/s |\n|-|-|\n| 1 | 5 |\nTotal img/sec on 2 GPU(s): 1.0\n```\n"
    points = read(
        f"# Runs\n{others}{prose}{code}\n| GPUs | Img/s |\n|-|-|\n| 1 | 20 |\n| 8 | **150** |",
        name="README.md",
    )
    assert speedups(points) == {"README": {1: 1, 8: 7.5}}
    assert ["'Memory'" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("content", "never", "speedup"),
    [
        ("Karten,Dauer\n1,900\n4,300", "images_per_second", 3),
        ("GPUs,Leistung\n1,100\n4,300", "_time", 3),
        ("model,1,4\na,100,300", "_time", 3),
        ("GPUs,Tokens/s\n1,100\n4,300", "_time", 3),
        ("GPUs,Evaluation time\n1,100\n4,200", "images_per_second", 0.5),
        ("Workers,GPUs per worker,Img/s\n1,1,100\n2,2,300", "_time", 3),
    ],
)
def test_following_a_refusals_advice_gives_the_right_result(read, content, never, speedup):
    columns = []
    for _ in range(3):
        try:
            points = read(content, columns)
        except InputError as error:
            assert never not in error.fix  # noqa: PT017
            columns += shlex.split(re.search(r"--columns ('.*?'|\S+\w)", error.fix)[1])
    assert columns
    assert (points[1].devices, points[1].speedup.value) == (4, approx(speedup))


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("GPUs,Time (s)\n1,9", "images_per_second=Time (s)", "would invert"),
        ("GPUs,Img/s\n1,9", "series=Modle", "no table has the heading 'Modle'"),
        ("GPUs,Img/s\n1,9", "GPUs=devices", "The key comes first"),
        ("GPUs,Img/s\n1,9", "devices", "KEY=HEADING"),
        ("Nodes,Img/s\n1,9", None, "nodes=Nodes,devices_per_node=N"),
        ("GPUs,a,b\n1,100,200\n4,110,230", None, "--columns devices=GPUs,"),
        ("GPUs,a,b\n1,1,1\n4,3.5,3.9", None, "no column for a speed"),
        ("GPUs,Scaling,Time\n1,weak,100\n4,weak,110", None, "equal steps or of equal epochs"),
        ("GPUs,Img/s\n1,100\n4,380 (per GPU)", None, "is not a number"),
        ("GPUs,Img/s\n1,100\n4 nodes,380", None, "counts no devices"),
        ("GPUs,Throughput (x1000 img/s)\n1,1.5", None, "no column for a speed"),
        ("Memory use (GB)\nGPUs,a,b\n1,5,6\n4,20,24", None, "no column for a speed"),
        ("GPUs,Epochs to 75% accuracy\n1,40", None, "no column for a speed"),
        ("|GPUs|Img/s|\n|-|-|\n|1|100<br>200|", None, "is not a number"),
        ("GPUs & Img/s\n1 & 100", None, "holds no table"),
        ("GPUs,GPU throughput\n1,100\n4,90", None, "no column for a speed"),
        ("GPUs,Time\n1,2 h\n4,45", None, "'45' has no unit"),
        ("GPUs,Img/s\n1,2o", None, "read as by --columns devices=GPUs,images_per_second=Img/s"),
        ("GPUs,Img/s,Notes\n8,1,438\n1,210,first", None, "row 2, .* the start of 1,438"),
        ("devices,images_per_second,basis\n4,300,predicted", None, "holds estimates"),
    ],
)
def test_what_cannot_be_decided_is_refused(read, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(content, columns)


def test_the_flag_serves_every_command_and_python(tmp_path):
    (table := tmp_path / "t.csv").write_text('Karten,"Dauer, s"\n1,100\n2,55\n4,30')
    flag = ["--columns", "devices=Karten,epoch_time=Dauer, s", "--format", "json"]

    def run(*words):
        return json.loads(
            CliRunner().invoke(cli, [*map(str, words), *flag], catch_exceptions=False).stdout
        )

    assert run("report", table)["points"][2]["epoch_seconds"] == 30
    assert run("compare", table, table)["points"][2]["ratio"] == 1
    predicted = run("predict", table, "--devices", "4", "--dataset-size", "3000")["predictions"]
    assert predicted[0]["images_per_second"] == approx(100)
    points = tfdist.load_results(table, columns={"devices": "Karten", "total_time": "Dauer, s"})
    assert list(points.train_seconds) == [100, 55, 30]


def test_the_reports_own_csv_keeps_its_labels_through_two_readings(read):
    runs = [
        *make_matrix(["mirrored", "horovod"], devices=(1, 2, 4)),
        *make_matrix(["mirrored"], model="vgg16"),
    ]
    summary = summarise(runs, pricing=Pricing(per_gpu_hour=1))
    summary.points.extend(read("series,GPUs,Img/s\n=1+1,1,5\n-x,2,5"))
    back = summary
    for _ in range(2):
        points = read(export(report_document(back), "csv"), name="own.csv")
        keys = ("series", "strategy", "mode", "devices", "nodes", "model", "train_seconds")
        assert [[p.row()[k] for k in keys] for p in points] == [
            [p.row()[k] for k in keys] for p in summary.points
        ]
        back = summarise([])
        back.points.extend(points)


def test_limits_of_the_new_formats(read):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(17 * 2**20))
    with pytest.raises(InputError, match="16 MiB for a workbook, unpacked"):
        read(file.getvalue())
    with pytest.raises(InputError, match="2 MiB for a Markdown page"):
        read("|a|b|\n|-|-|\n" + " " * 2**21)
    with pytest.raises(InputError, match="20,000 results"):
        read("GPUs,a,b,c\n" + "1,5,5,5\n" * 7000)
    with pytest.raises(InputError, match="200 tables"):
        read("|a|b|\n|-|-|\n\n" * 201)
