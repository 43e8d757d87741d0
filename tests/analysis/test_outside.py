import random
from pathlib import Path

import pytest

from tests.records import make_matrix, make_record, save_records
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.results.imported.sheets import MAX_TABLE_BYTES, MAX_TABLE_ROWS
from tfdist.results.reading import read_inputs
from tfdist.util.errors import InputError

approx = pytest.approx

PUBLISHED = Path(__file__).parents[3] / "shared/data/published-scaling.csv"
HEADER = "devices,images_per_second\n"
CLEAN = HEADER + "1,210.5\n8,1438.25\n"


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(tmp_path, warnings):
    def read(content, **options):
        path = tmp_path / "paper.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return summarise(read_inputs([path], warnings.append), **options).points

    return read


def speeds(points):
    return [point.images_per_second.value for point in points]


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the shared scaling table is absent")
def test_published_speedups():
    points = summarise(read_inputs([PUBLISHED], pytest.fail)).points
    at_32 = {p.series: (round(p.speedup.value, 1), p.nodes) for p in points if p.devices == 32}
    assert at_32["taito-horovod-tf-b32"] == (22.7, 8)
    assert at_32["taito-pytorch-b128"] == (27.5, 8)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        "Series,GPUs,Img/s\na,1,210.5\na,8,1438.25\nTotal,9,1648.75",
        CLEAN.replace("\n", "\r"),
        f"Résultats, été\n\n{CLEAN}".encode("cp1252"),
        'Number of GPUs,THROUGHPUT (IMAGES PER SECOND)\n1,210.5\n8,"1,438.25"',
        "sep=;\nTable 2;\n;\n# GPUs;Img/s\n1;210,5\n;\n\n8;1.438,25\n",
        "GPUs;Throughput\n1;210,5\n8;1\u202f438,25\n",
        "gpus;images/sec\n1.0;210.5\n8.0;1'438.25\n",
        'GPU,GPU count,"Throughput\n(images/s)",\nT4, 1 GPU, 210.5 img/s,\nT4,8 GPUs,1.43825E3,\n',
        HEADER
        + "count,img/s\n1,210.5\n"
        + HEADER
        + "8,1438.25\n16,OOM\nTotal,1648.75\nSee text.\n",
        "| GPUs | Images/s |\n|---|---:|\n| 1 | 210.5 |\n| 8 | 1,438.25 |\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    points = read(content)
    assert [(point.devices, point.outside) for point in points] == [(1, True), (8, True)]
    assert speeds(points) == [210.5, 1438.25]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEADER + "1,1.234\n2,2.468", [1.234, 2.468]),
        (HEADER + '1,950\n2,"1,800"', [950, 1800]),
        ("GPUs;Img/s\n1;950\n2;1.800", [950, 1800]),
        ("GPUs;Img/s\n1;142\n2;284,125", [142, 284.125]),
        ("GPUs;Img/s;Efficiency\n1;1.234;1\n2;2.400;0,97", [1234, 2400]),
        ("GPUs\tImg/s\n1\t950\n1,024\t812,000", [950, 812_000]),
    ],
)
def test_the_rest_of_the_table_settles_a_number_with_two_readings(read, content, expected):
    assert speeds(read(content)) == expected


