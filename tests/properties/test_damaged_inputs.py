"""Whatever is done to a file, its reader gives a result or an InputError.

FUZZ_ROUNDS sets how many damaged copies of each sample are tried.
"""

import io
import os
import random
import re
import zipfile
from contextlib import suppress

import pytest

from tests.analysis import test_outside_logs as logs
from tests.analysis import test_table_shapes as shapes
from tests.data import test_array_copies as copies
from tests.data import test_folder_layouts as layouts
from tests.data.original_files import offline, write  # noqa: F401
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.data.sources.folder import find_folder
from tfdist.data.sources.originals import find_originals
from tfdist.launch.hosts import read_hostfile
from tfdist.report.documents.allreduce_document import benchmarks_document
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.results.reading import read_inputs
from tfdist.spec.datasets import DATASETS
from tfdist.spec.labelling import UNSAID
from tfdist.util.errors import InputError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "6"))
PIECES = [
    # A pattern that backtracks never gets through these.
    *("trainingTime" * 20, "1h " * 60, "(" * 200, "1," * 100, "a-" * 100),
    *",;|\t\n \"'#=:.-*%/()[]<>x0",
    *(
        "",
        "1e999",
        "9" * 30,
        "²",
        "٣",
        "nan",
        "1,000",
        "0:00",
        "GPUs",
        "8 GPUs",
        "time",
        "h",
        "\n\n",
    ),
]


def damaged(content, draw):
    if content.startswith(b"PK") and draw.random() < 0.8:  # Most damage goes inside an archive.
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = draw.choice([n for n in members if "worksheets/" in n or "xl/" not in n])
        return copies.zipped(members | {name: damaged(members[name], draw)})
    parts = re.findall(rb"\w+|\W", content)
    for _ in range(draw.randint(1, 4)):
        at = draw.randrange(min(len(parts), draw.choice([40, len(parts)])) + 1)
        new = (
            draw.choice(PIECES).encode()
            if draw.random() < 0.7
            else b"".join(draw.choices(parts or [b""], k=2))
        )
        parts[at : at + draw.choice([0, 1, 1, 1, 3, 10**9 * (draw.random() < 0.3)])] = [new]
    return b"".join(parts)


def each_damaged(samples):
    draw = random.Random(0)
    for sample in samples:
        for _ in range(ROUNDS):
            yield damaged(sample if isinstance(sample, bytes) else sample.encode(), draw)


def test_tables_and_logs(tmp_path):
    samples = [*shapes.THREE_TIMES, *shapes.TWO_SERIES.values(), logs.nccl()]
    samples += [logs.horovod(1, 200) + logs.horovod(8, 1400), logs.cnn(2, 300, 301)]
    samples.append("GPUs,Batch,Epochs,Time,Top-1 error,Mode\n1,8,9,2h,7%,weak\n2,8,9,1h,8%,weak")
    read = 0
    for content in each_damaged(samples):
        (path := tmp_path / "t.csv").write_bytes(content)
        with suppress(InputError):
            summary = summarise(read_inputs([path], [].append), pricing=Pricing(per_gpu_hour=1))
            for document in (report_document(summary), benchmarks_document(summary.benchmarks)):
                export(document, "markdown")
            assert all(0 < point.speedup.value < 1e40 for point in summary.points if point.speedup)
            read += 1
    assert read


def test_host_files(tmp_path):
    samples = [
        "a 4 b 4",
        "n[01-04,7]-ib:8, c slots=2 maxslots=2",
        "n1 4 all.q@n1 UNDEFINED",
        "[::1]:2",
    ]
    hosts = []
    for content in each_damaged(samples * 10):
        (path := tmp_path / "hosts").write_bytes(content)
        with suppress(InputError):
            hosts += read_hostfile(path, [].append)
    assert hosts
    assert not [host for host in hosts if re.search(r"^-|[\s,\[\]]", host.name.rpartition("@")[2])]


@pytest.mark.parametrize(
    "layout",
    [
        "Tiny ImageNet",
        "Kaggle's ImageNet",
        "Food-101",
        "val.txt of numbers",
        "a table in each split",
        "split lists and a table",
    ],
)
def test_lists_of_images(tmp_path, layout):
    files = layouts.SPLIT[layout]
    folder, labels = write(tmp_path / "in", files), set()
    for name in (name for name in files if name.endswith((".txt", ".csv"))):
        for content in each_damaged([files[name]]):
            (folder / name).write_bytes(content)
            with suppress(InputError):
                listing = find_folder(DATASETS["folder"], folder, False, UNSAID)
                found = {item.label for item in listing.items() if not item.fault}
                labels.update(listing.classes(found)[0])
        (folder / name).write_bytes(files[name])
    assert labels >= {*layouts.CLASSES}


@pytest.mark.parametrize("name", ["mnist.npz", "train.csv"])
def test_copies_of_mnist(tmp_path, name):
    few = tuple(array[:3] for array in copies.TRAIN)
    refused = 0
    for content in each_damaged([copies.npz() if name == "mnist.npz" else copies.csv(few)] * 2):
        try:
            splits = find_originals(
                DATASETS["mnist"], write(tmp_path / "in", {name: content})
            ).read()
        except InputError:
            refused += 1
        else:
            assert all(
                images.shape == (len(labels), 28, 28, 1) for images, labels in splits.values()
            )
    assert refused
