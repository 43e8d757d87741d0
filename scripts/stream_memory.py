"""Measure the memory that preparing and streaming a folder take, at one size and at ten times it.

python scripts/stream_memory.py [IMAGES]
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 100
BATCH = 100


def make_folder(folder: Path, images: int) -> None:
    """Each class is one generated 32×32 JPEG under many names, which saves time and disk."""
    for label in range(CLASSES):
        first = folder / str(label) / "0.jpg"
        first.parent.mkdir(parents=True)
        pixels = np.random.default_rng(label).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(first)
        for number in range(1, images // CLASSES):
            first.with_stem(str(number)).hardlink_to(first)


def measure(stage: str, folder: Path) -> None:
    from tfdist.data.prepare import prepare_dataset

    prepared = prepare_dataset("folder", folder, lambda _: None)
    if stage == "stream":
        from tfdist.data.choose_feed import feed_for
        from tfdist.data.example_order import Shard
        from tfdist.spec.run_spec import RunSpec
        from tfdist.study.workloads import summarise_data

        spec = RunSpec(dataset="folder", augment="crop-flip")
        feed = feed_for(spec, summarise_data(spec, prepared), prepared)
        shard = Shard(global_batch_size=BATCH, replicas=1, replica_ids=range(1))
        for _ in feed.training(shard, seed=0).take(prepared.train_size // BATCH):
            pass
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB", flush=True)
    os._exit(0)


def main(images: int = 10_000) -> None:
    for count in (images, 10 * images):
        with tempfile.TemporaryDirectory() as scratch:
            make_folder(Path(scratch, "images"), count)
            for stage in ("prepare", "stream"):
                peak = subprocess.check_output(
                    [sys.executable, __file__, stage, f"{scratch}/images"],
                    env=os.environ | {"TFDIST_CACHE": scratch, "TF_CPP_MIN_LOG_LEVEL": "3"},
                    text=True,
                )
                print(f"{count:>9,} images, {stage}: {peak.strip()}")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], Path(sys.argv[2]))
    else:
        main(*map(int, sys.argv[1:]))