def test_numbers_in_any_locale_come_back(read):
    draw = random.Random(0)
    for group, decimal in ((",", "."), (".", ","), (" ", ","), ("", ","), ("'", ".")):
        values = [round(10 ** draw.uniform(0, 7), 2) for _ in range(30)]
        marks = str.maketrans({",": group, ".": decimal})
        lines = [f"{n};{f'{value:,.2f}'.translate(marks)}" for n, value in enumerate(values, 1)]
        assert speeds(read("\n".join(["GPUs;Throughput", *lines]))) == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\nGPUs;Img/s\n1;1,234\n2;2,400", r"row 3, column 'Img/s': .* 1\.234 or 1234"),
        (HEADER + "1,950\n2,1.800", r"row 3, .* could be 1\.8 or 1800"),
        (HEADER + "1,210.5\n8,1,438.25", "row 3 has more cells"),
        (HEADER + "1,21o", "row 2, column 'images_per_second': '21o' is not a number"),
        (HEADER + '1,"1,23,4"', "is not a number"),
        (HEADER + "1,inf", "is not a number"),
        (HEADER + "1,0", "cannot be a throughput"),
        (HEADER + "1.5,10", "not a whole number"),
        (HEADER + "0,10", "out of range"),
        (HEADER + '1,10\n2,"20\n4,40', "row 3 runs on"),
        (HEADER + "count,k img/s\n1,2", "no column for a speed"),
        ("GPUs,Img/s,Images/sec\n1,10,11", "columns 2 .* and 3 .* could both be"),
        ("GPUs,Img/s,Notes\n1,900\n2,1,438", "row 3, .* could be the start of 1,438"),
        ("GPUs;Img/s;lr\n1;950;0.1\n2;1.800;0.2", r"could be 1\.8 or 1800"),
        ("GPUs;Img/s;Python\n2;1.800;3.11", r"could be 1\.8 or 1800"),
        ("Workers,GPUs per worker,Img/s\n2,4,1500", "counts workers"),
        ("GPUs,Img/s,Mode\n1,10,fast", "strong or weak"),
        ("GPUs,Nodes,Img/s\n2,4,10", "all nodes together"),
        (HEADER, "no rows"),
        ("", "is empty"),
        (b"PK\x03\x04", "workbook"),
        (b"\x89PNG\x00\x00\x00\x00\x00\x00", "not text"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_limits(read):
    with pytest.raises(InputError, match="20,000 rows"):
        read(HEADER + "1,1\n" * (MAX_TABLE_ROWS + 1))
    with pytest.raises(InputError, match="16 MiB"):
        read(b" " * (MAX_TABLE_BYTES + 1))


def test_rows_without_a_number_are_left_out_with_a_warning(read, warnings):
    assert speeds(read(HEADER + "1,n/a\n2,20\n4,")) == [20]
    assert "row 2" in warnings[0]
    assert "1 more" in warnings[0]


def test_modes_and_batches(read):
    weak = read("GPUs,Batch size,Img/s\n1,32,100\n4,32,320")[1]
    strong = read("GPUs,Global batch,Img/s\n1,256,100\n4,256,320")[1]
    stated = read("GPUs,Batch size,Scaling,Img/s\n1,256,Strong,100\n4,256,Strong,320")[1]
    assert (weak.mode, weak.global_batch_size) == ("weak", 128)
    assert (weak.step_seconds.value, weak.step_time_increase.value) == approx((0.4, 0.25))
    for point in (strong, stated):
        assert (point.mode, point.batch_size, point.global_batch_size) == ("strong", 64, 256)
        assert point.efficiency.value == approx(0.8)
        assert point.step_time_increase.value == approx(1 / 3.2 - 1)


def test_a_batch_that_grows_with_the_devices_is_global(read):
    point = read("GPUs,Batch size,Img/s\n1,64,200\n4,256,640")[1]
    assert (point.mode, point.batch_size, point.step_seconds.value) == ("weak", 64, approx(0.4))


def test_unlike_rows_are_never_pooled(read):
    rows = "VGG,32,1,10\nVGG,64,1,12\nVGG,32,2,19\nResNet,32,4,50"
    points = read(f"Model,Batch size,GPUs,Img/s\n{rows}")
    assert [(point.series, point.devices) for point in points] == [
        ("paper, VGG, batch 32", 1),
        ("paper, VGG, batch 32", 2),
        ("paper, VGG, batch 64", 1),
        ("paper, ResNet", 4),
    ]


def test_like_rows_are_repeats(read):
    (point,) = read("GPUs,Img/s,Memory\n1,100,5.1\n1,300,5.2")
    assert (point.repeats, point.images_per_second.value) == (2, approx(150))
    assert "differ in Memory" in point.notes[-2].text
    assert point.notes[-1].kind == "noisy"


def test_merged_cells_continue_their_series(read, warnings):
    points = read("Series,GPUs,Img/s\na,1,10\n,2,18\nb,1,20\n,2,30")
    assert [(p.series, p.speedup.value) for p in points[1::2]] == [("a", 1.8), ("b", 1.5)]
    assert "row 3" in warnings[0]


def test_outside_points_are_priced_only_where_the_table_says_enough(read):
    by_vm = read(HEADER + "16,1000", pricing=Pricing.of(instance="aws:p3.16xlarge"))[0]
    assert by_vm.cost_usd_per_million_images.value == approx(2 * 24.48 / 3.6)
    assert by_vm.cost_usd is None
    assert read(HEADER + "16,1000", pricing=Pricing(per_node_hour=1))[0].usd_per_hour is None


def test_tables_stand_beside_folders_under_labels_of_their_own(tmp_path):
    table = tmp_path / "t.tsv"
    table.write_text("series\tdevices\timages_per_second\nmirrored, weak\t2\t5\n=1+1\t1\t5\n")
    folder = save_records([make_record()], tmp_path / "runs")
    summary = summarise(read_inputs([table, str(folder), table], pytest.fail))
    assert [(p.series, p.outside, p.repeats, p.speedup) for p in summary.points] == [
        ("mirrored, weak", False, 1, None),
        ("mirrored, weak (t.tsv)", True, 1, None),
        ("=1+1", True, 1, None),
    ]
    assert "\n'=1+1," in export(report_document(summary), "csv")


def test_the_reports_own_csv_reads_back(read):
    summary = summarise(make_matrix(["mirrored"], devices=(1, 16)))
    for mine, back in zip(
        summary.points, read(export(report_document(summary), "csv")), strict=True
    ):
        assert (back.series, back.mode, back.nodes) == (mine.series, mine.mode, mine.nodes)
        assert back.efficiency.value == approx(mine.efficiency.value)


@pytest.mark.parametrize(
    "content",
    [
        "a\nGPUs,Img/s\n1,10\n2,18\n\nb\nGPUs,Img/s\n1,20\n2,30",
        "GPUs,Img/s\na,\n1,10\n2,18\nb,\n1,20\n2,30",
        "Hardware,GPUs,Img/s\na,1,10\n,2,18\nb,1,20\n,2,30",
        "Framework,Model,GPUs,Img/s\nTF,a,1,10\nTF,,2,18\nTF,b,1,20\nTF,,2,30",
        "Model,Batch,GPUs,Img/s\na,64,1,10\n,,2,18\n,128,1,20\n,,2,30",
    ],
)
def test_titles_and_merged_cells_keep_two_series_apart(read, warnings, content):
    assert [(p.repeats, p.speedup.value) for p in read(content)] == [
        (1, 1),
        (1, 1.8),
        (1, 1),
        (1, 1.5),
    ]
    assert warnings


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Images/s per GPU\nGPUs,Throughput\n1,200\n8,190", "over all devices"),
        ("Nodes,GPUs,Img/s\n1,4,800\n2,4,1500", "all nodes together"),
    ],
)
def test_a_column_that_may_mean_something_else_is_a_warning(read, warnings, content, words):
    read(content)
    assert words in warnings[0]


@pytest.mark.parametrize(("first", "noted"), [("K80", True), ("1 x V100", False)])
def test_a_baseline_on_other_hardware_is_noted(read, first, noted):
    _, point = read(f"Hardware,GPUs,Img/s\n{first},1,50\n8xV100,8,300")
    assert any("differ in hardware" in note.text for note in point.notes) == noted
