"""Compare the memory that `tfdist inspect` estimates with the peak of real runs.

    python scripts/benchmark_memory.py [--device-type cpu|gpu] [MODEL...]

On a GPU, real or stand-in, the peak is that of TensorFlow's allocator. On CPUs it is the worker's
resident size, less that of a run with a batch of 2, since TensorFlow itself takes much of it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tfdist.report.document import rows_document
from tfdist.report.export import export
from tfdist.report.numbers import byte_size
from tfdist.report.tables import Column, number

SEQUENCES = Path(__file__).parent / "peers" / "sequence_models.py"
BATCHES = {
    "convnet": 8192,
    "resnet20": 1024,
    "resnet56": 256,
    "resnet50": 32,
    "vgg16": 16,
    "inception_v3": 16,
    "alexnet": 48,
    "googlenet": 24,
    "transformer": 64,
    "lstm": 256,
}
SMALL = 2


def tfdist(*words: object) -> str:
    command = [sys.executable, "-m", "tfdist", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def estimated(model: str, batch: int, device: str) -> int:
    flags = ["--batch-size", batch, "--device-type", device, "--format", "json"]
    return int(json.loads(tfdist("inspect", model, *flags))["training_memory_bytes"])


def measured(model: str, batch: int, device: str) -> int:
    with tempfile.TemporaryDirectory() as out:
        flags = ["--batch-size", batch, "--device-type", device, "--out", out]
        tfdist("train", "--model", model, "--steps", 1, "--warmup-steps", 0, *flags)
        (record,) = Path(out).glob("runs/*/record.json")
        closing = json.loads(record.read_text())["closing"]
    return int(closing["peak_gpu_memory_bytes" if device == "gpu" else "peak_memory_bytes"])


def compare(name: str, device: str) -> dict[str, object]:
    model = f"{SEQUENCES}:{name}" if name in ("transformer", "lstm") else name
    estimate, peak = (
        find(model, BATCHES[name], device) - (find(model, SMALL, device) if device == "cpu" else 0)
        for find in (estimated, measured)
    )
    error = estimate / peak - 1
    print(f"{name}: {byte_size(estimate)} for {byte_size(peak)}, {error:+.0%}", file=sys.stderr)
    return {
        "model": name,
        "batch": BATCHES[name],
        "estimate": estimate,
        "peak": peak,
        "error": error,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(BATCHES))
    parser.add_argument("--device-type", choices=["cpu", "gpu"], default="cpu")
    arguments = parser.parse_args()
    rows = [compare(name, arguments.device_type) for name in arguments.models]
    columns = [
        Column("model", "Model"),
        number("batch", "Batch"),
        number("estimate", "Estimate", byte_size),
        number("peak", "Measured", byte_size),
        number("error", "Error", "{:+.0%}".format),
    ]
    print(export(rows_document(rows, columns, json_key="memory"), "markdown"))


if __name__ == "__main__":
    main()
