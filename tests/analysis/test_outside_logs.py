"""The logs of Horovod's benchmark, tf_cnn_benchmarks and nccl-tests."""

import json

import pytest
from click.testing import CliRunner

from tests.records import make_record, save_records
from tfdist.analysis.chosen import read_chosen
from tfdist.analysis.summary import summarise
from tfdist.cli.main import cli
from tfdist.results.reading import read_inputs
from tfdist.util.errors import InputError

approx = pytest.approx


def horovod(devices, total, model="ResNet50", prefix=""):
    lines = [
        f"Model: {model}",
        "Batch size: 32",
        f"Number of GPUs: {devices}",
        "Running benchmark...",
    ]
    if total:
        lines += [
            f"Iter #0: {total / devices} img/sec per GPU",
            f"Total img/sec on {devices} GPU(s): {total:.1f} +-9.0",
        ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def cnn(devices, *totals, mode="training"):
    head = f"Model:       resnet50\nMode:        {mode}\nSingleSess:  False\n"
    head += f"Batch size:  {64 * devices} global\n"
    head += "             64.0 per device\nVariables:   horovod\n==========\n"
    steps = "10\timages/sec: 147.9 +/- 0.0 (jitter = 0.0)\t9.144\n"
    return (
        head * len(totals) + steps + "".join(f"total images/sec: {total:.2f}\n" for total in totals)
    )


def nccl(hosts=("a",) * 8, ratio=None, gpu="Tesla V100-SXM2-16GB", root=-1, gbps=100):
    ratio = ratio or 2 * (len(hosts) - 1) / len(hosts)
    lines = ["# nThread 1 nGpus 1 minBytes 8 maxBytes 134217728 step: 2(factor)", "# Using devices"]
    lines += [
        f"#  Rank {n:2} Group  0 Pid  {n} on  {host} device  0 [0x16] {gpu}"
        for n, host in enumerate(hosts)
    ]
    lines.append(
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong"
    )
    for size, seconds in (
        (0, 1e-6),
        (8, 60e-6),
        (2**16, 70e-6),
        (2**27, ratio * 2**27 / gbps / 1e9),
    ):
        rate = size / seconds / 1e9
        lines.append(
            f"{size} {size // 4} float sum {root} {seconds * 1e6:.1f} {rate:.2f} "
            f"{rate * ratio:.2f} 0 1.0 1.00 1.00 0"
        )
        lines.append("a:1:1 [0] NCCL INFO Connected all rings")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", ""])


def save(folder, *texts):
    paths = [folder / f"{n}.log" for n in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


@pytest.mark.parametrize(
    ("texts", "batch"),
    [
        ([horovod(1, 200) + horovod(8, 1400)], 32),
        ([horovod(8, 1400, prefix="[1,0]<stdout>:"), horovod(1, 200, prefix="[0]<stdout>:")], 32),
        ([cnn(1, 200) + cnn(8, *[1399, 1401] * 4)], 64),
        ([cnn(1, 200), cnn(8, 1400)], 64),
    ],
)
def test_logs_form_one_series_and_ranks_are_no_repeats(tmp_path, texts, batch):
    one, eight = summarise(read_inputs(save(tmp_path, *texts), pytest.fail)).points
    assert (one.series, eight.devices, eight.repeats, eight.batch_size) == (
        eight.series,
        8,
        1,
        batch,
    )
    assert (eight.images_per_second.value, eight.speedup.value, eight.mode) == (1400, 7, "weak")


def test_runs_on_cpus_and_a_crash_between_runs_are_no_repeats(tmp_path):
    text = (
        horovod(1, 5).replace("GPU", "CPU") + horovod(1, 200) + horovod(2, None) + horovod(4, 700)
    )
    points = summarise(
        read_inputs(save(tmp_path, f"Model: 85\n{text}"), (said := []).append)
    ).points
    assert [(p.device_model, p.batch_size, p.devices) for p in points] == [
        ("CPU", 32, 1),
        ("GPU", 32, 1),
        ("GPU", 32, 4),
    ]
    assert ["did not finish" in line for line in said] == [True]


def test_models_stay_apart_and_what_is_left_out_is_said(tmp_path):
    text = horovod(1, 200) + horovod(2, None) + horovod(1, 90, "VGG16") + horovod(4, None)
    said = []
    paths = save(tmp_path, text, cnn(1, 900, mode="forward-only") + cnn(1, 200))
    points = summarise(read_inputs(paths, said.append)).points
    assert [(p.model, p.images_per_second.value) for p in points] == [
        ("ResNet50", 200),
        ("VGG16", 90),
        ("resnet50", 200),
    ]
    assert [("not finish" in line, "not training" in line) for line in said] == [
        (1, 0),
        (1, 0),
        (0, 1),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (horovod(1, None), "no finished training run"),
        ("total images/sec: 204.75", "how many devices"),
        (cnn(1, 200, 201), "none is that of the whole run"),
        (nccl(ratio=7 / 8), "do not fit an all-reduce on 8 GPUs"),
        (nccl(("a", "a"), root=0), "do not fit an all-reduce"),
        (nccl().replace("values : 0 OK", "values : 4 FAILED"), "sums were wrong"),
        (nccl(("a",), ratio=1), "no second GPU"),
        (nccl().partition("#  size")[0], "has 0 results"),
        (nccl() * 201, "limit of 200 runs"),
    ],
    ids=range(9),
)
def test_a_log_that_gives_no_sound_figure_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_inputs(save(tmp_path, text), [].append)


def test_nccl_tests_output_is_shown_with_its_own_figures(tmp_path):
    terse = "# nThread 1 nGpus 4\n# size count type redop time algbw busbw error\n"
    terse += "8 2 float sum 25.0 0.00 0.00 2e-07\n"
    terse += "100000000 25000000 float sum 1000.0 100.00 150.00 2e-07"
    paths = save(tmp_path, nccl(("a", "a", "b", "b"), gbps=12.5), terse.replace(" ", "\xa0"))
    words = ["allreduce", *map(str, paths), "--format", "json", "--figure", str(tmp_path / "f.png")]
    points = json.loads(CliRunner().invoke(cli, words, catch_exceptions=False).stdout)["points"]
    keys = ("devices", "nodes", "latency_seconds", "bus_bytes_per_second")
    assert [[point[key] for key in keys] for point in points] == [
        approx([4, 2, 60e-6, 12.5e9], rel=1e-4),
        approx([4, 1, 25e-6, 150e9]),
    ]


def test_predict_takes_its_link_from_nccl_tests(tmp_path):
    def predicted(gbps):
        paths = save(tmp_path, horovod(1, 320), nccl(gbps=gbps))
        words = [
            "predict",
            *map(str, paths),
            "--devices=8",
            "--parameters=100000000",
            "--format=json",
        ]
        return json.loads(CliRunner().invoke(cli, words).stdout)["predictions"][0][
            "images_per_second"
        ]

    # A step computes for 0.1 s. At 1 GB/s its 400 MB take 0.7 s more, of which little can overlap.
    assert predicted(1) == approx(8 * 32 / 0.8, rel=0.15)
    assert predicted(200) > 0.8 * 8 * 320


@pytest.mark.parametrize(
    ("strategy", "gpu", "why"),
    [
        ("mirrored", "Tesla V100-SXM2-16GB", None),
        ("multiworker:ring", "Tesla V100-SXM2-16GB", "through NCCL"),
        ("mirrored", "NVIDIA H100 80GB HBM3", "other GPUs"),
    ],
)
def test_the_link_serves_only_runs_that_use_nccl_on_its_gpus(tmp_path, strategy, gpu, why):
    record = make_record(strategy=strategy, devices=1, environment={"device_model": "Tesla V100"})
    paths, said = [save_records([record], tmp_path / "runs"), *save(tmp_path, nccl(gpu=gpu))], []
    chosen = read_chosen(paths, said.append, series=None, model=None)
    assert len(chosen.links) == (why is None)
    assert [why in line for line in said] == [True] * bool(why)
