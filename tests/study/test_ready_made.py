"""Every ready-made study runs, shrunk by the flags that a user would shrink it with."""

import pytest

from tests.commands import records, require_strategy, tfdist
from tests.data.image_files import class_files
from tests.data.original_files import cifar10_files, idx_files, write
from tfdist.study.study_files import ready_made

pytestmark = pytest.mark.slow

TINY = "--model convnet --dataset synthetic --input-shape 8,8,1 --steps 2 --batch-size 4"
IMAGES = "--image-size 32 --batch-size 2"
ONE_CONVNET = f"{IMAGES} --model convnet --devices 1"
SHRUNK = {
    "quickstart": f"{TINY} --strategy mirrored --devices 1",
    "strong-vs-weak": f"{TINY} --mode strong --devices 2",
    "mirrored-allreduce": f"{TINY} --strategy mirrored:one-device --devices 2 --mode weak --xla on",
    "multiworker-allreduce": f"{TINY} --strategy multiworker --devices 1 --mode weak --xla off",
    "horovod-scaling": f"{TINY} --devices 1 --xla off",
    "parameter-servers": f"{TINY} --strategy parameter-server --parameter-servers 2 --devices 2",
    "imagenet-large-batch": f"{ONE_CONVNET} --epochs 1 --lr-recipe linear+gradual:5",
    "imagenet-published-recipes": f"{ONE_CONVNET} --epochs 1 --lr-recipe naive",
    "imagenet-frameworks": f"{ONE_CONVNET} --strategy horovod-torch --steps 2",
    "imagenet-throughput": f"{ONE_CONVNET} --steps 2",
    "batch-augmentation": "--model convnet --epochs 1 --batch-size 4 --augment-copies 2 --cutout 9",
    "cifar-horovod": "--model convnet --devices 2 --batch-size 2 --epochs 2",
    "mnist-cpu-nodes": "--nodes 1 --batch-size 10 --epochs 1 --learning-rate 0.1",
    "folder-models": f"{ONE_CONVNET} --mode weak --steps 2",
}
FILES = {
    "imagenet": lambda: class_files(8, "train/") | class_files(4, "val/", first=8),
    "batch": cifar10_files,
    "cifar": cifar10_files,
    "mnist": idx_files,
    "folder": class_files,
}


@pytest.mark.parametrize("name", ready_made())
def test_it_runs_shrunk(name, tmp_path):
    for strategy in ("horovod", "horovod-torch"):
        if f'"{strategy}"' in ready_made()[name].read_text():
            require_strategy(strategy)
    files = FILES.get(name.split("-")[0])
    data = ["--data-dir", write(tmp_path / "data", files())] if files else []
    shrunk = f"run {name} {SHRUNK[name]} --repeats 1 --warmup-steps 1"
    if name != "batch-augmentation":  # which has the accuracy figures too
        shrunk += " --no-figures"
    tfdist(shrunk, *data, out=tmp_path / "out", env={"TFDIST_CACHE": str(tmp_path / "cache")})
    (record,) = records(tmp_path / "out")
    assert record.status == "ok"
